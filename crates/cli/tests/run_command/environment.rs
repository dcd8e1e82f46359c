//! What the job finds when it starts: the recorder, and otherwise what it would have found.

use std::path::PathBuf;

use crate::sandbox::{Sandbox, as_rank};

/// Prints the folder of the recorder that is really mapped into the job.
const SHOW_RECORDER: &str =
    r#"sh -c 'grep -o "/.*/librankscope_recorder" /proc/self/maps | sort -u | xargs dirname'"#;

fn recorder_folder(sandbox: &Sandbox, run: &str) -> PathBuf {
    sandbox.run(&format!("{run} -- {SHOW_RECORDER}")).into()
}

#[test]
fn the_recorder_lies_in_the_recording_for_as_long_as_the_job_runs() {
    let sandbox = Sandbox::new();
    let folder = recorder_folder(&sandbox, "rankscope run -o out");
    assert_eq!(folder.parent().unwrap(), sandbox.path("out"));
    assert!(!folder.exists());
}

#[test]
fn the_recorder_falls_back_to_the_cache_and_then_the_temporary_folder() {
    let sandbox = Sandbox::new();
    let cache = sandbox.path("../home/.cache/rankscope");
    assert_eq!(recorder_folder(&sandbox, "rankscope run -o 'a b'"), cache);
    assert_eq!(recorder_folder(&sandbox, "rankscope run -o a:b"), cache);
    assert_eq!(recorder_folder(&sandbox, &format!("{} rankscope run", as_rank(1))), cache);
    assert_eq!(sandbox.list("../home/.cache/rankscope").len(), 1, "only the library stays");

    let homeless = recorder_folder(&sandbox, "HOME=/proc rankscope run -o 'a b'");
    assert_eq!(homeless.parent().unwrap(), sandbox.path("../tmp"));
}

#[test]
fn the_recorder_avoids_folders_that_others_can_change() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir -m 777 open ../home/.cache");
    let folder = recorder_folder(&sandbox, "rankscope run -o open/out");
    assert_eq!(folder.parent().unwrap(), sandbox.path("../tmp"));
}

#[test]
fn a_read_only_home_will_do() {
    let sandbox = Sandbox::new();
    if sandbox.has("namespaces", "unshare -rm true") {
        let mounted = r#"unshare -rm sh -c 'mount -t tmpfs -o ro,mode=700 x ~ && exec "$@"' -"#;
        let folder = recorder_folder(&sandbox, &format!("{} {mounted} rankscope run", as_rank(0)));
        assert_eq!(folder, sandbox.path("../tmp/rankscope-0"));
    }
}

#[test]
fn the_recorder_avoids_a_noexec_mount() {
    let sandbox = Sandbox::new();
    if sandbox.has("namespaces", "unshare -rm true") {
        let mounted = r#"unshare -rm sh -c 'mount -t tmpfs -o noexec x out && exec "$@"' -"#;
        let folder =
            recorder_folder(&sandbox, &format!("mkdir out; {mounted} rankscope run -o out"));
        assert_eq!(folder, sandbox.path("../home/.cache/rankscope"));
    }
}

#[test]
fn a_damaged_recorder_in_the_cache_is_replaced() {
    let sandbox = Sandbox::new();
    sandbox.run("rankscope run -o 'a b' true; truncate -s 10 ~/.cache/rankscope/*.so");
    let folder = recorder_folder(&sandbox, "rankscope run -o 'a b'");
    assert_eq!(folder, sandbox.path("../home/.cache/rankscope"));
}

#[test]
fn the_jobs_preloads_follow_ours_once_each_even_when_runs_nest() {
    let sandbox = Sandbox::new();
    let preload = sandbox.run(
        "LD_PRELOAD='libm.so.6 libdl.so.2:libm.so.6' \
         rankscope run -o outer -- rankscope run -o inner -- \
         sh -c 'echo $(realpath ${LD_PRELOAD%%:*}):${LD_PRELOAD#*:}'",
    );
    let (ours, theirs) = preload.split_once(':').unwrap();
    assert!(PathBuf::from(ours).starts_with(sandbox.path("inner")), "{preload}");
    assert_eq!(theirs, "libm.so.6:libdl.so.2");
}

#[test]
fn only_a_run_outside_the_launcher_has_an_id() {
    let sandbox = Sandbox::new();
    let show = "sh -c 'echo ${RANKSCOPE_RUN-none}'";
    let ids = sandbox.run(&format!(
        "export RANKSCOPE_RUN=old; rankscope run {show}; rankscope run {show}; {} rankscope run {show}",
        as_rank(0)
    ));
    let [first, second, inside] = ids.lines().collect::<Vec<_>>()[..] else { panic!("{ids}") };
    assert!(first != second && !["old", "none"].contains(&first), "{ids}");
    assert_eq!(inside, "none");
}

#[test]
fn a_program_built_with_address_sanitizer_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("app.c", "#include <stdio.h>\nint main(void) { return puts(\"started\") < 0; }");
    let options = "export ASAN_OPTIONS=detect_leaks=0";
    if sandbox
        .has("AddressSanitizer", &format!("{options}; cc -fsanitize=address app.c && ./a.out"))
    {
        assert_eq!(sandbox.run(&format!("{options}; rankscope run -- ./a.out")), "started");
    }
}

#[test]
fn descriptors_pass_through_and_none_is_added() {
    let sandbox = Sandbox::new();
    let seen = sandbox.run("echo in | rankscope run -- sh -c 'cat; cat <&7' 7<<< seven");
    assert_eq!(seen, "in\nseven");
    assert_eq!(sandbox.run("rankscope run ls /proc/self/fd"), sandbox.run("ls /proc/self/fd"));
}

#[test]
fn inside_a_launcher_the_program_may_be_in_the_current_folder() {
    let sandbox = Sandbox::new();
    sandbox.run("echo 'echo found' > app; chmod +x app");
    assert_eq!(sandbox.run(&format!("{} rankscope run -- app", as_rank(0))), "found");
    assert!(sandbox.attempt("rankscope run -- app").stderr.contains("try: ./app"));
}

/// Starts its arguments as Open MPI does on another host: through the agent, split at spaces, and
/// with only the variables in REMOTE.
const REMOTE_LAUNCH: &str = r#"
    IFS=' ' read -ra agent <<< "$OMPI_MCA_orte_fork_agent"
    eval "remote=($REMOTE)"
    exec env -i PATH="$PATH" "${remote[@]}" "${agent[@]}" "$@""#;

#[test]
fn the_agent_adds_the_recorder_and_changes_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.write("launch", REMOTE_LAUNCH);
    sandbox.write("startup", "echo BASH_ENV was read");
    let theirs = ["BASH_ENV=./startup", "BASH_FUNC_f%%=() { :; }", "a.b=c", "SSH_CLIENT=x"];
    let seen = sandbox.run(&format!(
        r#"echo 'echo .bashrc was read' > ~/.bashrc
           REMOTE="HOME=$HOME LD_PRELOAD=libm.so.6 '{}'" \
           rankscope run -o "it's here" --skip MPI_Test -- bash launch env"#,
        theirs.join("' '")
    ));
    let lines: Vec<_> = seen.lines().collect();
    let output = format!("RANKSCOPE_OUTPUT={}", sandbox.path("it's here").display());
    for expected in theirs.into_iter().chain([&*output, "RANKSCOPE_SKIP=MPI_Test"]) {
        assert!(lines.contains(&expected), "{expected} is not in\n{seen}");
    }
    let preload = lines.iter().find(|line| line.starts_with("LD_PRELOAD=")).unwrap();
    assert!(preload.contains("librankscope_recorder") && preload.ends_with(".so:libm.so.6"));
    assert!(!seen.contains("was read"), "{seen}");
}

#[test]
fn the_users_agent_runs_once_after_ours_even_when_runs_nest() {
    let sandbox = Sandbox::new();
    sandbox.write("launch", REMOTE_LAUNCH);
    sandbox.write("agent", r#"echo "$1 saw ${RANKSCOPE_OUTPUT##*/}"; shift; exec "$@""#);
    let seen = sandbox.run(
        "OMPI_MCA_orte_fork_agent='sh agent theirs' \
         rankscope run -o outer -- rankscope run -o inner -- bash launch echo 'a  b'",
    );
    assert_eq!(seen, "theirs saw inner\na  b");
}
