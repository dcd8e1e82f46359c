//! Jobs of real PyTorch, over Gloo.

use std::ffi::OsString;
use std::path::PathBuf;

use rankscope_testkit::tools;

use crate::job::{Job, program};
use crate::mpi::OWN_NETWORK;

pub struct Torch {
    pub python: PathBuf,
}

impl Torch {
    /// None if the test is to be skipped.
    pub fn find() -> Option<Self> {
        Some(Self { python: tools::python_with_torch()? })
    }

    pub fn job(&self) -> Job {
        let mut job = Job::new();
        // A store listens on every interface.
        job.run_inside(OWN_NETWORK);
        job.set("GLOO_SOCKET_IFNAME", "lo").set("OMP_NUM_THREADS", "1");
        job
    }

    /// `words` are a script in `programs/torch`, and its arguments.
    pub fn launch(&self, ranks: u32, words: &[&str]) -> Vec<OsString> {
        self.command(&[script("launch.py"), ranks.to_string().into()], words)
    }

    pub fn torchrun(&self, ranks: u32, words: &[&str]) -> Vec<OsString> {
        let options =
            format!("-m torch.distributed.run --master-addr=127.0.0.1 --nproc-per-node={ranks}");
        self.command(&Vec::from_iter(options.split(' ').map(OsString::from)), words)
    }

    fn command(&self, launcher: &[OsString], words: &[&str]) -> Vec<OsString> {
        let arguments = Vec::from_iter(words[1..].iter().map(OsString::from));
        [&[self.python.clone().into()], launcher, &[script(words[0])], &arguments].concat()
    }

    /// Records a script that must succeed.
    pub fn record(&self, options: &[&str], ranks: u32, words: &[&str]) -> Job {
        let job = self.job();
        job.record(options, &self.launch(ranks, words)).expect_success();
        job
    }
}

fn script(name: &str) -> OsString {
    program(&format!("torch/{name}")).into()
}
