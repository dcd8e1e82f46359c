//! Reaches Open MPI's ranks on other hosts, to which it does not forward the environment.
//!
//! Open MPI can start each rank through an agent. Ours is a line of bash that reads a generated
//! script, which sets up the environment and execs the rank. A missing agent would stop the
//! launch, so on a host that cannot see the script the line starts the rank unrecorded.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rankscope_format::layout::RECORDER_NAME;
use tempfile::TempPath;

use super::environment::{ASAN_OPTION, Environment};
use super::unrecorded;

/// Open MPI 4's and Open MPI 5's.
const AGENT_VARIABLES: [&str; 2] = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];

/// Not `sh`: dash drops exported bash functions, such as `module`, from the environment.
const BASH: &str = "/bin/bash";

/// The line's `$0` and last word. What follows it in the variable is the user's own agent.
const NAME: &str = "rankscope-agent";

/// Open MPI looks for a program in `mpirun --path`, in PATH, and then in the current folder.
const EXEC_RANK: &str = r#"exec -a "$1" "$(PATH=${OMPI_exec_path:+$OMPI_exec_path:}$PATH:. type -P -- "$1" || printf %s "$1")" "${@:2}""#;

/// The usual case, which needs no subshell.
const EXEC_IF_FOUND: &str =
    r#"[[ -z $OMPI_exec_path ]] && type -P -- "$1" >/dev/null && exec -- "$@""#;

const WARN_UNRECORDED: &str = r#"[[ $OMPI_COMM_WORLD_LOCAL_RANK = 0 ]] && echo "rankscope: the ranks on $HOSTNAME are not recorded: it cannot see the recorder; try -o with a shared folder" >&2"#;

pub struct Agent {
    script: TempPath,
}

impl Agent {
    /// Writes the script beside the library. There is no agent on a system without bash.
    pub fn write(environment: &Environment) -> Result<Option<Self>> {
        if !Path::new(BASH).exists() {
            return Ok(None);
        }
        let dir = environment.library.parent().expect("the library is in a folder");
        let write = || -> io::Result<TempPath> {
            let mut file = tempfile::Builder::new().prefix("agent-").tempfile_in(dir)?;
            file.write_all(&script(environment))?;
            Ok(file.into_temp_path())
        };
        let script = write().map_err(|error| {
            let what = format!("cannot write to {}: {error}", dir.display());
            unrecorded::failure([&error], what, "set XDG_CACHE_HOME to a folder of your own")
        })?;
        Ok(Some(Self { script }))
    }

    pub fn apply(&self, command: &mut Command) {
        for name in AGENT_VARIABLES {
            let mut value = self.command_line();
            value.push(users_agent(&env::var_os(name).unwrap_or_default()));
            command.env(name, value);
        }
    }

    /// Open MPI splits this at spaces, so the code's words are separated by tabs. It also sends it
    /// through a remote shell in double quotes, so the fallback's `$` and `"` are spelt in octal.
    fn command_line(&self) -> OsString {
        let script = quote(self.script.as_os_str());
        let fallback = escape_for_printf(&format!("{WARN_UNRECORDED};{EXEC_RANK}"));
        // With --norc and -p, bash reads neither ~/.bashrc under sshd nor BASH_ENV.
        let parts: [&[u8]; 6] = [
            &format!("{BASH} --norc -pc test\t-O\t").into_bytes(),
            &script,
            b"&&.\t",
            &script,
            &format!(";.\t<(printf\t'{fallback}') ").into_bytes(),
            NAME.as_bytes(),
        ];
        OsString::from_vec(parts.concat())
    }
}

/// The inherited agent with a space before it, less the part that an outer `run` added.
fn users_agent(inherited: &OsStr) -> OsString {
    let words: Vec<_> = inherited.as_bytes().split(|&byte| byte == b' ').collect();
    let first = words.iter().position(|&word| word == NAME.as_bytes()).map_or(0, |ours| ours + 1);
    let theirs = words[first..].iter().filter(|word| !word.is_empty());
    OsString::from_vec(theirs.flat_map(|word| [b" ", *word].concat()).collect())
}

fn script(environment: &Environment) -> Vec<u8> {
    let mut lines = Vec::new();
    for (name, value) in environment.recorder_variables() {
        lines.push(match value {
            Some(value) => [b"export ", name.as_bytes(), b"=", &quote(&value)].concat(),
            None => format!("unset {name}").into_bytes(),
        });
    }
    let rankscope = env::current_exe().unwrap_or_default();
    let host = nix::unistd::gethostname().unwrap_or_default();
    let arguments = [
        environment.library,
        &rankscope,
        RECORDER_NAME.as_ref(),
        ASAN_OPTION.as_ref(),
        host.as_ref(),
    ];
    let arguments = arguments.map(|argument| quote(argument.as_os_str())).join(&b' ');
    lines.push(include_bytes!("agent.bash").into());
    lines.push([b"prepare_rank ", &arguments[..]].concat());
    lines.push(format!("{EXEC_IF_FOUND}\n{EXEC_RANK}\n").into_bytes());
    lines.join(&b'\n')
}

fn quote(text: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = text.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

fn escape_for_printf(code: &str) -> String {
    let escape = |c| match c {
        ' ' | '=' | '$' | '"' | '%' | '\'' | '`' | '\\' | '!' => format!("\\{:03o}", c as u8),
        _ => String::from(c),
    };
    code.chars().map(escape).collect()
}
