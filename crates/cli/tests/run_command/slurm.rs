//! A real Slurm, in namespaces of its own.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const ISOLATED: &str = "unshare --net --uts --pid --fork --kill-child --mount-proc";

fn under_slurm(script: &str) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    // Slurm sets its jobs' groups, which a user namespace does not allow.
    if !sandbox.has("to be root", &format!("{ISOLATED} true"))
        || !sandbox
            .has("Slurm and both MPIs", "type slurmd slurmctld munged mpicc.mpich mpicc.openmpi")
    {
        return None;
    }
    sandbox.write("slurm.sh", include_str!("slurm.sh"));
    sandbox.write("exchange.c", include_str!("exchange.c"));
    sandbox.write("hangs.c", include_str!("../programs/mpi/hangs.c"));
    sandbox.write("script.sh", script);
    sandbox.run("mpicc.mpich exchange.c -o on_mpich && mpicc.openmpi exchange.c -o on_open_mpi && mpicc.openmpi hangs.c -o hangs");
    sandbox.run(&format!("timeout --signal KILL 240 {ISOLATED} bash slurm.sh bash -eux script.sh"));
    Some(sandbox)
}

fn answer(sandbox: &Sandbox, command: &str) -> Value {
    sandbox.attempt(&format!("rankscope {command} --json")).stdout.parse().unwrap()
}

#[test]
fn srun_both_ways_round_and_as_shards() {
    let Some(sandbox) = under_slurm(
        "rankscope run -o mpich-outside -- srun -n 2 --mpi=pmi2 on_mpich x
         srun -n 2 --mpi=pmi2 rankscope run -o mpich-inside -- ./on_mpich x
         rankscope run -o open-outside -- srun -n 2 --mpi=pmix on_open_mpi x
         srun -n 2 --mpi=pmix rankscope run -- ./on_open_mpi x
         salloc -n 2 sh -c 'for step in 1 2; do srun --mpi=pmi2 rankscope run -o steps -- ./on_mpich x; done'
         srun -n 2 rankscope export steps --format parquet -o tables",
    ) else {
        return;
    };
    for (dir, worlds) in [
        ("mpich-outside", 1),
        ("mpich-inside", 1),
        ("open-outside", 1),
        ("rankscope-*", 1),
        ("steps", 2),
    ] {
        let report = answer(&sandbox, &format!("report {dir}"));
        let pair = |from, to| json!({ "from": from, "to": to, "messages": 1, "bytes": 4 });
        assert_eq!(report["traffic"], json!([pair(0, 1), pair(1, 0)]), "{dir}: {report:#}");
        assert_eq!((&report["worlds"], &report["warnings"]), (&json!(worlds), &json!([])), "{dir}");
    }
    assert_eq!(
        sandbox.list("tables/calls"),
        ["part-00000-of-00002-0000.parquet", "part-00001-of-00002-0000.parquet"]
    );
}

/// Slurm looks at time limits every 30 s, so the limit is taken away once the jobs are under way.
#[test]
fn scancel_and_a_time_limit_leave_the_verdict_that_the_job_had() {
    let Some(sandbox) = under_slurm(
        r#"submit() { sbatch --parsable -n 4 -t 9 -o $1.out --wrap "$2"; }
           reaches() { until rankscope status $1 --json --stuck-after 3s | grep -q "$2"; do sleep 0.2; done; }
           cancelled=$(submit cancelled 'srun --mpi=pmix rankscope run -o cancelled -- ./hangs most_absent')
           healthy=$(submit healthy 'rankscope run -o healthy -- srun --mpi=pmix ./hangs healthy')
           expired=$(submit expired 'rankscope run -o expired -- srun --mpi=pmix ./hangs most_absent')
           reaches expired 'never entered MPI_Allreduce #7'
           scontrol update JobId=$expired EndTime=now+1
           reaches cancelled 'never entered MPI_Allreduce #7'
           reaches healthy '"MPI_Allreduce"'
           scancel $cancelled $healthy
           while [[ $(squeue --noheader) ]]; do sleep 0.2; done
           grep -q 'TIME LIMIT' expired.out"#,
    ) else {
        return;
    };
    for (dir, verdict, culprits) in [
        ("cancelled", "absent", json!([0, 2, 3])),
        ("expired", "absent", json!([0, 2, 3])),
        ("healthy", "killed", json!([])),
    ] {
        let status = answer(&sandbox, &format!("status {dir}"));
        assert_eq!(
            (&status["verdict"], &status["culprits"]),
            (&json!(verdict), &culprits),
            "{dir}: {}",
            status["text"]
        );
    }
}
