//! The programs and libraries that a job started from this shell might use.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::check::{Check, Outcome};
use super::probe::Prober;

const LAUNCHERS: [&str; 6] =
    ["mpirun", "mpiexec", "mpiexec.openmpi", "mpiexec.mpich", "srun", "torchrun"];

/// Variables that name an installation.
const PREFIXES: [&str; 5] = ["CONDA_PREFIX", "I_MPI_ROOT", "MPI_HOME", "NCCL_HOME", "ROCM_PATH"];

pub struct Installed {
    pub launchers: Vec<PathBuf>,
    /// On the loader's path, and in the installations that the environment points to.
    system: Vec<PathBuf>,
    /// Installed by pip, for the `python3` on PATH.
    wheels: Vec<PathBuf>,
    /// Where it could not look, and why.
    pub search_failures: Vec<Check>,
}

impl Installed {
    pub fn gather(prober: Prober) -> Self {
        let launchers = distinct(LAUNCHERS.into_iter().filter_map(on_path));
        let prefix_of = |program: &PathBuf| Some(program.parent()?.parent()?.into());
        let prefixes = (launchers.iter().filter_map(prefix_of))
            .chain(PREFIXES.into_iter().flat_map(listed_in))
            .chain(["/opt/rocm".into()]);
        // `ldconfig` knows the system's own folders, which are large.
        let folders = prefixes
            .filter(|prefix: &PathBuf| prefix != Path::new("/usr"))
            .flat_map(|prefix| ["lib", "lib64"].map(|lib| prefix.join(lib)));
        let folders = listed_in("LD_LIBRARY_PATH").into_iter().chain(folders);
        let mut search_failures = Vec::new();
        let mut or_report = |whose: &str, command: &str, answer: Result<Vec<PathBuf>>| {
            answer.unwrap_or_else(|error| {
                let text = format!("{whose} libraries were not searched: `{command}`: {error}");
                let next_step = "a longer --timeout, or name their folders in LD_LIBRARY_PATH";
                search_failures.push(Check::new("search", Outcome::Limited, text, next_step));
                Vec::new()
            })
        };
        let cached = or_report("the system's", "ldconfig -p", loader_cache(prober));
        let system = folders.flat_map(entries).chain(cached).collect();

        let packages =
            or_report("pip's", "python3", python_path(prober)).into_iter().flat_map(|folder| {
                entries(folder.join("nvidia"))
                    .chain(["torch", "_rocm_sdk_core"].map(|it| folder.join(it)))
            });
        let wheels = packages.flat_map(|package| entries(package.join("lib"))).collect();
        Self { launchers, system, wheels, search_failures }
    }

    /// Each library once, by the part of its name before `.so.N`. A plain `.so` is for the linker.
    pub fn libraries(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        named(self.system.iter().chain(&self.wheels), is_wanted)
    }

    pub fn cuptis_of_wheels(&self) -> Vec<PathBuf> {
        named(&self.wheels, |name| name == "libcupti")
    }
}

fn named<'a>(
    files: impl IntoIterator<Item = &'a PathBuf>,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<PathBuf> {
    let is_wanted = |file: &&PathBuf| {
        let name = file.file_name().and_then(|name| name.to_str()?.split_once(".so."));
        name.is_some_and(|(stem, version)| {
            is_wanted(stem) && version.chars().all(|c| c == '.' || c.is_ascii_digit())
        })
    };
    distinct(files.into_iter().filter(is_wanted).cloned())
}

/// Keeps the first name of each file.
fn distinct(files: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = BTreeSet::new();
    files.filter(|file| file.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    BTreeSet::from_iter(entries.map(|entry| entry.path())).into_iter()
}

/// Relative entries are left out: looking at a folder must not run what lies in it.
fn listed_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|folder| folder.is_absolute()).collect()
}

fn on_path(name: &str) -> Option<PathBuf> {
    listed_in("PATH").into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn loader_cache(prober: Prober) -> Result<Vec<PathBuf>> {
    let list = prober.output(Command::new("/sbin/ldconfig").arg("-p"))?;
    let processor = if cfg!(target_arch = "aarch64") { "AArch64" } else { "x86-64" };
    let ours = list.lines().filter(|line| line.contains(processor));
    Ok(ours.filter_map(|line| Some(line.split_once(" => ")?.1.into())).collect())
}

fn python_path(prober: Prober) -> Result<Vec<PathBuf>> {
    let script = "import sys; print(*sys.path, sep='\\n')";
    let ask = |python| prober.output(Command::new(python).args(["-c", script]));
    let list = on_path("python3").map(ask).transpose()?.unwrap_or_default();
    Ok(list.lines().map(PathBuf::from).filter(|folder| folder.is_absolute()).collect())
}
