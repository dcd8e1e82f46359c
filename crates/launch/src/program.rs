//! Finds the job's program, so that a mistyped command is refused before anything is created.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{AccessFlags, eaccess};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Where `execvp` looks when PATH is unset.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The job's program is missing, or cannot be executed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CannotStart {
    /// What a shell would exit with.
    pub code: u8,
    message: String,
}

pub struct Program<'a> {
    path: PathBuf,
    name: &'a OsStr,
    arguments: &'a [OsString],
}

impl<'a> Program<'a> {
    /// Looks where a shell would. Launchers also look in the current folder, so inside one we do.
    pub fn find(command: &'a [OsString], inside_launcher: bool) -> Result<Self, CannotStart> {
        let (name, arguments) = command.split_first().expect("the command is not empty");
        let candidates = candidates(name, inside_launcher);
        match candidates.iter().find(|path| is_executable(path)) {
            Some(path) => Ok(Self { path: path.clone(), name, arguments }),
            None => Err(explain_absence(name, &candidates)),
        }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(self.name).args(self.arguments);
        command
    }

    pub fn cannot_start(&self, error: &io::Error) -> CannotStart {
        let path = self.path.display();
        let (code, cause) = match error.kind() {
            ErrorKind::NotFound => (NOT_FOUND, "its interpreter was not found".into()),
            _ => (NOT_EXECUTABLE, error.to_string()),
        };
        CannotStart { code, message: format!("cannot start {path}: {cause}\n  try: file {path}") }
    }
}

fn candidates(name: &OsStr, inside_launcher: bool) -> Vec<PathBuf> {
    if is_path(name) {
        return vec![name.into()];
    }
    let search_path = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    env::split_paths(&search_path)
        .chain(inside_launcher.then(PathBuf::new))
        .map(|dir| if dir.as_os_str().is_empty() { ".".into() } else { dir })
        .map(|dir| dir.join(name))
        .filter(|path| !path.is_dir())
        .collect()
}

fn explain_absence(name: &OsStr, candidates: &[PathBuf]) -> CannotStart {
    let Some(found) = candidates.iter().find(|path| path.exists()) else {
        let advice = if is_path(name) {
            "check the path".into()
        } else if is_executable(Path::new(name)) {
            format!("./{}", name.display())
        } else if name.as_encoded_bytes().contains(&b'=') {
            "set variables before `rankscope run`".into()
        } else {
            "give its full path, or add its folder to PATH".into()
        };
        let message = format!("{}: command not found\n  try: {advice}", name.display());
        return CannotStart { code: NOT_FOUND, message };
    };
    let path = found.display();
    let message = if found.is_dir() {
        format!("{path} is a folder, not a program\n  try: rankscope run -o {path} -- COMMAND")
    } else {
        format!("{path} is not executable\n  try: chmod +x {path}")
    };
    CannotStart { code: NOT_EXECUTABLE, message }
}

fn is_path(name: &OsStr) -> bool {
    name.as_encoded_bytes().contains(&b'/')
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && eaccess(path, AccessFlags::X_OK).is_ok()
}
