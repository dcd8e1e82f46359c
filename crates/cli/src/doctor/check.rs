//! One line of the doctor's answer.

use std::{fmt, panic, thread};

use serde::{Deserialize, Serialize};

use crate::text::plain;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub subject: String,
    pub status: Outcome,
    pub text: String,
    pub next_step: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// It works, with less than it could give.
    Limited,
    /// It is not here, which matters only to a job that needs it.
    Absent,
    /// It is here, and does not work.
    Problem,
}

impl Check {
    pub fn ok(subject: &str, text: impl fmt::Display) -> Self {
        let (subject, text) = (subject.into(), text.to_string());
        Self { subject, status: Outcome::Ok, text, next_step: None }
    }

    /// Anything short of [`Outcome::Ok`] comes with the next step.
    pub fn new(subject: &str, status: Outcome, text: impl fmt::Display, next_step: &str) -> Self {
        Self { status, next_step: Some(next_step.into()), ..Self::ok(subject, text) }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let status = format!("{:?}", self.status).to_lowercase();
        writeln!(out, "{status:8} {:12} {}", self.subject, plain(&self.text))?;
        self.next_step
            .iter()
            .try_for_each(|advice| writeln!(out, "{:21} try: {}", "", plain(advice)))
    }
}

/// Checks all the items at once, so that slow ones do not add up. The answers keep their order.
pub fn in_parallel<T: Send>(
    items: impl IntoIterator<Item = T>,
    check: impl Fn(T) -> Vec<Check> + Sync,
) -> Vec<Check> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| check(item))));
        let answers = threads.into_iter().map(|thread| thread.join());
        answers.flat_map(|answer| answer.unwrap_or_else(|bug| panic::resume_unwind(bug))).collect()
    })
}
