//! LEB128, with differences in zigzag form.

use super::Malformed;

#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn put_pair(out: &mut Vec<u8>, first: u64, second: u64) {
    if first | second < 0x80 {
        out.extend_from_slice(&[first as u8, second as u8]);
    } else if first | second < Short::TWO_BYTES {
        Short::of(first).then(Short::of(second)).put(out);
    } else {
        put(out, first);
        put(out, second);
    }
}

/// Writes how `value` differs from `expected`, and expects it from now on.
#[inline(always)]
pub fn put_change(out: &mut Vec<u8>, expected: &mut u64, value: u64) {
    let change = value.wrapping_sub(std::mem::replace(expected, value)) as i64;
    put(out, (change << 1 ^ change >> 63) as u64);
}

/// Varints that fit in eight bytes together, and are written with one store.
#[derive(Clone, Copy)]
pub struct Short {
    bytes: u64,
    len: usize,
}

impl Short {
    const TWO_BYTES: u64 = 1 << 14;

    #[inline(always)]
    pub fn of(value: u64) -> Self {
        if value < Self::TWO_BYTES {
            let more = u64::from(value >= 0x80);
            let bytes = value & 0x7f | more << 7 | value >> 7 << 8;
            return Self { bytes, len: 1 + more as usize };
        }
        Self { bytes: value & 0x7f | 0x80, len: 1 }.then(Self::of_long(value >> 7))
    }

    #[cold]
    fn of_long(value: u64) -> Self {
        Self::of(value)
    }

    #[inline(always)]
    pub fn then(self, next: Self) -> Self {
        Self { bytes: self.bytes | next.bytes << (8 * self.len), len: self.len + next.len }
    }

    #[inline(always)]
    pub fn put(self, out: &mut Vec<u8>) {
        let end = out.len() + self.len;
        out.extend_from_slice(&self.bytes.to_le_bytes());
        out.truncate(end);
    }

    pub fn put_many(self, out: &mut Vec<u8>, count: usize) {
        let (start, end) = (out.len(), out.len() + count * self.len);
        self.put(out);
        while out.len() < end {
            out.extend_from_within(start..out.len().min(start + end - out.len()));
        }
        out.truncate(end);
    }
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
