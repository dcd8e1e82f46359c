//! The path by which the job is told to load a file, such that no host finds another user's there.
//!
//! Launchers forward it to hosts where we can check nothing. A file under `/tmp` is safe here, but
//! on a host with a `/tmp` of its own, anybody can make one of that name. It is therefore named
//! through a descriptor of ours, as `/proc/PID/fd/N/NAME`. On another host, or after our end, that
//! leads nowhere: the kernel lets no user but root follow the descriptors of another's process.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::statfs::statfs;
use nix::unistd::geteuid;
use rankscope_format::layout;
use tempfile::TempDir;

/// The magic numbers of NFS, Lustre, GPFS, BeeGFS, CephFS, PanFS, WekaFS, GFS2, OCFS2, CIFS and SMB2.
const CLUSTER_FILE_SYSTEMS: [u32; 11] = [
    0x6969,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0xaad7_aaea,
    0x1803_1977,
    0x0116_1970,
    0x7461_636f,
    0xff53_4d42,
    0xfe53_4d42,
];

pub struct LoadPath {
    pub path: PathBuf,
    _folder: Option<File>,
    _detour: Option<Detour>,
}

impl LoadPath {
    /// `file` must be absolute, and free of symbolic links.
    pub fn of(file: &Path) -> io::Result<Self> {
        let parts = file.parent().zip(file.file_name());
        let Some((dir, name)) = parts.filter(|(dir, _)| is_open_on_other_hosts(dir)) else {
            return Ok(Self { path: file.into(), _folder: None, _detour: None });
        };
        let folder = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
        let detour = geteuid().is_root().then(Detour::new).and_then(Result::ok);
        let root = detour.as_ref().map_or("/".into(), Detour::way_to_root);
        // In a process namespace without a /proc of its own, this is not what `getpid` says.
        let process = root.join("proc").join(fs::read_link("/proc/self")?);
        let path = process.join(format!("fd/{}", folder.as_raw_fd())).join(name);
        Ok(Self { path, _folder: Some(folder), _detour: detour })
    }
}

/// Root may follow any process's descriptors. So its path first goes in and out of a folder that
/// only root can make, and that only this host has, for as long as we live.
struct Detour {
    dir: TempDir,
    _lock: File,
}

impl Detour {
    const PARENT: &str = "/run/rankscope";
    /// A younger one may not be locked yet.
    const OLD: Duration = Duration::from_secs(60);

    fn new() -> io::Result<Self> {
        fs::create_dir_all(Self::PARENT)?;
        fs::read_dir(Self::PARENT)?.flatten().for_each(|it| _ = Self::remove_if_left(&it.path()));
        let dir = TempDir::new_in(Self::PARENT)?;
        let lock = File::open(&dir)?;
        lock.lock()?;
        Ok(Self { dir, _lock: lock })
    }

    /// A `run` that is killed leaves its own behind.
    fn remove_if_left(path: &Path) -> io::Result<()> {
        let dir = File::open(path)?;
        let is_old = dir.metadata()?.modified()?.elapsed().is_ok_and(|age| age > Self::OLD);
        if is_old && dir.try_lock().is_ok() { fs::remove_dir(path) } else { Ok(()) }
    }

    fn way_to_root(&self) -> PathBuf {
        self.dir.path().join("../../..")
    }
}

/// Whether `dir`, which need not exist, is below a folder that each host may have its own of, and
/// in which anybody can make a name.
pub fn is_open_on_other_hosts(dir: &Path) -> bool {
    let existing = dir.ancestors().find_map(|dir| dir.canonicalize().ok()).unwrap_or_default();
    let is_open = |dir: &&Path| dir.metadata().is_ok_and(|it| it.mode() & libc::S_IWOTH != 0);
    existing.ancestors().filter(is_open).any(|dir| !is_shared_by_all_hosts(dir))
}

fn is_shared_by_all_hosts(dir: &Path) -> bool {
    // Hosts without disks have even these on NFS, one for each.
    !layout::HOST_DIRS.iter().any(|own| dir == Path::new(own))
        && statfs(dir)
            .is_ok_and(|it| CLUSTER_FILE_SYSTEMS.contains(&(it.filesystem_type().0 as u32)))
}
