//! No input may make a command panic, hang or exhaust memory. `binary` is the path of `rankscope`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const CASES: u64 = 20;
const LATEST_INPUTS: usize = 300;
const CAPS: [&str; 4] = ["prlimit", "--as=2000000000", "--cpu=30", "--core=0"];
const COMMANDS: [&str; 6] = [
    "report",
    "status",
    "report --html page",
    "export --format perfetto -o timeline",
    "export --format csv -o tables",
    "export --format otf2 -o archive",
];

/// Damages a file or a folder in seeded ways. `cargo xtask fuzz` takes it as a seed for `format`.
pub fn survives_damage(binary: &str, format: &str, path: &Path) {
    let bundle = crate::pack(path).unwrap();
    if let Some(corpora) = env::var_os("RANKSCOPE_TEST_SEEDS") {
        let corpus = Path::new(&corpora).join(format);
        fs::create_dir_all(&corpus).unwrap();
        return fs::write(corpus.join(format!("seed-{}", bundle.len())), bundle).unwrap();
    }
    for seed in 0..CASES {
        let other = COMMANDS[1 + seed as usize % (COMMANDS.len() - 1)];
        survives(binary, &crate::damage(&bundle, seed), &[COMMANDS[0], other], &seed.to_string());
    }
}

/// The fuzzer calls the libraries alone. This gives its latest inputs to the commands.
pub fn survives_corpus(binary: &str, corpus: &Path) {
    let mut inputs = Vec::from_iter(corpus.read_dir().unwrap().map(|it| it.unwrap().path()));
    inputs.sort_by_cached_key(|input| input.metadata().unwrap().modified().unwrap());
    for input in inputs.iter().rev().take(LATEST_INPUTS) {
        survives(binary, &fs::read(input).unwrap(), &COMMANDS, input.to_str().unwrap());
    }
}

fn survives(binary: &str, bundle: &[u8], commands: &[&str], name: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("input")).unwrap();
    crate::unpack(bundle, &folder.path().join("input")).unwrap();
    for words in commands {
        let mut command = Command::new(CAPS[0]);
        command.args(&CAPS[1..]).arg(binary).args(words.split(' '));
        let output = command
            .arg("input")
            .env("RAYON_NUM_THREADS", "2")
            .current_dir(&folder)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 1 | 3)), "{name}: {words}: {stderr}");
    }
}
