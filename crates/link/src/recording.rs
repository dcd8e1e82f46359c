//! Writes the probes of a sweep as a recording of one process, with a region for each run.

use crate::kernel::{NAME, PROBES};
use crate::probes::{KERNEL, name_of};
use crate::sweep::Trace;
use rankscope_format::activity::{RegionBegun, RegionEnded};
use rankscope_format::clock::{self, Anchor};
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{LaneId, NameId, Sink};
use rankscope_format::launch::Launch;
use rankscope_format::process::{Identity, RankInfo};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::log::LogWriter;
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

const LANE: LaneId = LaneId(0);
const ACTIVITIES_A_BATCH: usize = 1 << 16;

pub struct Recording {
    writer: LogWriter,
    last_name: NameId,
}

impl Recording {
    pub fn create(dir: &Path, host: String) -> io::Result<Self> {
        let (pid, now) = (std::process::id(), clock::now());
        let unix_ns =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let started = Anchor::at(now);
        let identity = Identity {
            host,
            pid,
            program: "rankscope link".into(),
            clock: clock::name(),
            launch: Launch { rank: Some(WorldRank(0)), size: Some(1), ..Launch::default() },
            run: format!("{unix_ns:x}-{pid:x}"),
            started,
            opened: started,
            unix_ns,
            ..Identity::default()
        };
        let mut writer = LogWriter::create(dir, identity, RankInfo::default())?;
        let events = writer.events();
        events.define(LANE, &Definition::Thread(Thread { id: pid, name: "link".into() }));
        for name in PROBES {
            events.define(LANE, &Definition::Name(name_of(name), name.into()));
        }
        events.define(LANE, &Definition::Name(KERNEL, NAME.into()));
        Ok(Self { writer, last_name: KERNEL })
    }

    pub fn add(&mut self, title: String, Trace { during, activities }: Trace) -> io::Result<()> {
        self.last_name.0 += 1;
        let events = self.writer.events();
        events.define(LANE, &Definition::Name(self.last_name, title));
        events.activity(LANE, during.start, &RegionBegun { range: 0, name: self.last_name }.into());
        events.activity(LANE, during.end, &RegionEnded { range: 0 }.into());
        for batch in activities.chunks(ACTIVITIES_A_BATCH) {
            for activity in batch {
                self.writer.events().activity(LANE, during.end, activity);
            }
            self.writer.heartbeat(during.end)?;
        }
        Ok(())
    }

    pub fn close(self, has_succeeded: bool) -> io::Result<()> {
        self.writer.exit(clock::now(), i32::from(!has_succeeded))
    }
}
