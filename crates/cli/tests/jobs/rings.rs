//! Rings outside the recording take little from the job, and do not stay behind.

use rankscope_rig::job::{Job, binary};

use crate::nccl::{NCCL, build_stand_in};

/// Like a network file system, a ramfs is no place for rings. `start NAME RANKS THREADS OPTION...`
/// returns once all have made their calls. `kill_all` then ends `run` and all that it has started at
/// the same moment, as a scheduler does.
const PRELUDE: &str = r#"
    mkdir shared && mount -t ramfs none shared
    start() {
        rm -f ready.*
        WORLD_SIZE=$2 unshare --pid --fork --kill-child --mount-proc "$BINARY" run -o shared/$1 "${@:4}" -- \
            bash -c "for ((rank = 0; rank < $2; rank++)); do RANK=\$rank ./idle_threads $3 & done; wait" &
        until [[ $(echo ready.* | wc -w) = $2 && -e ready.0 ]]; do sleep 0.02; done
    }
    kill_all() { kill -KILL $(cat /proc/$!/task/$!/children); wait $! || true; }
    rings_in() { find "$@" -name '*.ring' | wc -l; }
    kib_used() { df --output=used "$1" | tail -1; }
"#;

/// Runs a script that has a /dev/shm of its own, and returns the numbers that it prints.
fn with_shared_memory(size: &str, script: &str) -> (Job, Vec<u64>) {
    let mut job = Job::new();
    build_stand_in(&job, NCCL);
    job.compile("cc", "nccl/idle_threads.c", &[NCCL, "-Wl,-rpath,$ORIGIN"]);
    job.set("BINARY", binary());
    let script = format!("mount -t tmpfs -o size={size} none /dev/shm\n{PRELUDE}\n{script}");
    let outcome = job.execute(&["unshare", "--map-root-user", "--mount", "bash", "-ec", &script]);
    let stdout = outcome.expect_success().stdout;
    (job, stdout.split_whitespace().map(|word| word.parse().unwrap()).collect())
}

#[track_caller]
fn assert_nothing_is_lost(job: &Job, ranks: u32, threads: u64) {
    let report = job.report();
    assert!(
        !report.warnings.iter().any(|it| it.contains("ring") || it.contains("buffer")),
        "{:#?}",
        report.warnings
    );
    for rank in 0..ranks {
        assert_eq!(report.ledger().calls[&(rank, "ncclGetVersion".into())].count, threads + 1);
    }
}

#[test]
fn a_small_dev_shm_is_left_to_the_job() {
    let (job, used) = with_shared_memory(
        "64m",
        "start recording 3 2; kib_used /dev/shm; kill_all
         $BINARY report shared/recording > /dev/null; rings_in shared; cp -r shared/recording .",
    );
    assert_eq!(used, [0, 3]);
    assert_nothing_is_lost(&job, 3, 2);
}

#[test]
fn rings_that_must_go_there_take_a_twentieth_however_many_race() {
    let (job, used) = with_shared_memory(
        "64m",
        "start crowd 24 8 --ring-dir /dev/shm; kib_used /dev/shm; kill_all
         start recording 4 2 --ring-dir /dev/shm; kill_all
         $BINARY report shared/recording > /dev/null; cp -r shared/recording .",
    );
    let headers = 24 * 4;
    assert!((1024..=64 * 1024 / 20 + headers).contains(&used[0]), "{used:?} KiB");
    assert_nothing_is_lost(&job, 4, 2);
}

#[test]
fn the_next_command_moves_dead_rings_into_their_recording() {
    for next in ["run -q -o shared/next true", "report other", "status shared/recording"] {
        let (job, rings) = with_shared_memory(
            "2g",
            &format!(
                "$BINARY run -q -o other true; start recording 2 0; kill_all; rings_in /dev/shm
                 $BINARY {next} > /dev/null || true
                 rings_in /dev/shm; rings_in shared/recording; cp -r shared/recording ."
            ),
        );
        assert_eq!(rings, [2, 0, 2], "{next}");
        assert_nothing_is_lost(&job, 2, 0);
    }
}

#[test]
fn a_ring_waits_for_a_week_if_its_recording_is_not_found() {
    let (_, rings) = with_shared_memory(
        "2g",
        "next() { $BINARY run -q -o next true; rings_in /dev/shm; }
         start live 1 0; next; kill_all; next

         start renamed 1 0; kill_all; mv shared/renamed shared/old; next; rings_in shared/old

         start hidden 1 0; kill_all; mount -t ramfs none shared; next
         umount shared; next; rings_in shared/hidden

         start copied 1 0; kill_all; cp -r shared/copied .; $BINARY report copied > /dev/null
         rings_in copied shared/copied

         start deleted 1 0; kill_all; rm -r shared/deleted; next
         touch -d '8 days ago' /dev/shm/*; next

         start unmounted 1 0; kill_all; umount shared; next; touch -d '8 days ago' /dev/shm/*; next",
    );
    let expected: [&[u64]; 6] = [&[1, 0], &[0, 1], &[1, 0, 1], &[2], &[1, 0], &[1, 0]];
    assert_eq!(rings, expected.concat());
}

#[test]
fn a_moved_recording_still_gets_its_rings_which_wait_in_little_room() {
    for place in ["shared/archive", "other_disk"] {
        let (job, numbers) = with_shared_memory(
            "2g",
            &format!(
                "start recording 2 3; kill_all; kib_used /dev/shm
                 mkdir {place}; mv shared/recording {place}
                 for _ in 1 2; do $BINARY run -q -o next true; done; kib_used /dev/shm
                 $BINARY report {place}/recording > /dev/null; rings_in {place}
                 cp -r {place}/recording ."
            ),
        );
        let [before, after, rings] = numbers[..] else { panic!("{numbers:?}") };
        assert!(after < before / 20 && rings == 2, "{place}: {numbers:?}");
        assert_nothing_is_lost(&job, 2, 3);
    }
}

#[test]
fn files_that_only_look_like_rings_are_left_alone() {
    let (_, files) = with_shared_memory(
        "2g",
        "start recording 1 0; kill_all; mv /dev/shm/*.ring .; ln -s $PWD/*.ring /dev/shm
         mkfifo /dev/shm/pipe.ring; echo text > /dev/shm/text.ring
         $BINARY run -q -o next true; rings_in /dev/shm; rings_in shared",
    );
    assert_eq!(files, [3, 0]);
}
