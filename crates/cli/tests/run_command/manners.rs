//! What a command-line tool owes its shell.

use crate::sandbox::Sandbox;

const COMMANDS: [&str; 13] = [
    "run",
    "report",
    "status",
    "diff",
    "scaling",
    "whatif",
    "query",
    "export",
    "import",
    "link",
    "doctor",
    "completions",
    "man",
];

#[test]
fn every_command_has_examples_and_a_place_in_the_manual() {
    let sandbox = Sandbox::new();
    let page = sandbox.run("rankscope man");
    for command in COMMANDS {
        assert!(
            sandbox.run(&format!("rankscope {command} --help")).contains("\nExample"),
            "{command}"
        );
        assert!(page.contains(&format!(".SH {}\n", command.to_uppercase())), "{command}");
    }
    assert!(page.contains(r"\-\-fail\-over") && !page.contains("VET"));
}

#[test]
fn bash_completes_commands_and_formats() {
    let sandbox = Sandbox::new();
    let complete = |words: &str, before: &str, last: &str| {
        sandbox.run(&format!(
            "source <(rankscope completions bash); COMP_WORDS=({words} '{last}'); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _rankscope rankscope '{last}' {before}; echo ${{COMPREPLY[*]}}"
        ))
    };
    assert_eq!(complete("rankscope", "rankscope", "d"), "diff doctor");
    assert_eq!(complete("rankscope", "rankscope", "ve"), "");
    assert_eq!(
        complete("rankscope export --format", "--format", "p"),
        "perfetto parquet prometheus"
    );
}

#[test]
fn no_color_is_obeyed() {
    let sandbox = Sandbox::new();
    assert!(sandbox.run("CLICOLOR_FORCE=1 rankscope --help").contains('\x1b'));
    assert!(!sandbox.run("NO_COLOR=1 CLICOLOR_FORCE=1 rankscope --help").contains('\x1b'));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let sandbox = Sandbox::new();
    let program = rankscope_simulator::patterns::all_reduce(4, 1000, 8);
    rankscope_simulator::Job::new(program, 10).record(&sandbox.path("job")).unwrap();
    for command in [
        "report",
        "report --html -",
        "status",
        "diff job job",
        "query 'SELECT * FROM calls'",
        "export --format prometheus -o -",
        "man",
        "completions zsh",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome =
            sandbox.command(&format!("exec rankscope {command}")).stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&outcome.stderr), "", "{command}");
    }
}
