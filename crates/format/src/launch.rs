//! What a process's launcher says about it: which launch it belongs to, and its rank there.

use crate::rank::WorldRank;
use crate::stat::Stat;
use serde::{Deserialize, Serialize};
use std::fs;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// Equal on all ranks of one launch, and as different between launches as the launcher allows.
    pub key: String,
    pub rank: Option<WorldRank>,
    pub size: Option<u32>,
    /// The rank is PyTorch's. Such a launcher starts no MPI, so any MPI in its ranks runs alone.
    pub is_torch: bool,
}

/// Variables that hold a rank and a size. Launchers nest (`srun torchrun`), so the innermost leads.
const RANK_AND_SIZE: [(&str, &str); 7] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PALS_RANKID", "PALS_NRANKS"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

impl Launch {
    pub fn detect() -> Self {
        Self::from_variables(|name| std::env::var(name).ok(), hydra_launch)
    }

    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
        hydra: impl FnOnce() -> Option<String>,
    ) -> Self {
        let number = |name| variable(name)?.parse::<u32>().ok();
        let (rank, size, is_torch) = RANK_AND_SIZE
            .iter()
            .map(|&(rank, size)| (rank, number(rank), number(size)))
            // `RANK` is a common word, and a batch script has `SLURM_PROCID` without being a rank.
            .filter(|(name, _, size)| size.is_some() || !matches!(*name, "RANK" | "SLURM_PROCID"))
            .find_map(|(name, rank, size)| Some((Some(WorldRank(rank?)), size, name == "RANK")))
            .unwrap_or_default();

        // The first name must be set. The others tell more launches apart where they are.
        let named = |launcher: &str, names: &[&str]| {
            variable(names[0])?;
            let values: Vec<_> = names.iter().filter_map(|name| variable(name)).collect();
            Some(format!("{launcher} {}", values.join(" ")))
        };
        let slurm = || named("slurm", &["SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_RESTART_COUNT"]);
        let key = named("torchrun", &["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"])
            .map(|key| format!("{key} {}", variable("MASTER_PORT").unwrap_or_default()))
            .or_else(|| named("pmix", &["PMIX_NAMESPACE"]))
            .or_else(|| variable("PMI_RANK").and_then(|_| hydra()))
            .or_else(|| named("pals", &["PALS_APID"]))
            .or_else(|| named("flux", &["FLUX_JOB_ID"]))
            .or_else(slurm)
            .or_else(|| named("torch", &["MASTER_PORT"]))
            .unwrap_or_default();
        Self { key, rank, size, is_torch }
    }

    /// Under torchrun, the key without its count of restarts. That count is each agent's own, so it
    /// can differ within an attempt, and be the same in the next.
    pub fn elastic_job(&self) -> Option<String> {
        let (rest, port) = self.key.strip_prefix("torchrun ")?.rsplit_once(' ')?;
        let (id, restarts) = rest.rsplit_once(' ')?;
        restarts.parse::<u32>().is_ok().then(|| format!("torchrun {id} {port}"))
    }

    /// The same on all of a job's processes.
    pub fn job(&self) -> String {
        self.elastic_job().unwrap_or_else(|| self.key.clone())
    }
}

/// MPICH's launcher names its launch in no variable, but every proxy of one launch is told the
/// same control port, and the proxy is an ancestor of the rank.
fn hydra_launch() -> Option<String> {
    let mut pid = std::os::unix::process::parent_id();
    while pid > 1 {
        let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let command = String::from_utf8_lossy(&command);
        let words: Vec<_> = command.split('\0').collect();
        if words[0].ends_with("hydra_pmi_proxy") {
            let after = |flag| words.iter().skip_while(|word| **word != flag).nth(1);
            let port = after("--control-port").and_then(|address| address.rsplit(':').next());
            let group = after("--pgid").unwrap_or(&"");
            return Some(format!("hydra {} {group}", port.unwrap_or("")));
        }
        pid = Stat::of(pid)?.field(Stat::PARENT)?;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &str) -> Launch {
        let find = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        Launch::from_variables(find, || None)
    }

    #[test]
    fn a_batch_script_is_not_a_rank() {
        assert_eq!(
            launch("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8 RANK=3"),
            Launch::default()
        );
    }

    #[test]
    fn torchrun_inside_srun_has_the_uploaded_state() {
        let step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        let worker = |restart| {
            launch(&format!(
                "{step} RANK=9 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=a TORCHELASTIC_RESTART_COUNT={restart}"
            ))
        };
        assert_eq!((launch(step).rank, launch(step).size), (Some(WorldRank(1)), Some(2)));
        assert_eq!((worker(0).rank, worker(0).size), (Some(WorldRank(9)), Some(16)));
        assert_ne!(worker(0).key, worker(1).key);
        assert_eq!(worker(0).job(), worker(1).job());
    }
}
