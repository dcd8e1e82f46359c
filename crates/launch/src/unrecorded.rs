//! A job may have queued for days. It runs even where a full disk or a limit leaves us no room.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Error, Result, anyhow};
use rankscope_format::layout;

use crate::Frontend;
use crate::program::Program;
use crate::supervisor::{self, Supervisor};

/// The cause of a failed set-up that is no mistake of the user's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(String);

pub fn failure<'a>(
    causes: impl IntoIterator<Item = &'a io::Error>,
    what: String,
    advice: &str,
) -> Error {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let mut kinds = causes.into_iter().map(io::Error::kind);
    match kinds.any(|kind| matches!(kind, StorageFull | QuotaExceeded | FileTooLarge)) {
        true => NoRoom(what).into(),
        false => anyhow!("{what}\n  try: {advice}"),
    }
}

pub fn run(
    supervisor: &Supervisor,
    program: &Program,
    recording: Option<&Path>,
    NoRoom(reason): NoRoom,
    frontend: &impl Frontend,
) -> Result<ExitCode> {
    frontend.complain(format_args!("the job runs without the recorder: {reason}"));
    if let Some(dir) = recording {
        let note = layout::private_file().create_new(true).open(dir.join(layout::UNRECORDED));
        let _ = note.and_then(|mut note| note.write_all(reason.as_bytes()));
    }
    let job = supervisor.spawn(program.command()).map_err(|error| program.cannot_start(&error))?;
    Ok(supervisor::end_like(supervisor.wait_for(job, |_, _| ())))
}
