//! Persistent collectives that ranks start in different orders. See `programs/mpi/start_order.c`.

use rankscope_rig::job::{RECORDING, binary};
use rankscope_rig::mpi::Mpi;
use serde_json::Value;

const DELAYS_NS: u64 = 5 * 200_000_000;

on_mpis! { [mpi_4]:
    fn starts_are_matched_by_their_requests(mpi) {
        if !mpi.has("MPI_Allreduce_init") {
            return;
        }
        let job = mpi.record("start_order.c", &["-rdynamic", "-ldl"], 4);
        let report = job.json();
        for rank in [0, 1, 3] {
            let waited = report["waits"][rank]["collective_ns"].as_u64().unwrap();
            assert!(waited > DELAYS_NS * 3 / 4, "{:#}", report["waits"]);
        }
        assert_eq!(report["findings"][0]["rank"], 2);

        let status = job.execute(&[binary(), "status", RECORDING, "--json"]).stdout;
        let status: Value = serde_json::from_str(&status).unwrap();
        assert_eq!(status["verdict"], "finished");
        assert!(!status["text"].as_str().unwrap().contains("collective #"), "{status:#}");

        let odd = "select count(*) from (select 1 from collectives group by communicator, sequence \
                   having count(*) != 4 or count(distinct name) != 1)";
        let odd = job.execute(&[binary(), "query", RECORDING, odd]).expect_success().stdout;
        assert_eq!(odd.split_whitespace().last(), Some("0"));
    }
}
