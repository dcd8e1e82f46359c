//! A buffer in front of a file, for writers that are called from code that cannot fail.

use std::io::{self, Write};

const WRITTEN_AT_ONCE: usize = 256 << 10;

pub struct Output<W> {
    pub buffer: Vec<u8>,
    file: W,
    outcome: io::Result<()>,
}

impl<W: Write> Output<W> {
    pub fn new(file: W) -> Self {
        Self { buffer: Vec::new(), file, outcome: Ok(()) }
    }

    pub fn spill_if_full(&mut self) {
        if self.buffer.len() >= WRITTEN_AT_ONCE {
            self.spill();
        }
    }

    /// Gives the first error since the last flush.
    pub fn flush(&mut self) -> io::Result<()> {
        self.spill();
        std::mem::replace(&mut self.outcome, Ok(()))
    }

    fn spill(&mut self) {
        if self.outcome.is_ok() {
            self.outcome = self.file.write_all(&self.buffer);
        }
        self.buffer.clear();
    }
}
