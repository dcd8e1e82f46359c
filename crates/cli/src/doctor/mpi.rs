//! Launchers, and MPI libraries with their binary interfaces.

use std::ffi::CStr;
use std::path::Path;

use anyhow::Result;
use rankscope_format::functions::MpiFamily;
use rankscope_vendor::Library;

use super::check::{Check, Outcome, in_parallel};
use super::probe::{Probe, Prober};
use super::search::Installed;
use super::sys;

const NAMES: [&str; 5] = ["libmpi", "libmpich", "libmpi_abi", "libmpi_cray", "libmpi_ibm"];
/// Cray has one for each compiler, such as `libmpi_gnu_123`.
const CRAY_NAMES: [&str; 4] = ["libmpi_gnu", "libmpi_intel", "libmpi_nvidia", "libmpi_amd"];

const LOAD_MODULE: &str = "if your job uses MPI, load its module first";

pub fn checks(installed: &Installed, prober: Prober) -> Vec<Check> {
    let launchers = Vec::from_iter(installed.launchers.iter().map(|path| path.to_string_lossy()));
    let mut checks = vec![if launchers.is_empty() {
        Check::new("launcher", Outcome::Absent, "none is on PATH", LOAD_MODULE)
    } else {
        Check::ok("launcher", launchers.join(", "))
    }];
    let libraries = installed.libraries(|name| {
        NAMES.contains(&name) || CRAY_NAMES.iter().any(|start| name.starts_with(start))
    });
    if libraries.is_empty() {
        checks.push(Check::new("mpi", Outcome::Absent, "no MPI library was found", LOAD_MODULE));
    }
    checks.extend(in_parallel(libraries, |library| prober.ask(Probe::Mpi, &library)));
    checks
}

pub fn examine(path: &Path) -> Result<Vec<Check>> {
    let library = Library::open(path)?;
    let version = sys::mpi_library_version(&library)?;
    let headline = version.split(['\n', ',']).next().unwrap_or_default();
    let name = Vec::from_iter(headline.split_whitespace()).join(" ").replace(" Version:", "");
    let found = |abi| format!("{name}, with {abi} ({})", path.display());

    let defines =
        |symbol: &'static CStr| symbol.to_str().is_ok_and(|it| library.function(it).is_ok());
    Ok(vec![match MpiFamily::of(sys::mpi_abi_version(&library), defines) {
        Some(MpiFamily::Standard) => Check::ok("mpi", found("the standard ABI")),
        Some(MpiFamily::OpenMpi) => Check::ok("mpi", found("Open MPI's ABI")),
        Some(MpiFamily::Mpich) => Check::ok("mpi", found("MPICH's ABI")),
        None => {
            let next_step = "use an MPI with Open MPI's ABI, MPICH's or the standard one";
            Check::new("mpi", Outcome::Problem, found("an ABI that cannot be recorded"), next_step)
        }
    }])
}
