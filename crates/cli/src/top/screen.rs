//! The terminal, for as long as `top` has it to itself.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{self, LocalFlags, SetArg, Termios};

const ENTER: &str = "\x1b[?1049h";
const LEAVE: &str = "\x1b[?1049l";
const HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

pub enum Key {
    Quit,
    /// Downwards.
    Rows(isize),
    Pages(isize),
    Other,
}

pub struct Screen {
    settings: Termios,
}

/// Columns and lines. The last column is left free, since erasing after it would take its character.
pub fn size() -> (usize, usize) {
    let (lines, columns) = console::Term::stdout().size();
    (usize::from(columns).saturating_sub(1), lines.into())
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let settings = termios::tcgetattr(io::stdin())?;
        let mut by_key = settings.clone();
        by_key.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG);
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &by_key)?;
        let screen = Self { settings };
        send(ENTER).map(|()| screen)
    }

    /// Writes over what is there, which does not flicker on a slow connection.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        send(&format!("{HOME}{}{ERASE_BELOW}", lines.join(&format!("{ERASE_LINE}\n"))))
    }

    /// None if none was pressed in that time.
    pub fn next_key(&self, timeout: Duration) -> io::Result<Option<Key>> {
        let (stdin, mut bytes) = (io::stdin(), [0; 64]);
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], timeout)? == 0 {
            return Ok(None);
        }
        let length = nix::unistd::read(&stdin, &mut bytes)?;
        Ok(Some(match &bytes[..length] {
            // The terminal has gone, or it is Ctrl-C or Ctrl-D.
            [] | [.., b'q' | 3 | 4] => Key::Quit,
            [.., 0x1b, _, b'A'] | [.., b'k'] => Key::Rows(-1),
            [.., 0x1b, _, b'B'] | [.., b'j'] => Key::Rows(1),
            [.., b'5', b'~'] => Key::Pages(-1),
            [.., b'6', b'~'] | [.., b' '] => Key::Pages(1),
            _ => Key::Other,
        }))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = send(LEAVE);
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &self.settings);
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
