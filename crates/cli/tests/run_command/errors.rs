//! A mistake gets one line and the next step, before the job starts, and leaves nothing behind.

use crate::sandbox::Sandbox;

#[track_caller]
fn assert_refused(setup: &str, command: &str, code: i32, cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.run(setup);
    let before = sandbox.list("");

    let outcome = sandbox.attempt(command);
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!((outcome.status.code(), lines.len()), (Some(code), 2), "{outcome:#?}");
    assert!(lines[0].starts_with("rankscope: ") && lines[0].contains(cause), "{outcome:#?}");
    assert!(lines[1].starts_with("  try: "), "{outcome:#?}");
    assert_eq!(outcome.stdout, "");
    assert_eq!(sandbox.list(""), before);
}

#[test]
fn wrong_usage() {
    assert_refused("", "rankscope run", 2, "COMMAND");
    assert_refused("", "rankscope walk", 2, "walk");
    assert_refused("", "rankscope run --ouptut x -- echo", 2, "--output");
    assert_refused("", "rankscope run --sample=often -- echo", 2, "samples a second");
    assert_refused("", "rankscope run --duration 0s -- echo", 2, "--duration");
    assert_refused("", "rankscope run --segment-size big -- echo", 2, "big");
    assert_refused("", "rankscope run --segment-size 0 -- echo", 2, "segment size");
    assert_refused("", "rankscope run --only MPI_Send,MPI_Sned -- echo", 2, "'MPI_Sned'");
    assert_refused("", "RANKSCOPE_SKIP='MPI_Sned*' rankscope run -- echo", 2, "'MPI_Sned*'");
    assert_refused("", "RANKSCOPE_QUIET=maybe rankscope run -- echo", 2, "RANKSCOPE_QUIET");
}

#[test]
fn the_link_test_without_a_gpu() {
    assert_refused("", "rankscope link --sizes 1,large", 2, "large");
    assert_refused("", "rankscope link --chunk 100", 2, "multiple of 16");
    let sandbox = Sandbox::new();
    let outcome =
        sandbox.attempt("CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1 rankscope link -o x");
    assert_eq!((outcome.status.code(), outcome.stderr.lines().count()), (Some(1), 1));
    assert!(outcome.stderr.starts_with("rankscope: there is no GPU to test"), "{outcome:#?}");
    assert!(outcome.stdout.is_empty() && !sandbox.list("").iter().any(|name| name == "x"));
}

#[test]
fn a_bad_configuration_file() {
    let command = "rankscope run --config c.toml -- echo";
    assert_refused("", command, 2, "c.toml");
    assert_refused(r"printf '\nskpi = 1' > c.toml", command, 2, "c.toml:2: unknown field `skpi`");
    assert_refused("echo 'quiet = 3' > c.toml", command, 2, "c.toml:1");
    assert_refused("echo '[[' > c.toml", command, 2, "c.toml:1");
}

#[test]
fn a_command_that_cannot_start() {
    assert_refused("", "rankscope run -- no-such-program", 127, "command not found");
    assert_refused("", "rankscope run -- ''", 127, "command not found");
    assert_refused("touch app", "rankscope run -- ./app", 126, "not executable");
    assert_refused("mkdir app", "rankscope run -- ./app", 126, "folder");
    let orphan = "echo '#!/no/such/shell' > app; chmod +x app";
    assert_refused(orphan, "rankscope run -- ./app", 127, "interpreter");
    assert_refused(orphan, "rankscope run -o out -- ./app", 127, "interpreter");
    assert_refused(&format!("{orphan}; mkdir out"), "rankscope run -o out ./app", 127, "./app");
}

#[test]
fn an_unusable_folder() {
    assert_refused("touch out", "rankscope run -o out -- echo", 1, "it is a file");
    assert_refused("", "rankscope run -o /proc/out -- echo", 1, "cannot record into /proc/out");
    assert_refused("", "cd /proc; rankscope run -- echo", 1, "cannot record into rankscope-");
    assert_refused("", "rankscope run --ring-dir absent -- echo", 1, "absent");
}

#[test]
fn nowhere_to_unpack_the_recorder() {
    assert_refused("", "HOME=/proc TMPDIR=/proc rankscope run -o 'a b' -- echo", 1, "unpack");
}

#[test]
fn a_closed_pipe_ends_us_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Sandbox::new().command("rankscope --help").stdout(writer).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
