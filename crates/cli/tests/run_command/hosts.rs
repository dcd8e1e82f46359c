//! Real launchers, across two hosts made of namespaces.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, eventually};

pub struct Mpi {
    compiler: &'static str,
    pub launcher: &'static str,
}

pub const OPEN_MPI: Mpi = Mpi {
    compiler: "mpicc.openmpi",
    launcher: "mpirun.openmpi --mca plm_rsh_agent $PWD/ssh --mca btl self,tcp --bind-to none \
               --host 10.0.0.1,10.0.0.2 -x LD_PRELOAD=libm.so.6 -n 2",
};

pub const MPICH: Mpi = Mpi {
    compiler: "mpicc.mpich",
    launcher: "mpiexec.mpich -launcher ssh -launcher-exec $PWD/ssh -iface eth0 \
               -hosts 10.0.0.1,10.0.0.2 -n 2",
};

pub const ISOLATED: &str = "unshare --map-root-user --net --uts --mount";

pub fn prepare(mpi: &Mpi) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    let probe = format!("{ISOLATED} sh -c 'ip link add type veth && mount -t sysfs sysfs /sys'");
    if !sandbox.has("namespaces", &probe)
        || !sandbox.has(mpi.compiler, &format!("type {}", mpi.compiler))
    {
        return None;
    }
    sandbox.write("two_hosts.sh", include_str!("two_hosts.sh"));
    sandbox.write("exchange.c", include_str!("exchange.c"));
    sandbox.run(&format!("{} exchange.c -o exchange", mpi.compiler));
    Some(sandbox)
}

/// Runs the job, and returns its stderr.
fn run_on_two_hosts(sandbox: &Sandbox, variables: &str, command: &str) -> String {
    let outcome =
        sandbox.attempt(&format!("{variables} {ISOLATED} bash two_hosts.sh {command} 'a  b'"));
    assert!(outcome.status.success(), "{outcome:#?}");
    for line in ["0 heard 1: a  b", "1 heard 0: a  b"] {
        assert!(outcome.stdout.contains(line), "{outcome:#?}");
    }
    outcome.stderr
}

fn report(sandbox: &Sandbox, dir: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("rankscope report --json {dir}"))).unwrap()
}

pub fn column(report: &Value, table: &str, field: &str) -> Value {
    report[table].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn assert_both_hosts_recorded(mpi: &Mpi, command: &str) {
    let Some(sandbox) = prepare(mpi) else { return };
    run_on_two_hosts(&sandbox, "", &command.replace("LAUNCHER", mpi.launcher));
    let report = report(&sandbox, "rankscope-*");
    assert_eq!(column(&report, "ranks", "host"), json!(["near", "far"]));
    assert_eq!(column(&report, "ranks", "end"), json!(["finished", "finished"]));
    assert_eq!(column(&report, "traffic", "bytes"), json!([4, 4]));
    assert_eq!(report["unmatched_messages"], 0);
}

#[test]
fn open_mpi_from_outside() {
    assert_both_hosts_recorded(&OPEN_MPI, "rankscope run -- LAUNCHER exchange");
}

#[test]
fn open_mpi_from_inside() {
    assert_both_hosts_recorded(&OPEN_MPI, "LAUNCHER rankscope run -- exchange");
}

#[test]
fn mpich_from_outside() {
    assert_both_hosts_recorded(&MPICH, "rankscope run -- LAUNCHER ./exchange");
}

#[test]
fn mpich_from_inside() {
    assert_both_hosts_recorded(&MPICH, "LAUNCHER rankscope run -- ./exchange");
}

#[test]
fn a_host_that_cannot_see_the_folder_runs_unrecorded() {
    let Some(sandbox) = prepare(&OPEN_MPI) else { return };
    let command = format!("rankscope run -o out -- {} exchange", OPEN_MPI.launcher);
    let stderr = run_on_two_hosts(&sandbox, "mkdir out; UNSHARED=$PWD/out", &command);
    assert!(stderr.contains("the ranks on far are not recorded"), "{stderr}");
    assert_eq!(column(&report(&sandbox, "out"), "ranks", "host"), json!(["near"]));
}

#[test]
fn the_rings_of_killed_ranks_are_saved_on_both_hosts() {
    let Some(sandbox) = prepare(&OPEN_MPI) else { return };
    let outcome = sandbox.attempt(&format!(
        "mkdir rings; {ISOLATED} bash two_hosts.sh \
         rankscope run -o out --ring-dir rings -- {} exchange die",
        OPEN_MPI.launcher
    ));
    assert_eq!(outcome.status.code(), Some(128 + libc::SIGKILL), "{outcome:#?}");
    eventually("both rings are in the recording", || sandbox.list("rings").is_empty());

    let report = report(&sandbox, "out");
    assert_eq!(column(&report, "ranks", "end"), json!(["unfinished", "unfinished"]));
    assert_eq!(column(&report, "traffic", "bytes"), json!([4, 4]));
}

/// The far host's ring is out of sight, so only its heartbeat shows that its rank lives.
#[test]
fn status_follows_a_live_rank_on_another_host() {
    let Some(sandbox) = prepare(&OPEN_MPI) else { return };
    sandbox.write("hangs.c", include_str!("../programs/mpi/hangs.c"));
    sandbox.run("mpicc.openmpi hangs.c -o hangs");
    let script = format!(
        r#"rankscope run -o out --ring-dir rings -- {} hangs most_absent &
           look() {{ rankscope status out --json --stuck-after 300ms > $1; grep -q "$2" $1; }}
           until look stuck 'never entered MPI_Allreduce #7' && grep -qv '"silent"' stuck; do sleep 0.1; done
           far=$(sed 's/.*"pid":\([0-9]*\).*/\1/' stuck)
           kill -STOP $far
           until look stopped '"silent"'; do :; done
           kill -KILL $far
           wait"#,
        OPEN_MPI.launcher
    );
    sandbox.write("look.sh", &script);
    sandbox.run(&format!(
        "mkdir rings; UNSHARED=$PWD/rings {ISOLATED} bash two_hosts.sh bash look.sh"
    ));

    let [stuck, stopped]: [Value; 2] =
        ["stuck", "stopped"].map(|name| sandbox.run(&format!("cat {name}")).parse().unwrap());
    assert_eq!((&stuck["verdict"], &stuck["culprits"]), (&json!("absent"), &json!([0])));
    assert_eq!(column(&stuck, "ranks", "host"), json!(["near", "far"]));
    assert_eq!(column(&stuck, "ranks", "process"), json!(["alive", "alive"]));
    assert_eq!(column(&stuck, "ranks", "waits_for"), json!([[], [0]]));
    assert_eq!(column(&stopped, "ranks", "process"), json!(["alive", "silent"]));
}
