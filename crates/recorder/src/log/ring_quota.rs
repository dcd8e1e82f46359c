//! Keeps a user's rings to a small share of a file system that has little room.
//!
//! Processes agree on this without a lock. Each first lengthens its file, which takes no room, and
//! then adds up the lengths of all rings. Of any that race, the last to add sees every claim.

use crate::descriptor;
use rankscope_format::layout;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Rings get this fraction of what would be free without them.
const SHARE: u64 = 20;
/// A lane gets this fraction of what is left of that, so that later ranks get lanes too.
const LANE_SHARE: u64 = 8;
/// With this much free, no count is needed.
const PLENTY: u64 = 4 << 30;

/// Lengthens `ring`, which is in `dir` and ends at `end`, if there is room for `bytes` more.
pub fn claim(dir: &Path, ring: &File, end: u64, bytes: u64, is_least: bool) -> bool {
    let Some(left) = room_left(dir) else { return true };
    let needed = if is_least { bytes } else { bytes * LANE_SHARE };
    if left < needed.into() || descriptor::check_size(end + bytes).is_err() {
        return false;
    }
    let is_granted =
        ring.set_len(end + bytes).is_ok() && room_left(dir).is_none_or(|left| left >= 0);
    if !is_granted {
        let _ = ring.set_len(end);
    }
    is_granted
}

/// None if there is plenty, or no limit.
fn room_left(dir: &Path) -> Option<i128> {
    let disk = rustix::fs::statfs(dir).ok().filter(|disk| disk.f_blocks > 0)?;
    let free = Some(disk.f_bavail.saturating_mul(disk.f_bsize as u64)).filter(|&it| it < PLENTY)?;
    let me = rustix::process::geteuid().as_raw();
    let is_ring = |entry: &fs::DirEntry| {
        entry.file_name().to_str().is_some_and(|name| layout::parse_ring_name(name).is_some())
    };
    let rings = fs::read_dir(dir).into_iter().flatten().flatten().filter(is_ring);
    let (mut claimed, mut taken) = (0, 0);
    for ring in rings.filter_map(|entry| entry.metadata().ok()).filter(|ring| ring.uid() == me) {
        claimed += i128::from(ring.len());
        taken += 512 * i128::from(ring.blocks());
    }
    Some((i128::from(free) + taken) / i128::from(SHARE) - claimed)
}
