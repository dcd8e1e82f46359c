//! What `run` would meet in a folder: the recording, the rings, and the unpacked recorder.

use std::io;
use std::path::Path;

use anyhow::Result;
use nix::sys::statvfs::{FsFlags, statvfs};
use rankscope_format::layout;
use rankscope_launch::library::Library;
use rankscope_launch::load_path::is_open_on_other_hosts;
use tempfile::TempDir;

use super::check::{Check, Outcome};
use super::probe::{Probe, Prober};
use crate::{RECORDER, text};

/// About 170 million calls, or the rings of 400 ranks.
const LITTLE_ROOM: u64 = 1 << 30;

pub fn checks(dir: &Path, prober: Prober) -> Vec<Check> {
    let kind = if layout::is_local(dir) { "local" } else { "shared or copy-on-write" };
    let (recording, trial) = try_out("folder", dir, kind, "record elsewhere with `run -o DIR`");
    let mut checks = vec![recording];

    let ring_dir = layout::ring_dir(dir);
    checks.push(if ring_dir == dir {
        Check::ok("rings", "in the recording")
    } else {
        let next_step = "name a local folder with `run --ring-dir DIR`";
        try_out("rings", &ring_dir, "outside the recording", next_step).0
    });
    checks.extend(recorder(dir, trial.as_ref().map(TempDir::path), prober));
    checks
}

/// Also returns a new folder inside `dir`, if one can be made.
fn try_out(subject: &str, dir: &Path, kind: &str, next_step: &str) -> (Check, Option<TempDir>) {
    let attempt = || {
        let (trial, space) = (tempfile::tempdir_in(dir)?, statvfs(dir)?);
        io::Result::Ok((trial, space.blocks_available().saturating_mul(space.fragment_size())))
    };
    match attempt() {
        Ok((trial, free)) => {
            let text = format!("{}: {kind}, with {} free", dir.display(), text::bytes(free));
            let check = match free {
                LITTLE_ROOM.. => Check::ok(subject, text),
                _ => Check::new(subject, Outcome::Limited, text, next_step),
            };
            (check, Some(trial))
        }
        Err(error) => {
            let text = format!("cannot write to {}: {}", dir.display(), error.kind());
            (Check::new(subject, Outcome::Problem, text, next_step), None)
        }
    }
}

fn recorder(dir: &Path, trial: Option<&Path>, prober: Prober) -> Vec<Check> {
    let library = match Library::unpack(&RECORDER, trial) {
        Ok(library) => library,
        Err(error) => {
            let error = error.to_string();
            let (text, next_step) = error.split_once("\n  try: ").unwrap_or((&error, ""));
            return vec![Check::new("recorder", Outcome::Problem, text, next_step)];
        }
    };
    let failures = prober.ask(Probe::Recorder, &library.file);
    if !failures.is_empty() {
        return failures;
    }
    if trial.is_some_and(|trial| library.file.starts_with(trial)) {
        return vec![Check::ok("recorder", "unpacks into the recording, and loads")];
    }
    let place = library.file.parent().unwrap_or(dir);
    if is_open_on_other_hosts(dir) && !is_open_on_other_hosts(place) {
        return vec![Check::ok("recorder", format!("unpacks into {}, and loads", place.display()))];
    }
    let is_noexec = statvfs(dir).is_ok_and(|it| it.flags().contains(FsFlags::ST_NOEXEC));
    let why =
        if is_noexec { "is mounted noexec" } else { "is not private, writable and plainly named" };
    let text = format!("loads, but from {}, since the folder {why}", place.display());
    let next_step = "if other hosts cannot see that place, put `rankscope run` inside the launcher";
    vec![Check::new("recorder", Outcome::Limited, text, next_step)]
}

pub fn examine_recorder(path: &Path) -> Result<Vec<Check>> {
    rankscope_vendor::Library::open(path)?;
    Ok(Vec::new())
}
