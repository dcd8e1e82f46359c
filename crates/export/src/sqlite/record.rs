//! A row in SQLite's record format: the types of its values, and then the values.

use crate::tables::Cell;

/// By the bytes that an integer needs: its serial type, and the bytes that it gets.
const INTEGERS: [(u8, usize); 8] = [(1, 1), (2, 2), (3, 3), (4, 4), (5, 6), (5, 6), (6, 8), (6, 8)];
const NULL: u8 = 0;
const REAL: u8 = 7;
const ZERO: u8 = 8;
const EMPTY_TEXT: u64 = 13;

#[derive(Default)]
pub struct Record {
    bytes: Vec<u8>,
    values: Vec<u8>,
}

impl Record {
    /// The types must take less than 128 bytes, as those of any of our tables do.
    #[inline]
    pub fn of(&mut self, row: &[Cell]) -> &[u8] {
        let Self { bytes, values } = self;
        bytes.clear();
        values.clear();
        bytes.push(0);
        for cell in row {
            match *cell {
                Cell::Null => bytes.push(NULL),
                Cell::Integer(value @ (0 | 1)) => bytes.push(ZERO + value as u8),
                Cell::Integer(value) => {
                    let magnitude_bits = 64 - (value ^ value >> 63).leading_zeros();
                    let (serial, size) = INTEGERS[magnitude_bits as usize / 8];
                    bytes.push(serial);
                    // A copy of fixed length is a single store.
                    values.extend_from_slice(&(value << (64 - 8 * size)).to_be_bytes());
                    values.truncate(values.len() - 8 + size);
                }
                Cell::Real(value) => {
                    bytes.push(REAL);
                    values.extend_from_slice(&value.to_be_bytes());
                }
                Cell::Text(text) => {
                    push_varint(bytes, EMPTY_TEXT + 2 * text.len() as u64);
                    values.extend_from_slice(text.as_bytes());
                }
            }
        }
        bytes[0] = bytes.len() as u8;
        bytes.extend_from_slice(values);
        bytes
    }
}

/// Seven bits a byte, highest first. `value` must fit into 56 bits.
#[inline]
pub fn push_varint(to: &mut Vec<u8>, value: u64) {
    for group in (1..(64 - value.leading_zeros()).div_ceil(7)).rev() {
        to.push((value >> (7 * group)) as u8 | 0x80);
    }
    to.push(value as u8 & 0x7f);
}
