//! Unpacks the embedded recorder to a place that the job can preload it from.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::{NamedTempFile, TempDir};

use crate::load_path::{self, LoadPath};
use crate::settings::variable;
use crate::{private, unrecorded};

/// The loader splits LD_PRELOAD at spaces and colons, and expands `$`. The rest would not survive
/// the remote shell that Open MPI passes the agent's path through.
const FORBIDDEN_IN_PATH: &[u8] = b" :$\t\n\"'`\\!";

/// The recorder's shared library, as the executable carries it.
pub struct EmbeddedRecorder {
    pub bytes: &'static [u8],
    /// Differs between builds, which may share a cache.
    pub file_name: &'static str,
}

/// The recorder as a file.
pub struct Library {
    /// Where it is. On another host, this path may lead to anything.
    pub file: PathBuf,
    load_path: LoadPath,
    _removed_with_the_job: Option<TempDir>,
}

impl Library {
    /// Prefers `recording`, the one place that every host is known to see. But a place that the
    /// job can be told by its own name comes before any that it cannot.
    pub fn unpack(recorder: &EmbeddedRecorder, recording: Option<&Path>) -> Result<Self> {
        let mut places =
            Vec::from_iter(recording.map(PathBuf::from).into_iter().chain(lasting_places()));
        places.sort_by_cached_key(|dir| load_path::is_open_on_other_hosts(dir));
        let (mut reasons, mut errors) = (Vec::new(), Vec::new());
        for dir in places {
            let is_recording = Some(&*dir) == recording;
            let unpacked = match is_recording {
                true => Self::unpack_for_one_run(recorder, &dir),
                false => unpack_into(recorder, &dir),
            };
            match unpacked {
                Ok(library) => return Ok(library),
                Err(_) if is_recording => {}
                Err(error) => {
                    reasons.push(format!("{}: {error}", dir.display()));
                    errors.push(error);
                }
            }
        }
        let what = format!("cannot unpack the recorder ({})", reasons.join("; "));
        let advice = "set XDG_CACHE_HOME to a folder of your own that programs can run from";
        Err(unrecorded::failure(&errors, what, advice))
    }

    fn unpack_for_one_run(recorder: &EmbeddedRecorder, recording: &Path) -> io::Result<Self> {
        // Nobody else may take the folder's name once we have removed it: the job may have left
        // programs running that still preload from there.
        let dir = tempfile::Builder::new()
            .prefix(".run-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(private::create(recording)?)?;
        let library = unpack_into(recorder, dir.path())?;
        Ok(Self { _removed_with_the_job: Some(dir), ..library })
    }

    /// What the job is told.
    pub fn load_path(&self) -> &Path {
        &self.load_path.path
    }
}

/// The user's folders for files that outlast a run, the best first. They need not exist.
pub fn lasting_places() -> impl Iterator<Item = PathBuf> {
    let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let temporary = env::temp_dir().join(format!("rankscope-{}", geteuid()));
    cache.map(|cache| cache.join("rankscope")).into_iter().chain([temporary])
}

fn unpack_into(recorder: &EmbeddedRecorder, dir: &Path) -> io::Result<Library> {
    let dir = private::create(dir)?;
    if let Some(&byte) = dir.as_os_str().as_bytes().iter().find(|b| FORBIDDEN_IN_PATH.contains(b)) {
        return Err(io::Error::other(format!("its path holds {:?}", char::from(byte))));
    }
    if statvfs(&dir)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }

    let path = dir.join(recorder.file_name);
    let is_intact = || fs::read(&path).is_ok_and(|content| content == recorder.bytes);
    if !is_intact() {
        let mut draft = NamedTempFile::new_in(&dir)?;
        draft.write_all(recorder.bytes)?;
        // Closing it first is what makes the content visible to other NFS clients.
        let draft = draft.into_temp_path();
        // The first of many racing ranks must win: over NFS, replacing a library that another
        // host has mapped crashes that host's ranks. Only a damaged copy is replaced.
        if let Err(lost) = draft.persist_noclobber(&path)
            && !is_intact()
        {
            lost.path.persist(&path)?;
        }
    }
    Ok(Library { load_path: LoadPath::of(&path)?, file: path, _removed_with_the_job: None })
}
