//! Real jobs with a planted cause, and whether the report names it. See `programs/mpi/causes.c`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use rankscope_testkit::tools;
use serde_json::{Value, json};

use crate::job::{Job, RECORDING, program};
use crate::mpi::Mpi;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    C,
    Fortran,
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Work,
    Fsync,
    PageFaults,
    Sleep,
    Lock,
    Neighbour,
    SharedCores,
    Threads,
    Gc,
    SlowFunction,
}

#[derive(Clone, Copy, Debug)]
pub struct Plant {
    pub fault: Fault,
    pub language: Language,
    pub ranks: u32,
    pub culprit: u32,
    pub milliseconds: u32,
}

/// The programs, built once.
pub struct Planter {
    pub job: Job,
    mpi: Mpi,
    rankscope: String,
    commands: [Vec<PathBuf>; 3],
}

impl Fault {
    pub const ALL: [Self; 10] = {
        use Fault::*;
        [Work, Fsync, PageFaults, Sleep, Lock, Neighbour, SharedCores, Threads, Gc, SlowFunction]
    };

    pub fn languages(self) -> &'static [Language] {
        use Language::*;
        match self {
            Self::Work | Self::Threads => &[C, Fortran],
            Self::Lock => &[C, Python],
            Self::Gc | Self::SlowFunction => &[Python],
            _ => &[C, Fortran, Python],
        }
    }

    /// The programs' word for it, the report's `cause`, and the function in which the time goes.
    fn facts(self) -> (&'static str, &'static str, Option<&'static str>) {
        match self {
            Self::None => ("none", "", None),
            Self::Work => ("work", "work", Some("extra_work")),
            Self::Fsync => ("fsync", "io", Some("write_dump")),
            Self::PageFaults => ("faults", "page_faults", Some("touch_fresh_pages")),
            Self::Sleep => ("sleep", "blocked", Some("take_a_nap")),
            Self::Lock => ("lock", "blocked", Some("update_table")),
            Self::Neighbour | Self::SharedCores => ("busy", "no_core", None),
            Self::Threads => ("threads", "work", None),
            Self::Gc => ("gc", "gc", None),
            Self::SlowFunction => ("function", "work", Some("slow_function")),
        }
    }
}

impl Plant {
    pub fn random(fault: Fault, random: &mut fastrand::Rng) -> Self {
        // A rank that only computes needs a core, and two is all that a machine is sure to have.
        let ranks = if fault.facts().0 == "busy" { 2 } else { random.u32(2..=6) };
        let language = fault.languages()[random.usize(..fault.languages().len())];
        Self {
            fault,
            language,
            ranks,
            culprit: random.u32(..ranks),
            milliseconds: random.u32(8..=40),
        }
    }

    /// Whether the first finding has the right ranks and cause. A healthy job must blame nobody,
    /// though it may be told that it has more ranks than the machine has CPUs.
    pub fn is_named(&self, report: &Value) -> bool {
        let (findings, first) = (report["findings"].as_array().unwrap(), &report["findings"][0]);
        let (kind, ranks) = match self.fault {
            Fault::None => {
                return findings
                    .iter()
                    .all(|it| it["ranks"] == json!([]) || self.is_oversubscription(it));
            }
            Fault::SharedCores => ("placement", json!([0, 1])),
            Fault::Threads => ("thread_imbalance", json!([self.culprit])),
            _ => ("late_rank", json!([self.culprit])),
        };
        first["kind"] == kind && first["ranks"] == ranks && first["cause"] == self.fault.facts().1
    }

    /// Whether a finding rightly says that all the ranks together are too many.
    pub fn is_oversubscription(&self, finding: &Value) -> bool {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        self.ranks as usize > cpus
            && finding["kind"] == "placement"
            && finding["ranks"] == json!(Vec::from_iter(0..self.ranks))
    }

    /// Whether its path has the function. None for a fault that lies in none.
    pub fn is_located(&self, report: &Value) -> Option<bool> {
        let function = self.fault.facts().2?;
        let mut path = report["findings"][0]["path"].as_array().into_iter().flatten();
        Some(path.any(|name| name.as_str().unwrap().ends_with(function)))
    }
}

impl Planter {
    /// None if a tool is missing.
    pub fn new(rankscope: &str) -> Option<Self> {
        let (mpi, python, _) = (Mpi::openmpi()?, tools::python()?, tools::require("gfortran")?);
        let mut job = mpi.job();
        // Threads that wait must leave the cores to the others.
        job.set("OMP_WAIT_POLICY", "passive").set("PYTHONPYCACHEPREFIX", "pycache");
        job.compile("cc", "mpi/napping.c", &["-shared", "-fPIC"]);
        let [c, fortran] = ["causes.c", "causes.F90"].map(|source| {
            let renamed = job.path(source.replace('.', "-"));
            fs::rename(mpi.compile(&job, source, &["-O1", "-fopenmp", "-fno-inline"]), &renamed)
                .unwrap();
            vec![renamed]
        });
        let commands = [c, fortran, vec![python, program("mpi/causes.py")]];
        Some(Self { job, mpi, rankscope: rankscope.into(), commands })
    }

    /// Returns the report.
    pub fn run(&self, plant: Plant) -> Value {
        let cpus = allowed_cpus();
        let script = match plant.fault {
            Fault::Neighbour => {
                format!("exec taskset -c $((OMPI_COMM_WORLD_RANK ? {} : {}))", cpus[1], cpus[0])
            }
            Fault::SharedCores => format!("exec taskset -c {}", cpus[plant.culprit as usize]),
            _ => "LD_PRELOAD=$LD_PRELOAD:./napping exec".into(),
        };
        let mut words =
            Vec::from_iter(["sh", "-c", &format!("{script} \"$@\""), "-"].map(PathBuf::from));
        words.extend(self.commands[plant.language as usize].iter().cloned());
        words.extend([
            plant.fault.facts().0.into(),
            plant.culprit.to_string().into(),
            plant.milliseconds.to_string().into(),
        ]);

        let mut command = Vec::<OsString>::new();
        if plant.fault == Fault::Neighbour {
            let cpu = cpus[plant.culprit as usize];
            let beside = format!(
                "taskset -c {cpu} sh -c 'while :; do :; done' & \"$@\"; s=$?; kill $!; exit $s"
            );
            command.extend(["sh", "-c", &beside, "-"].map(OsString::from));
        }
        command
            .extend([&self.rankscope, "run", "--quiet", "-o", RECORDING, "--"].map(OsString::from));
        command.extend(self.mpi.launch(plant.ranks, &words));
        let _ = fs::remove_dir_all(self.job.path(RECORDING));
        self.job.execute(&command).expect_success();
        let report = self.job.execute(&[&self.rankscope, "report", RECORDING, "--json"]);
        report.expect_success().stdout.parse().unwrap()
    }
}

/// The first two on which this process may run.
fn allowed_cpus() -> [u32; 2] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let mut cpus = list.trim().split(',').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    });
    [(); 2].map(|()| cpus.next().expect("it takes two CPUs"))
}
