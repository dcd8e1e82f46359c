//! A real MPI job whose ranks have different clocks, made of time namespaces.

use serde_json::Value;

use crate::sandbox::Sandbox;

const ISOLATED: &str = "unshare --map-root-user --net";
/// Rank n's monotonic clock is 1000 n seconds ahead, and its real-time clock 3 n.
const ON_ITS_OWN_CLOCK: &str = r#"rank=$OMPI_COMM_WORLD_RANK
export AHEAD=$((3 * rank)) LD_PRELOAD=$PWD/ahead.so:$LD_PRELOAD
exec unshare --time --fork --monotonic $((1000 * rank)) "$@"
"#;
const AHEAD: &str = r#"#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += atoi(getenv("AHEAD"));
    return result;
}
"#;

#[test]
fn seconds_between_real_time_clocks_are_found() {
    let sandbox = Sandbox::new();
    let probe = format!("{ISOLATED} unshare --time --fork --monotonic 1 ip link set lo up");
    if !sandbox.has("time namespaces", &probe) || !sandbox.has("Open MPI", "type mpicc.openmpi") {
        return;
    }
    sandbox.write("exchange.c", include_str!("exchange.c"));
    sandbox.write("ahead.c", AHEAD);
    sandbox.write("on_its_own_clock.sh", ON_ITS_OWN_CLOCK);
    sandbox.run("mpicc.openmpi exchange.c -o exchange && cc -shared -fPIC ahead.c -o ahead.so");
    sandbox.run(&format!(
        "{ISOLATED} sh -c 'ip link set lo up; timeout 120 rankscope run -o out -- \
         mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader -n 2 \
         sh on_its_own_clock.sh ./exchange once'"
    ));

    let report: Value = serde_json::from_str(&sandbox.run("rankscope report --json out")).unwrap();
    let clock = &report["clocks"][1];
    let (offset, error) =
        (clock["offset_ns"].as_i64().unwrap(), clock["error_ns"].as_u64().unwrap());
    // A rank may be put aside between reading one clock and the other.
    assert!(offset.abs_diff(-3_000_000_000) < error + 100_000_000, "{clock}");
    assert!(error < 1_000_000_000, "{clock}");
}
