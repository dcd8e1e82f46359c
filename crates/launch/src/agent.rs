//! Reaches Open MPI's ranks on other hosts, to which it does not forward the environment.
//!
//! Open MPI can start each rank through an agent. Ours is a line of bash that reads a generated
//! script, which sets up the environment and execs the rank. A missing agent would stop the
//! launch, so the line starts the rank unrecorded on a host that cannot see the script, or where
//! another user could have put it there.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rankscope_format::layout::RECORDER_NAME;
use tempfile::TempPath;

use crate::environment::{ASAN_OPTION, Environment};
use crate::unrecorded;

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

const WARN_UNRECORDED: &str = r#"[[ $OMPI_COMM_WORLD_LOCAL_RANK = 0 ]] && echo "rankscope: the ranks on $HOSTNAME are not recorded: it cannot see the recorder, or other users can change it there; try -o with a shared folder" >&2"#;

const IS_TRUSTED: &str = include_str!("is_trusted.bash");

pub struct Agent {
    script: TempPath,
}

impl Agent {
    /// Writes the script beside the library. There is no agent on a system without bash.
    pub fn write(environment: &Environment) -> Result<Option<Self>> {
        if !Path::new(BASH).exists() {
            return Ok(None);
        }
        let dir = environment.library.file.parent().expect("the library is in a folder");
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
    /// through a remote shell in double quotes, so most of the code is spelt for `printf`.
    fn command_line(&self) -> OsString {
        let script = quote(self.script.as_os_str());
        let fallback = escape_for_printf(&format!("{WARN_UNRECORDED};{EXEC_RANK}"));
        let code = IS_TRUSTED.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let check = escape_for_printf(&Vec::from_iter(code).join("\n"));
        // With --norc and -p, bash reads neither ~/.bashrc under sshd nor BASH_ENV.
        let parts: [&[u8]; 6] = [
            &format!("{BASH} --norc -pc (.\t<(printf\t'{check}');is_trusted\t").into_bytes(),
            &trust_arguments(&self.script).join(&b'\t'),
            b")&&.\t",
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
    let library = environment.library;
    let (mut lines, mut plugin_variables) = (Vec::new(), Vec::new());
    for (name, value) in environment.recorder_variables() {
        match value {
            Some(value) if value == library.load_path() => plugin_variables.push(OsStr::new(name)),
            Some(value) => lines.push([b"export ", name.as_bytes(), b"=", &quote(&value)].concat()),
            None => lines.push(format!("unset {name}").into_bytes()),
        }
    }
    lines.extend([IS_TRUSTED.into(), include_bytes!("agent.bash").into()]);

    let host = quote(&nix::unistd::gethostname().unwrap_or_default());
    let rankscope = trust_arguments(&env::current_exe().unwrap_or_default()).join(&b' ');
    lines.push([&b"prepare_host"[..], &host, &rankscope].join(&b' '));

    let paths = [&library.file, library.load_path()].map(Path::as_os_str);
    let words = [RECORDER_NAME, ASAN_OPTION].map(OsStr::new);
    let arguments = paths.into_iter().chain(words).chain(plugin_variables).map(quote);
    lines.push([b"prepare_rank ", &Vec::from_iter(arguments).join(&b' ')[..]].concat());
    lines.push(format!("{EXEC_IF_FOUND}\n{EXEC_RANK}\n").into_bytes());
    lines.join(&b'\n')
}

/// Those of `is_trusted`. Other hosts trust root, and whoever can change the file on this one.
fn trust_arguments(file: &Path) -> [Vec<u8>; 3] {
    let (mut users, mut groups) = (BTreeSet::from([0]), BTreeSet::new());
    for metadata in file.ancestors().filter_map(|path| path.metadata().ok()) {
        users.insert(metadata.uid());
        if metadata.mode() & (libc::S_IWGRP | libc::S_ISVTX) == libc::S_IWGRP {
            groups.insert(metadata.gid());
        }
    }
    let list = |ids: BTreeSet<u32>| Vec::from_iter(ids.iter().map(u32::to_string)).join(",");
    [file.as_os_str(), list(users).as_ref(), list(groups).as_ref()].map(quote)
}

fn quote(text: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = text.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

fn escape_for_printf(code: &str) -> String {
    let escape = |c| match c {
        ' ' | '\n' | '=' | '$' | '"' | '%' | '\'' | '`' | '\\' | '!' => {
            format!("\\{:03o}", c as u8)
        }
        _ => String::from(c),
    };
    code.chars().map(escape).collect()
}
