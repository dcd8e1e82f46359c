//! Decides whether a folder is safe from other users, since the job runs code from it.

use std::fs::{DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::{Group, User, geteuid};

const ROOT: u32 = 0;
/// What root's folders appear to belong to from inside a rootless container.
const UNMAPPED: u32 = 65534;

/// Creates `dir` if need be and returns its real path, unless another user could change it.
pub fn create(dir: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let dir = dir.canonicalize()?;
    let me = geteuid().as_raw();

    let metadata = dir.metadata()?;
    if metadata.uid() != me || others_can_write(&metadata) {
        return Err(exposed(&dir));
    }
    // Whoever can rename a folder on the way to ours can put their own in its place.
    for ancestor in dir.ancestors().skip(1) {
        let metadata = ancestor.metadata()?;
        let sticky = metadata.mode() & libc::S_ISVTX != 0;
        if ![me, ROOT, UNMAPPED].contains(&metadata.uid()) || !sticky && others_can_write(&metadata)
        {
            return Err(exposed(ancestor));
        }
    }
    Ok(dir)
}

fn others_can_write(metadata: &Metadata) -> bool {
    metadata.mode() & libc::S_IWOTH != 0
        || metadata.mode() & libc::S_IWGRP != 0 && !is_my_own_group(metadata.gid())
}

/// Many distributions give each user a group of their own, and make new folders writable by it.
fn is_my_own_group(gid: u32) -> bool {
    match (User::from_uid(geteuid()), Group::from_gid(gid.into())) {
        (Ok(Some(user)), Ok(Some(group))) => {
            group.name == user.name && group.mem.iter().all(|member| *member == user.name)
        }
        _ => false,
    }
}

fn exposed(dir: &Path) -> io::Error {
    io::Error::other(format!("another user can change {}", dir.display()))
}
