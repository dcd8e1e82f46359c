//! What the report says beyond counts and bytes.

use rankscope_rig::job::Job;
use rankscope_rig::ledger::assert_none;
use rankscope_rig::mpi::Mpi;

#[test]
fn a_run_without_traced_calls_says_so() {
    let job = Job::new();
    let outcome = job.record(&[], &["sh", "-c", "ls | cat > /dev/null"]).expect_success();
    job.assert_files_of(0);

    let report = job.report();
    assert!(report.ranks.is_empty() && report.calls.is_empty());
    assert!(report.sites.is_empty() && report.traffic.is_empty());
    report.assert_warns_of("static");
    assert!(outcome.stderr.contains("static"), "no likely cause in: {}", outcome.stderr);
}

on_mpis! { [openmpi, mpich]:
    fn the_example_solver(mpi) {
        const STEPS: u64 = 30;
        const ROW_BYTES: u64 = 1024 * 8;
        let job = mpi.job();
        // Optimised, as people run it: the compiler inlines the functions that call MPI.
        let solver = mpi.compile(&job, "../../../../../examples/solver/solver.c", &["-O2", "-lm"]);
        let command = mpi.launch(2, &[solver, STEPS.to_string().into()]);
        let recorded = job.record(&[], &command).expect_success();
        assert_eq!(recorded.stdout, job.execute(&command).expect_success().stdout);

        let report = job.report();
        assert_none(&report.blemishes());
        for pair in [(0, 1), (1, 0)] {
            let traffic = report.ledger().traffic[&pair];
            assert_eq!((traffic.messages, traffic.bytes), (STEPS, STEPS * ROW_BYTES));
        }
        let wait = report.sites.iter().find(|site| site.name == "MPI_Waitall").unwrap();
        assert!(wait.place.starts_with("exchange_halos (solver.c:"), "{}", wait.place);

        // Which call that is depends on the machine.
        let json = job.json();
        let sites = json["site_summaries"].as_array().unwrap().iter();
        let in_run = sites.filter(|it| it["name"] != "MPI_Init" && it["name"] != "MPI_Finalize");
        let costliest = in_run.max_by_key(|it| it["time_ns"].as_u64().unwrap()).unwrap();
        let [name, place] = ["name", "where"].map(|key| costliest[key].as_str().unwrap());
        let line = format!("\nCostliest call: {name} in {place}, ");
        assert!(recorded.stderr.contains(&line), "no {line} in: {}", recorded.stderr);
        let text = job.report_text(&["--full"]);
        assert!(text.contains(&wait.place), "{text}");
    }

    fn times_add_up(mpi) {
        let report = mpi.record("polls.c", &[], 2).report();
        for call in &report.calls {
            let sites = report.sites.iter().filter(|s| (s.rank, &s.name) == (call.rank, &call.name));
            assert_eq!(sites.map(|site| site.time_ns).sum::<u64>(), call.time_ns, "{}", call.name);
            assert!(call.time_ns >= call.count, "{} took under a nanosecond a call", call.name);
        }
        for rank in &report.ranks {
            let calls = report.calls.iter().filter(|call| call.rank == rank.rank);
            assert!(calls.map(|call| call.time_ns).sum::<u64>() <= rank.wall_ns, "{rank:?}");
        }
    }
}
