//! How much of the logs a report reads. The count is the whole process's, so this binary has one test.

use rankscope_analysis::{Depth, Report};
use rankscope_format::activity::{Kernel, Step};
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::{CommId, Enter, Exit, LaneId, NameId, Sink, SiteId};
use rankscope_format::functions;
use rankscope_format::process::{Identity, RankInfo, RankSource};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use rankscope_model::Model;
use rankscope_trace::{Part, Recording, bytes_read};
use std::path::Path;
use std::time::Duration;

const RANKS: u32 = 2;
const STEPS: u64 = 20_000;
const STEP_NS: u64 = 1_000_000;

/// In each step it runs a kernel, and then enters a barrier, to which rank 1 is late.
fn record(dir: &Path, rank: u32) {
    let (lane, comm, name) = (LaneId(0), CommId(1), NameId(1));
    let identity = Identity { host: "node0".into(), pid: 1 + rank, ..Identity::default() };
    let info =
        RankInfo { source: RankSource::Mpi, rank: WorldRank(rank), size: RANKS, closed: true };
    let mut log = LogWriter::create(dir, identity, info).unwrap();
    let world = Comm {
        kind: CommKind::Mpi,
        key: 1,
        alias: None,
        rank: CommRank(rank as i32),
        size: RANKS,
        members: (0..RANKS as i32).collect(),
        remote: Default::default(),
        device: None,
    };
    log.events().define(lane, &Definition::Comm(comm, world));
    log.events().define(lane, &Definition::Name(name, "add".into()));
    let function = functions::named("MPI_Barrier").unwrap().id;
    let barrier =
        Enter { site: SiteId(1), function, comm, peer: CommRank::NONE, ..Enter::default() };
    for step in 0..STEPS {
        let (start, duration) = (LocalTime(step * STEP_NS), u64::from(1 + rank) * STEP_NS / 3);
        let (kernel, time) =
            (Kernel { name, start, duration, ..Kernel::default() }, start + duration);
        let events = log.events();
        events.activity(lane, start, &Step {}.into());
        events.activity(lane, time, &kernel.into());
        events.enter(lane, &Enter { time, ..barrier }, &[]);
        events.exit(lane, &Exit { time: start + STEP_NS, ..Exit::default() });
        if step % 1000 == 0 {
            log.heartbeat(start + STEP_NS).unwrap();
        }
    }
    log.exit(LocalTime(STEPS * STEP_NS), 0).unwrap();
}

fn counting<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = bytes_read();
    (work(), bytes_read() - before)
}

#[test]
fn a_report_reads_the_logs_at_most_twice() {
    let dir = tempfile::tempdir().unwrap();
    (0..RANKS).for_each(|rank| record(dir.path(), rank));

    let (model, by_model) = counting(|| Model::open(dir.path()).unwrap());
    let logs = || model.ranks.iter().map(|rank| &rank.log);
    let whole: u64 = logs().map(|log| log.log_bytes()).sum();
    let ((), ends) =
        counting(|| logs().for_each(|log| _ = log.reader_at_last_checkpoint().finish(&mut ())));
    assert!(ends < whole / 10, "{ends} bytes of {whole} could hide a third reading");

    let (report, by_report) = counting(|| Report::of(&model));
    let late = report.findings.iter().filter(|finding| finding.kind == "late_rank");
    assert_eq!(Vec::from_iter(late.map(|finding| finding.rank)), [WorldRank(1)]);
    let of_totals = counting(|| Report::with_depth(&model, Depth::Totals));
    for (report, read) in [of_totals, (report, by_report)] {
        let read = by_model + read;
        assert!(read <= 2 * whole + ends, "it read {read} bytes of {whole}, with ends of {ends}");
        let steps = &report.annotations.steps.steps;
        assert_eq!(steps.iter().filter(|row| row.ranks == RANKS).count() as u64, STEPS - 1);
        let kernels = Vec::from_iter(report.gpu.gpus.iter().map(|gpu| gpu.kernels_in_span));
        assert_eq!(kernels, [STEPS; RANKS as usize]);
    }

    let (from, to) = (Duration::from_secs(8), Some(Duration::from_secs(9)));
    for part in [Part::Last(Duration::from_secs(1)), Part::Between(from, to)] {
        let (kernels, read) = counting(|| {
            let mut world = Recording::open(dir.path()).unwrap().into_world(None).unwrap();
            world.narrow(part).unwrap();
            Report::of(&Model::of(world)).gpu.gpus[0].kernels_in_span
        });
        assert_eq!(kernels, 1000, "{part:?}");
        assert!(read < whole / 2, "a twentieth of the run took {read} bytes of {whole}");
    }
}
