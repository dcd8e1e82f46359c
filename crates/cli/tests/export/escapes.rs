//! No text output carries a job's control characters to the terminal.

use rankscope_format::activity::{Mark, RegionBegun, RegionEnded};
use rankscope_rig::generated::{Recording, torchrun};
use rankscope_rig::job::{Job, binary};

const HOSTILE: &str = "a\x1b]0;x\x07\r\x7f\u{9b}\u{202e}z";

#[test]
fn names_cannot_steer_the_terminal_in_any_format() {
    let (recording, mut job) = (Recording::new(), Job::new());
    let mut process = recording.process(HOSTILE, 1, 0, torchrun(0, 1));
    let name = process.name(HOSTILE);
    process.record(RegionBegun { range: 0, name });
    process.kernel(name, 100, 50);
    process.record(Mark { name });
    process.record(RegionEnded { range: 0 });
    process.exit();
    std::os::unix::fs::symlink(recording.path(), job.path("job")).unwrap();
    job.set("XDG_CACHE_HOME", job.path("cache")).set("R", binary()).set("NAME", HOSTILE);

    for command in [
        "$R export job --format csv -o tables && cat tables/*",
        "$R export job --format prometheus -o -",
        "$R export job --format chrome -o -",
        "$R query job 'SELECT * FROM kernels'",
        "$R query job 'SELECT * FROM ranks' --csv",
        r#"$R query job "SELECT 1 AS '$NAME'" --csv"#,
        "$R query job 'SELECT * FROM regions' --json",
        r#"$R query job "SELECT json_extract('{}', name) FROM marks""#,
        "$R report job",
        "$R report job --json",
        "$R status job --json",
        "$R diff job job --json",
        r#"$R report "$NAME""#,
        r#"$R export job --format sqlite -o "$NAME""#,
    ] {
        let outcome = job.execute(&["sh", "-c", command]);
        let said = outcome.stdout + &outcome.stderr;
        let is_raw = |c: char| HOSTILE.contains(c) && !c.is_ascii_graphic();
        assert!(said.contains("]0;x") && !said.contains(is_raw), "{command}: {said:?}");
    }
}
