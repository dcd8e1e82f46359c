//! Flags, variables, the configuration file, and the recording's folder.

use std::os::unix::fs::MetadataExt;

use rankscope_format::layout;

use crate::sandbox::{Sandbox, as_rank};

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("run.toml", "only = 'MPI_Send'\nskip = 'MPI_Send'\nsegment-size = '2 MiB'");
    let seen = sandbox.run(
        "RANKSCOPE_ONLY=MPI_Recv RANKSCOPE_SKIP=MPI_Recv \
         rankscope run --config run.toml --only 'MPI_W*' -- \
         printenv RANKSCOPE_ONLY RANKSCOPE_SKIP RANKSCOPE_SEGMENT_SIZE",
    );
    assert_eq!(seen, "MPI_W*\nMPI_Recv\n2097152");
}

#[test]
fn the_file_takes_every_option_and_paths_become_absolute() {
    let sandbox = Sandbox::new();
    sandbox
        .write("run.toml", "output = 'out'\nring-dir = 'rings'\nquiet = true\nsegment-size = 99");
    let outcome = sandbox.attempt(
        "mkdir rings; RANKSCOPE_CONFIG=run.toml rankscope run -- \
         printenv RANKSCOPE_OUTPUT RANKSCOPE_RING_DIR RANKSCOPE_SEGMENT_SIZE",
    );
    let (output, rings) = (sandbox.path("out"), sandbox.path("rings"));
    assert_eq!(outcome.stdout, format!("{}\n{}\n99\n", output.display(), rings.display()));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn an_empty_flag_clears_a_variable_and_an_empty_variable_is_unset() {
    let seen = Sandbox::new().run(
        "RANKSCOPE_ONLY=MPI_Send RANKSCOPE_OUTPUT= RANKSCOPE_SEGMENT_SIZE= rankscope run --only '' \
         -- sh -c 'echo ${RANKSCOPE_ONLY-unset} ${RANKSCOPE_SEGMENT_SIZE-unset}'",
    );
    assert_eq!(seen, "unset unset");
}

#[test]
fn the_summary_goes_to_stderr_from_one_process_unless_quiet() {
    let sandbox = Sandbox::new();
    sandbox.write("quiet.toml", "quiet = true");
    let summarises = |script: &str| {
        let outcome = sandbox.attempt(script);
        assert!(outcome.status.success() && outcome.stdout.is_empty(), "{outcome:#?}");
        !outcome.stderr.is_empty()
    };
    assert!(summarises("rankscope run -- true"));
    assert!(!summarises("rankscope run --quiet -- true"));
    assert!(!summarises("RANKSCOPE_QUIET=1 rankscope run -- true"));
    assert!(summarises("RANKSCOPE_QUIET=0 rankscope run --config quiet.toml -- true"));
    assert!(summarises(&format!("{} rankscope run -- true", as_rank(0))));
    assert!(!summarises(&format!("{} rankscope run -- true", as_rank(1))));
}

#[test]
fn the_jobs_arguments_are_its_own() {
    let seen = Sandbox::new().run("rankscope run printf '[%s]' -o 'a b' '' -- --help");
    assert_eq!(seen, "[-o][a b][][--][--help]");
}

#[test]
fn each_run_gets_a_private_dated_folder_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.run("for i in 1 2 3 4; do rankscope run -- true & done; wait");
    let folders = sandbox.list("");
    assert_eq!(folders.len(), 4, "{folders:?}");
    for name in folders {
        assert!(name.replace(char::is_numeric, "0").starts_with("rankscope-00000000-000000"));
        assert!(layout::is_recording(&sandbox.path(&name)));
        assert_eq!(sandbox.path(&name).metadata().unwrap().mode() & 0o777, 0o700);
    }
}

#[test]
fn racing_ranks_agree_on_a_folder_and_a_library() {
    let sandbox = Sandbox::new();
    let ranks = (0..16).map(|rank| format!("{} rankscope run -q -- true &", as_rank(rank)));
    let outcome = sandbox.attempt(&format!("{} wait", ranks.collect::<String>()));
    assert_eq!(outcome.stderr, "");
    assert_eq!(sandbox.list("").len(), 1);
    assert_eq!(sandbox.list("../home/.cache/rankscope").len(), 1);
}

#[test]
fn an_existing_recording_keeps_its_content() {
    let kept = Sandbox::new().run(
        "rankscope run -o out -- sh -c 'echo first > out/note'
         rankscope run -o out -- true
         cat out/note",
    );
    assert_eq!(kept, "first");
}

#[test]
fn sizes_and_durations_read_the_same_everywhere() {
    let sandbox = Sandbox::new();
    sandbox.write("all.toml", "keep-last = 'all'\nstuck-after = '90s'\nkill-stuck = true");
    sandbox.write("bytes.toml", "keep-last = 70000");
    let seen = sandbox.run(
        "rankscope run -q --keep-last 1M printenv RANKSCOPE_KEEP_LAST
         rankscope run -q --config bytes.toml printenv RANKSCOPE_KEEP_LAST
         RANKSCOPE_KEEP_LAST=1MiB rankscope run -q printenv RANKSCOPE_KEEP_LAST
         rankscope run -q --config all.toml \
         rankscope run -q printenv RANKSCOPE_KEEP_LAST RANKSCOPE_STUCK_AFTER RANKSCOPE_KILL_STUCK",
    );
    assert_eq!(seen, "1000000\n70000\n1048576\nall\n1m 30s\n1");

    for (wrong, advice) in
        [("--keep-last 0", "`all`"), ("--stuck-after 5", "5m"), ("--kill-stuck", "--stuck-after")]
    {
        let outcome = sandbox.attempt(&format!("rankscope run {wrong} -- true"));
        assert!(outcome.status.code() == Some(2) && outcome.stderr.contains(advice), "{outcome:?}");
    }
}
