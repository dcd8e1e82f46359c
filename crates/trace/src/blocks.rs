//! Walks through the blocks of a segment, in memory that does not grow with it.

use crate::remote::RecordedFile;
use rankscope_format::log::{Found, Scanner};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};

/// Shows `visit` what lies in `range` of the file, reading `piece` bytes or a block at a time.
/// Returns the offset from which to go on.
pub fn walk(
    segment: &RecordedFile,
    range: Range<u64>,
    piece: usize,
    mut visit: impl FnMut(Found) -> ControlFlow<()>,
) -> io::Result<u64> {
    let mut file = &segment.file;
    file.seek(SeekFrom::Start(range.start))?;
    let mut file = file.take(range.end - range.start);
    let (mut buffer, mut wanted, mut read_to) = (Vec::new(), 0, range.start);
    loop {
        let more = piece.max(wanted) as u64;
        segment.fetch(read_to..range.end.min(read_to + more))?;
        match file.by_ref().take(more).read_to_end(&mut buffer)? {
            0 => file.set_limit(0),
            read => read_to += read as u64,
        }
        let mut scanner = Scanner::new(&buffer);
        wanted = loop {
            let found = match scanner.advance() {
                Found::Incomplete(size) => {
                    let lacking = size - scanner.remaining();
                    if lacking as u64 <= file.limit() {
                        break lacking;
                    } else if scanner.remaining() == 0 && file.limit() == 0 {
                        return Ok(range.end);
                    } else if scanner.remaining() == 0 {
                        break 0;
                    }
                    scanner.skip_damage();
                    Found::Damage
                }
                found => found,
            };
            if visit(found).is_break() {
                return Ok(read_to - scanner.remaining() as u64);
            }
        };
        buffer.drain(..buffer.len() - scanner.remaining());
    }
}
