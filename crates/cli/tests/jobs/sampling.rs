//! `--sample`, on `programs/mpi/sampled.c`.

use std::collections::BTreeMap;

use rankscope_rig::job::{Job, RECORDING, binary};
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::columns;
use rankscope_stacks::sys::Sampler;

/// Rank 1's main thread: the milliseconds for each stack, from `main` on.
fn folded(job: &Job) -> BTreeMap<String, u64> {
    let export = [binary(), "export", RECORDING, "--format", "folded", "--ranks", "1", "-o", "-"];
    let printed = job.execute(&export).expect_success().stdout;
    let lines = printed
        .lines()
        .filter_map(|line| line.strip_prefix("rank 1;main thread;")?.rsplit_once(' '));
    lines.map(|(stack, time)| (stack.into(), time.parse::<u64>().unwrap() / 1000)).collect()
}

fn time_in(stacks: &BTreeMap<String, u64>, calls: &str, ending: &str) -> u64 {
    let is_wanted = |stack: &str| {
        stack.starts_with("_start;") && stack.contains(calls) && stack.ends_with(ending)
    };
    stacks.iter().filter(|(stack, _)| is_wanted(stack)).map(|(_, time)| time).sum()
}

#[test]
fn a_late_ranks_functions_are_named_with_and_without_frame_pointers() {
    let Some(mpi) = Mpi::openmpi() else { return };
    if let Err(error) = Sampler::open(0, 1 << 30) {
        return rankscope_testkit::skip::needs(&format!("perf events ({error})"));
    }
    for flags in [&["-O0"][..], &["-O2", "-fomit-frame-pointer"]] {
        let job = mpi.job();
        let command = mpi.launch(2, &[mpi.compile(&job, "sampled.c", flags)]);
        job.record(&["--sample=250"], &command).expect_success();
        assert_eq!(job.report().blemishes(), [""; 0]);

        let finding = &job.json()["findings"][0];
        let named = columns(&finding["functions"], "name asleep");
        assert!(finding["rank"] == 1 && named.contains(&"read_input true".into()), "{finding}");
        assert!(!named.iter().any(|name| name.starts_with("crunch")), "{finding}");

        // It has slept for 2 s, and computed for 240 ms.
        let stacks = folded(&job);
        let asleep = time_in(&stacks, ";main;advance;read_input;", ";(asleep)");
        let running = time_in(&stacks, ";main;advance;crunch", "");
        assert!((1400..2600).contains(&asleep) && (100..400).contains(&running), "{stacks:#?}");
    }
}

#[test]
fn without_perf_events_it_says_so_and_still_sees_sleep() {
    let Some(mpi) = Mpi::openmpi() else { return };
    let job = mpi.job();
    let (denier, program) = (
        job.compile("cc", "without_syscall.c", &["-DDENIED=SYS_perf_event_open"]),
        mpi.compile(&job, "sampled.c", &[]),
    );
    job.record(&["--sample"], &mpi.launch(2, &[denier, program])).expect_success();
    job.report()
        .assert_warns_of("perf events failed (Operation not permitted (os error 1)); try: ");
    let stacks = folded(&job);
    assert!(time_in(&stacks, ";read_input;", ";(asleep)") > 1000, "{stacks:#?}");
    assert!(stacks["(running, not sampled)"] > 100, "{stacks:#?}");
}
