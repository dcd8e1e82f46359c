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

/// Writes how `value` differs from `expected`, and expects it from now on.
#[inline(always)]
pub fn put_change(out: &mut Vec<u8>, expected: &mut u64, value: u64) {
    let change = value.wrapping_sub(std::mem::replace(expected, value)) as i64;
    put(out, (change << 1 ^ change >> 63) as u64);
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
