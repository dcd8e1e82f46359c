//! A log stays within `--keep-last`, and can be read from near its end.

use std::fs;
use std::path::Path;

use rankscope_format::event::{Enter, Exit, LaneId, Sink, SiteId};
use rankscope_format::functions;
use rankscope_format::process::{Identity, RankInfo, RankSource};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use rankscope_rig::job::{Job, RECORDING};
use rankscope_rig::ledger::{assert_none, differences};
use rankscope_rig::mpi::Mpi;
use rankscope_trace::{Gap, Recording};

on_mpis! { [openmpi]:
    fn a_trimmed_job_has_exact_totals(mpi) {
        let job = mpi.job();
        let program = mpi.compile(&job, "stream.c", &[]);
        let launch = mpi.launch(2, &[program, "100000".into()]);
        job.record(&["--keep-last", "100kB"], &launch).expect_success();

        for segments in job.logs().values() {
            let size: u64 = segments.iter().map(|file| file.metadata().unwrap().len()).sum();
            assert!((50_000..=100_000).contains(&size), "{size}");
        }
        let (expected, report) = (job.ledger(), job.report());
        assert_none(&expected.call_differences(&report.ledger()));
        assert_none(&differences(&expected.traffic, &report.ledger().traffic));
        assert_eq!(report.unmatched_messages, 0);
        report.assert_warns_of("trimmed");
        assert!(report.warnings.iter().all(|warning| warning.contains("trimmed")));
    }
}

/// Writes the log of a process on another host, which may be alive.
struct RemoteProcess {
    writer: LogWriter,
    calls: u64,
}

impl RemoteProcess {
    fn new(dir: &Path) -> Self {
        let identity = Identity { ring_dir: Some("/elsewhere".into()), ..Identity::default() };
        let rank_info =
            RankInfo { source: RankSource::Mpi, rank: WorldRank(0), size: 1, closed: false };
        Self { writer: LogWriter::create(dir, identity, rank_info).unwrap(), calls: 0 }
    }

    fn batch(&mut self) {
        let function = functions::named("MPI_Barrier").unwrap().id;
        for _ in 0..1000 {
            self.calls += 1;
            let time = LocalTime(1000 * self.calls);
            let enter = Enter { time, site: SiteId(1), function, ..Enter::default() };
            let exit = Exit { time: time + 500, ..Exit::default() };
            self.writer.events().whole_call(LaneId(0), &enter, &exit);
        }
        self.writer.heartbeat(LocalTime(1000 * self.calls + 500)).unwrap();
    }

    fn segment(&mut self) {
        self.writer.next_segment(LocalTime(1000 * self.calls + 500)).unwrap();
        self.batch();
    }
}

/// Begins to read three segments. The process then writes two more, and deletes the oldest.
fn gaps_when_overtaken(deleted: usize, calls: u64) -> Vec<Gap> {
    let job = Job::new();
    let mut process = RemoteProcess::new(&job.path(RECORDING));
    process.batch();
    (0..2).for_each(|_| process.segment());
    let recording = Recording::open(&job.path(RECORDING)).unwrap();
    let mut reader = recording.worlds[0].ranks[0].reader();
    reader.read_checkpoint(&mut ());

    (0..2).for_each(|_| process.segment());
    let segments = job.logs().into_values().next().unwrap();
    segments[..deleted].iter().for_each(|segment| fs::remove_file(segment).unwrap());
    let summary = reader.finish(&mut ());
    assert_eq!((summary.ledger.calls, summary.ledger.lost), (calls, 0));
    summary.gaps
}

#[test]
fn segments_that_vanish_under_a_reader_are_no_damage() {
    assert_eq!(gaps_when_overtaken(2, 3000), [Gap::RingMissing, Gap::Overtaken { calls: 1000 }]);
    assert_eq!(gaps_when_overtaken(4, 5000), [Gap::RingMissing, Gap::Overtaken { calls: 3000 }]);
}

#[test]
fn the_last_checkpoint_is_near_the_end_and_can_be_done_without() {
    let job = Job::new();
    let mut process = RemoteProcess::new(&job.path(RECORDING));
    (0..100).for_each(|_| process.batch());
    let calls_at_start_and_end = || {
        let recording = Recording::open(&job.path(RECORDING)).unwrap();
        let reader = recording.worlds[0].ranks[0].reader_at_last_checkpoint();
        (reader.ledger().calls, reader.finish(&mut ()).ledger.calls)
    };
    let (start, end) = calls_at_start_and_end();
    assert!(start > 95_000 && end == 100_000, "{start} {end}");

    let log = job.logs().into_values().next().unwrap().remove(0);
    let mut bytes = fs::read(&log).unwrap();
    let is_checkpoint = |frame: &[u8]| frame.starts_with(b"RSLG") && frame[10] == 2;
    let last = bytes.windows(16).rposition(is_checkpoint).unwrap();
    bytes[last + 20] ^= 1;
    fs::write(log, bytes).unwrap();
    assert_eq!(calls_at_start_and_end(), (0, 100_000));
}
