//! The MPI installations under test, each launched so that it stays on this machine.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rankscope_testkit::tools::{in_test_environment, require};

use crate::job::Job;

pub struct Mpi {
    family: Family,
    launcher: PathBuf,
    /// The path of a compiler wrapper is its usual name between these two.
    wrappers: (PathBuf, &'static str),
    /// Set for the installation that `RANKSCOPE_TEST_MPI` names.
    prefix: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    OpenMpi,
    Mpich,
}

pub const OWN_NETWORK: &[&str] =
    &["unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "-"];

impl Mpi {
    pub fn openmpi() -> Option<Mpi> {
        Mpi::find(Family::OpenMpi, ("".into(), ".openmpi"), "mpiexec.openmpi".into(), "")
    }

    pub fn mpich() -> Option<Mpi> {
        Mpi::find(Family::Mpich, ("".into(), ".mpich"), "mpiexec.mpich".into(), "")
    }

    /// One that has the functions of MPI 4, which the distribution's Open MPI lacks.
    pub fn mpi_4() -> Option<Mpi> {
        Mpi::mpich().or_else(Mpi::openmpi)
    }

    /// PyPI's MPICH, which has the library name that mpi4py's wheel is linked to.
    pub fn mpich_wheel() -> Option<Mpi> {
        let bin = in_test_environment("bin");
        Mpi::find(Family::Mpich, (bin.clone(), ""), bin.join("mpiexec"), "")
    }

    /// PyPI's Open MPI 5, which tolerates a rank's death.
    pub fn openmpi_wheel() -> Option<Mpi> {
        let bin = in_test_environment("../openmpi-env/bin");
        Mpi::find(Family::OpenMpi, (bin.clone(), ""), bin.join("mpiexec"), "")
    }

    pub fn standard_abi() -> Option<Mpi> {
        let bin = in_test_environment("bin");
        Mpi::find(Family::Mpich, (bin.clone(), "_abi"), bin.join("mpiexec"), "_abi")
    }

    /// The distribution's Open MPI, which its packaged applications are linked to.
    pub fn system() -> Option<Mpi> {
        Mpi::openmpi().filter(|mpi| mpi.prefix.is_none())
    }

    fn find(
        family: Family,
        wrappers: (PathBuf, &'static str),
        launcher: PathBuf,
        suffix_in_prefix: &'static str,
    ) -> Option<Mpi> {
        let Some(prefix) = env::var_os("RANKSCOPE_TEST_MPI").map(PathBuf::from) else {
            let mpi = Mpi { family, launcher: require(launcher)?, wrappers, prefix: None };
            return require(mpi.wrapper("mpicc")).and(Some(mpi));
        };
        let bin = prefix.join("bin");
        let (launcher, is_open_mpi) = (bin.join("mpiexec"), bin.join("ompi_info").exists());
        assert!(launcher.exists(), "RANKSCOPE_TEST_MPI: there is no {}", launcher.display());
        let mpi = Mpi { family, launcher, wrappers: (bin, suffix_in_prefix), prefix: Some(prefix) };
        (is_open_mpi == (family == Family::OpenMpi) && mpi.wrapper("mpicc").exists()).then_some(mpi)
    }

    fn wrapper(&self, name: &str) -> PathBuf {
        let (folder, suffix) = &self.wrappers;
        folder.join(format!("{name}{suffix}"))
    }

    /// A job with the environment that this MPI needs.
    pub fn job(&self) -> Job {
        let mut job = Job::new();
        job.set("OMPI_ALLOW_RUN_AS_ROOT", "1").set("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        job.set("UCX_TLS", "self,sm").set("OMP_NUM_THREADS", "1");
        // Looking for a fabric would take each start a quarter of a second.
        job.set("OMPI_MCA_pml", "ob1");

        let library = match self.family {
            Family::OpenMpi => "libmpi.so.40",
            Family::Mpich => "libmpi.so.12",
        };
        if let Some(prefix) = &self.prefix {
            // Wrappers from binary packages name the compilers of the machine that built them.
            job.set("OMPI_CC", "gcc").set("OMPI_CXX", "g++").set("OMPI_FC", "gfortran");
            job.set("MPICH_CC", "gcc").set("MPICH_CXX", "g++").set("MPICH_FC", "gfortran");
            job.set("I_MPI_ROOT", prefix).set("I_MPI_FABRICS", "shm");
            job.set("LD_LIBRARY_PATH", prefix.join("lib"));
            job.set("MPI4PY_LIBMPI", prefix.join("lib").join(library));
        } else if self.family == Family::OpenMpi {
            job.set("MPI4PY_LIBMPI", library);
        }

        if self.can_keep_to_loopback(&job) {
            job.set("OMPI_MCA_oob_tcp_if_include", "lo");
        } else {
            job.run_inside(OWN_NETWORK);
        }
        job
    }

    /// Open MPI 5's launcher cannot, and an installation from elsewhere may have other defaults.
    fn can_keep_to_loopback(&self, job: &Job) -> bool {
        let version = || job.execute(&[&self.launcher, Path::new("--version")]).stdout;
        self.prefix.is_none() && (self.family == Family::Mpich || version().contains("OpenRTE"))
    }

    /// Compiles a file of `programs/mpi` with the wrapper for its language.
    pub fn compile(&self, job: &Job, source: &str, flags: &[&str]) -> PathBuf {
        let wrapper = match Path::new(source).extension().and_then(|end| end.to_str()) {
            Some("cpp") => "mpicxx",
            Some("F90") => "mpif90",
            _ => "mpicc",
        };
        job.compile(self.wrapper(wrapper), &format!("mpi/{source}"), flags)
    }

    /// Whether the library has a function that came after MPI 3.1. If not, says so.
    pub fn has(&self, function: &str) -> bool {
        let job = self.job();
        let source = format!("void {function}(void); int main(void) {{ {function}(); }}");
        std::fs::write(job.path("probe.c"), source).unwrap();
        let links = job.execute(&[self.wrapper("mpicc"), "probe.c".into()]).succeeded();
        if !links {
            rankscope_testkit::skip::needs(&format!("an MPI that has {function}"));
        }
        links
    }

    /// The command that starts `program` on `ranks` ranks.
    pub fn launch(&self, ranks: u32, program: &[impl AsRef<Path>]) -> Vec<OsString> {
        let options = match self.family {
            // Tests run side by side, so ranks must give way and must not all sit on core 0.
            Family::OpenMpi => {
                "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --mca btl self,vader \
                 --mca btl_vader_backing_directory . --mca odls_base_sigkill_timeout 0"
            }
            Family::Mpich => "-launcher fork -hosts 127.0.0.1 -iface lo",
        };
        let mut words = vec![self.launcher.clone().into()];
        words.extend(options.split_whitespace().map(OsString::from));
        words.extend(["-n".into(), ranks.to_string().into()]);
        words.extend(program.iter().map(|word| word.as_ref().into()));
        words
    }

    /// Compiles and records a program that must succeed.
    pub fn record(&self, source: &str, flags: &[&str], ranks: u32) -> Job {
        let job = self.job();
        let program = self.compile(&job, source, flags);
        job.record(&[], &self.launch(ranks, &[program])).expect_success();
        job
    }
}
