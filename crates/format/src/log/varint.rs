//! LEB128, with differences in zigzag form.

use super::Malformed;

const LONGEST: usize = 10;

/// It keeps its room initialised, so that a short varint is one store, whatever its length.
#[derive(Default)]
pub struct Writer {
    room: Vec<u8>,
    len: usize,
}

impl Writer {
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn put(&mut self, value: u64) {
        if !put_short(&mut self.room, &mut self.len, value) {
            self.put_long(value);
        }
    }

    /// The same for each, with the position in a register.
    #[inline(always)]
    pub fn put_all(&mut self, values: impl Iterator<Item = u64>) {
        let (mut room, mut len) = (&mut self.room[..], self.len);
        for value in values {
            if !put_short(room, &mut len, value) {
                self.len = len;
                self.put_long(value);
                (room, len) = (&mut self.room[..], self.len);
            }
        }
        self.len = len;
    }

    /// For a value that is nearly always below 128.
    #[inline(always)]
    pub fn put_small(&mut self, value: u64) {
        let len = self.len;
        match self.room.get_mut(len) {
            Some(room) if value < 0x80 => (*room, self.len) = (value as u8, len + 1),
            _ => self.put_long(value),
        }
    }

    #[inline(never)]
    fn put_long(&mut self, mut value: u64) {
        let mut len = 1;
        for byte in self.reserve(LONGEST) {
            *byte = value as u8;
            if value < 0x80 {
                break;
            }
            (*byte, value, len) = (*byte | 0x80, value >> 7, len + 1);
        }
        self.len += len;
    }

    /// Writes how `value` differs from `expected`, and expects it from now on.
    #[inline(always)]
    pub fn put_change(&mut self, expected: &mut u64, value: u64) {
        self.put(zigzag(value.wrapping_sub(std::mem::replace(expected, value)) as i64));
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline(always)]
    fn reserve(&mut self, bytes: usize) -> &mut [u8] {
        let end = self.len + bytes;
        if self.room.len() < end {
            self.grow(end);
        }
        &mut self.room[self.len..end]
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        self.room.resize(needed + needed / 2, 0);
    }
}

/// Returns false unless it fits in two bytes, and in `room`. Whether a time takes one byte or two is
/// a matter of chance, so no branch depends on that.
#[inline(always)]
fn put_short(room: &mut [u8], len: &mut usize, value: u64) -> bool {
    let Some(room) = room.get_mut(*len..len.wrapping_add(2)).filter(|_| value < 1 << 14) else {
        return false;
    };
    let more = u64::from(value >= 0x80);
    room.copy_from_slice(&(((value + (value & !0x7f)) | more << 7) as u16).to_le_bytes());
    *len += 1 + more as usize;
    true
}

#[inline(always)]
pub fn zigzag(change: i64) -> u64 {
    (change << 1 ^ change >> 63) as u64
}

#[derive(Default)]
pub struct Reader {
    bytes: Vec<u8>,
    at: usize,
}

impl Reader {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline(always)]
    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    pub fn skip(&mut self, bytes: usize) {
        self.at += bytes;
    }

    #[inline(always)]
    pub fn get(&mut self) -> Result<u64, Malformed> {
        match self.bytes.get(self.at) {
            Some(&byte) if byte < 0x80 => {
                self.at += 1;
                Ok(byte.into())
            }
            _ => self.get_long(),
        }
    }

    #[inline(always)]
    fn get_long(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.bytes.get(self.at).ok_or(Malformed)?;
            self.at += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    #[inline(always)]
    pub fn get_change(&mut self, expected: &mut u64) -> Result<(), Malformed> {
        let zigzag = self.get()?;
        *expected = expected.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
        Ok(())
    }
}
