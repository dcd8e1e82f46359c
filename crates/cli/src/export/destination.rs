//! Where an export goes. A file or a folder appears only once it is whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::anyhow;

use crate::draft::Draft;

pub struct Folder {
    draft: Draft,
    path: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        if let Err(error) = fs::create_dir(path)
            && !path.is_dir()
        {
            return Err(error);
        }
        Ok(Self { draft: Draft::folder(path)?, path: path.into() })
    }

    pub fn draft(&self) -> &Path {
        self.draft.path()
    }

    /// It replaces files of the same names. Of others, it removes only the stale ones in the folders
    /// that it brings.
    pub fn keep(self, is_stale: impl Fn(&str) -> bool) -> io::Result<()> {
        self.draft.finish(|draft| {
            for entry in fs::read_dir(draft)? {
                let (from, to) = entry.map(|it| (it.path(), self.path.join(it.file_name())))?;
                if from.is_dir() {
                    merge(&from, &to, &is_stale)?;
                } else {
                    fs::rename(from, to)?;
                }
            }
            Ok(())
        })
    }
}

fn merge(from: &Path, to: &Path, is_stale: impl Fn(&str) -> bool) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for old in fs::read_dir(to)? {
        let old = old?;
        // Another shard may remove it first.
        if old.file_name().to_str().is_some_and(&is_stale)
            && let Err(error) = fs::remove_file(old.path())
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    fs::read_dir(from)?
        .try_for_each(|new| new.and_then(|new| fs::rename(new.path(), to.join(new.file_name()))))
}

pub enum Destination {
    /// Takes the path's place once it is whole.
    Draft(Draft, PathBuf),
    /// A pipe, a device or a file that the caller has opened, which must not be replaced.
    Stream(File),
}

impl Destination {
    pub fn open(path: &Path) -> io::Result<Self> {
        match if path.as_os_str() == "-" { Some(1) } else { descriptor_named_by(path) } {
            // Opened anew, it would not share the caller's place in the file.
            Some(1) => return Ok(Self::Stream(io::stdout().as_fd().try_clone_to_owned()?.into())),
            Some(_) => return File::options().append(true).open(path).map(Self::Stream),
            None => {}
        }
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if names_a_folder || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return File::create(path).map(Self::Stream);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        Ok(Self::Draft(Draft::file(path.parent().unwrap_or(&path), 0o666)?, path))
    }

    pub fn draft(&self) -> Option<&Path> {
        match self {
            Self::Draft(draft, _) => Some(draft.path()),
            Self::Stream(_) => None,
        }
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Draft(draft, _) => draft.as_file(),
            Self::Stream(file) => file,
        }
    }

    pub fn keep(self) -> io::Result<()> {
        if let Self::Draft(draft, path) = self {
            draft.finish(|draft| fs::rename(draft, path))?;
        }
        Ok(())
    }
}

/// The number of the open file that a path such as `/dev/stdout` or `/dev/fd/3` leads to.
fn descriptor_named_by(path: &Path) -> Option<u32> {
    const MOST_LINKS: usize = 40;
    let descriptors = fs::canonicalize("/proc/self/fd").ok()?;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let mut links = std::iter::successors(std::path::absolute(path).ok(), follow).take(MOST_LINKS);
    let is_fd_folder = |folder: &Path| fs::canonicalize(folder).is_ok_and(|it| it == descriptors);
    let descriptor = links.find(|link| link.parent().is_some_and(is_fd_folder))?;
    descriptor.file_name()?.to_str()?.parse().ok()
}

/// `option` is the one that gave the path.
pub fn explain(path: &Path, option: &str, error: io::Error) -> anyhow::Error {
    let give = |what| format!("give {option} {what}");
    // The error's own text would name the temporary file.
    let (cause, next_step) = match error.kind() {
        ErrorKind::NotFound => (
            "its folder does not exist".into(),
            format!("make the folder, or {}", give("another path")),
        ),
        ErrorKind::IsADirectory => ("it is a folder".into(), give("the name of a file")),
        ErrorKind::AlreadyExists => ("it is a file".into(), give("the name of a folder")),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => (
            "there is no room for it".into(),
            "another disk, or less of the job with export's --ranks, --from and --to".into(),
        ),
        ErrorKind::Other => (error.to_string(), "another disk".into()),
        kind => (kind.to_string(), give("a path that you can write to")),
    };
    anyhow!("cannot write {}: {cause}\n  try: {next_step}", path.display())
}
