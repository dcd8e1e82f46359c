//! Compiling and launching MPI programs on this machine alone.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

pub struct Mpi {
    compiler: PathBuf,
    launcher: String,
    options: &'static str,
}

impl Mpi {
    /// Also puts into the shell's environment what this MPI needs to run locally, as any user.
    pub fn new(sh: &Shell, compiler: impl Into<PathBuf>, launcher: &Path) -> Result<Mpi> {
        sh.set_var("OMPI_ALLOW_RUN_AS_ROOT", "1");
        sh.set_var("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        sh.set_var("UCX_TLS", "self,sm");
        let version = cmd!(sh, "{launcher} --version").ignore_status().read()?;
        let options = if version.contains("OpenRTE") || version.contains("(Open MPI) 4") {
            "--oversubscribe --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
        } else if version.contains("Open MPI") {
            "--oversubscribe --mca pml ob1 --mca btl self,sm"
        } else if version.contains("HYDRA") {
            "-launcher fork -hosts 127.0.0.1 -iface lo"
        } else {
            ""
        };
        Ok(Mpi { compiler: compiler.into(), launcher: launcher.display().to_string(), options })
    }

    pub fn compile(&self, sh: &Shell, source: &Path, flags: &[&str], output: &Path) -> Result<()> {
        let compiler = &self.compiler;
        Ok(cmd!(sh, "{compiler} -O2 -g {source} {flags...} -o {output}").run()?)
    }

    /// The words that go before a program to start it on `ranks` ranks.
    pub fn launch(&self, ranks: u32) -> Vec<String> {
        let mut words = vec![self.launcher.clone()];
        words.extend(self.options.split_whitespace().map(String::from));
        words.extend(["-n".into(), ranks.to_string()]);
        words
    }
}
