//! Protobuf's encoding, written in place. Packets are too many to build each as a message first.

const VARINT: u64 = 0;
const FIXED: u64 = 1;
const DELIMITED: u64 = 2;

pub struct Wire<'a>(pub &'a mut Vec<u8>);

impl Wire<'_> {
    #[inline(always)]
    pub fn number(&mut self, field: u32, value: u64) {
        self.key(field, VARINT);
        self.varint(value);
    }

    #[inline(always)]
    pub fn fixed(&mut self, field: u32, value: u64) {
        self.key(field, FIXED);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn text(&mut self, field: u32, text: &str) {
        self.message(field, |wire| wire.0.extend_from_slice(text.as_bytes()));
    }

    /// One byte is left for the length, which is nearly always enough.
    #[inline(always)]
    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.key(field, DELIMITED);
        self.0.push(0);
        let start = self.0.len();
        fill(self);
        match self.0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            length => self.widen(start, length),
        }
    }

    #[cold]
    fn widen(&mut self, start: usize, length: usize) {
        let mut bytes = Vec::new();
        Wire(&mut bytes).varint(length as u64);
        self.0.splice(start - 1..start, bytes);
    }

    #[inline(always)]
    fn key(&mut self, field: u32, kind: u64) {
        self.varint(u64::from(field) << 3 | kind);
    }

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
