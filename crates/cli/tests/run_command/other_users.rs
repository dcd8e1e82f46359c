//! No host runs a file that another user could have put there, and no other user's file is touched.

use std::fs;

use crate::hosts::{MPICH, Mpi, OPEN_MPI, prepare};
use crate::sandbox::{Sandbox, as_rank};

const PLANTED_LIBRARY: &str = r#"
#include <unistd.h>
__attribute__((constructor)) static void tell(void) { write(1, "planted\n", 8); }"#;

/// Runs under `run`. On the far host, the other user makes each file that the job has been told of.
const PLANT_AND_LAUNCH: &str = r#"
    for file in "$RANKSCOPE_OUTPUT"/.run-*/*; do
        [[ $file = *.so ]] && planted=planted.so || planted=planted.sh
        ./ssh far "install -D -o $OWNER $planted $file; chown $OWNER ${file%/*}; chmod $MODE ${file%/*}"
    done
    exec "$@""#;

fn assert_nothing_planted_runs(mpi: &Mpi, owner_and_mode: &str) {
    let Some(sandbox) = prepare(mpi) else { return };
    // A user namespace has only one user.
    const ISOLATED: &str = "unshare --net --uts --mount";
    if !sandbox.has("to be root", &format!("{ISOLATED} true")) {
        return;
    }
    sandbox.write("planted.c", PLANTED_LIBRARY);
    sandbox.write("planted.sh", "echo planted");
    sandbox.write("plant.sh", PLANT_AND_LAUNCH);
    let stdout = sandbox.run(&format!(
        "cc -shared -fPIC planted.c -o planted.so; mkdir out
         {owner_and_mode} UNSHARED=$PWD/out {ISOLATED} bash two_hosts.sh \
         rankscope run -o out -- bash plant.sh {} ./exchange done",
        mpi.launcher
    ));
    assert!(stdout.contains("1 heard 0: done") && !stdout.contains("planted"), "{stdout}");
}

#[test]
fn open_mpis_agent_checks_its_script_on_each_host() {
    assert_nothing_planted_runs(&OPEN_MPI, "OWNER=12345 MODE=755");
    assert_nothing_planted_runs(&OPEN_MPI, "OWNER=0 MODE=777");
}

#[test]
fn a_forwarded_path_leads_to_no_other_users_file() {
    assert_nothing_planted_runs(&MPICH, "OWNER=12345 MODE=755");
}

#[test]
fn no_variable_names_a_library_under_tmp() {
    let sandbox = Sandbox::new();
    let root = sandbox.path("../");
    let inside = format!("HOME=/proc {} rankscope run", as_rank(0));
    for run in ["rankscope run --gpu", "rankscope run -o 'a b'", &inside] {
        let variables = sandbox.run(&format!("{run} -- env"));
        let is_loaded = |line: &&str| line.ends_with(".so");
        let loaded = Vec::from_iter(variables.lines().filter(is_loaded));
        assert!(loaded.len() >= 4, "{variables}");
        assert!(!loaded.iter().any(|line| line.contains(root.to_str().unwrap())), "{loaded:#?}");
    }
}

#[test]
fn the_recorders_folder_cannot_be_made_anew_by_another_user() {
    let sandbox = Sandbox::new();
    let file =
        sandbox.run("mkdir -m 1777 out; rankscope run -o out -- sh -c 'realpath $LD_PRELOAD'");
    assert!(file.starts_with(sandbox.path("../home").to_str().unwrap()), "{file}");
}

#[test]
fn another_users_dead_ring_stays() {
    let Some(sandbox) = prepare(&OPEN_MPI) else { return };
    if !sandbox.has("to be root", "touch mine; chown 12345 mine") {
        return;
    }
    sandbox.run(
        "mkdir rings; export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
         export OMPI_MCA_oob_tcp_if_include=lo
         rankscope run -q -o out --ring-dir rings -- \
             sh -c 'mpirun.openmpi --oversubscribe --mca btl self,vader -n 2 ./exchange die; mv rings/* .'
         chown 12345 $(ls *.ring | head -1); mv *.ring rings; rankscope report out",
    );
    assert_eq!(fs::read_dir(sandbox.path("rings")).unwrap().count(), 1);
}
