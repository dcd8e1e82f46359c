//! When the whole job was suspended.

use rankscope_trace::Suspensions;
use serde::Serialize;

use crate::text::{count, duration};

#[derive(Serialize)]
pub struct SuspensionRows {
    suspended_ns: u64,
    suspensions: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    start_ns: u64,
    end_ns: u64,
}

impl SuspensionRows {
    pub fn of(suspensions: &Suspensions) -> Self {
        let rows = suspensions.spans().iter().map(|it| Row { start_ns: it.start, end_ns: it.end });
        Self { suspended_ns: suspensions.within(0..u64::MAX), suspensions: rows.collect() }
    }

    pub fn text(&self) -> Option<String> {
        let (first, length) =
            (duration(self.suspensions.first()?.start_ns), duration(self.suspended_ns));
        let when = match self.suspensions.len() as u64 {
            1 => format!("for about {length}, from {first} on"),
            times => format!("{} times, for about {length} in all", count(times)),
        };
        Some(format!(
            "The whole job was suspended {when}. That is nobody's wait or work, but it is in the \
             times of calls, regions and steps."
        ))
    }
}
