//! The log: append-only segments of checksummed blocks.
//!
//! A segment opens with the process's [`Identity`] and a checkpoint of its ledger, so it can
//! be read without the segments before it. Batches of events follow, and further checkpoints.

mod activities;

mod block;

mod coding;
mod decoder;
mod encoder;
mod loops;

mod varint;

pub use block::{Block, Found, Kind, Scanner};

pub use decoder::Decoder;
pub use encoder::Encoder;

use crate::definition::Definition;

use crate::process::{Heartbeat, Identity};
use serde::{Serialize, de::DeserializeOwned};

/// No block is larger, stored or unpacked. A reader treats a larger one as damage.
pub const MAX_BLOCK: usize = 256 << 20;

/// A block whose checksum holds, but whose content makes no sense.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed block")]
pub struct Malformed;

pub fn append_identity(identity: &Identity, out: &mut Vec<u8>) {
    block::append(Kind::Identity, out, |out| serialise(identity, out));
}

/// `calls` is how many the `checkpoint` sums up.
pub fn append_checkpoint(calls: u64, checkpoint: &impl Serialize, out: &mut Vec<u8>) {
    block::append(Kind::Checkpoint, out, |out| {
        serialise(&calls, out);
        let mut plain = Vec::new();
        serialise(checkpoint, &mut plain);
        out.extend(lz4_flex::block::compress_prepend_size(&plain));
    });
}

impl Block<'_> {
    pub fn identity(&self) -> Result<Identity, Malformed> {
        Ok(deserialise(self.payload)?.0)
    }

    /// `T` must be the type for the block's version.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        let (_calls, packed) = deserialise::<u64>(self.payload)?;
        match deserialise(&unpack(packed)?)? {
            (checkpoint, []) => Ok(checkpoint),
            _ => Err(Malformed),
        }
    }

    /// A checkpoint's count of calls, without the cost of unpacking it.
    pub fn calls_at_checkpoint(&self) -> Result<u64, Malformed> {
        Ok(deserialise(self.payload)?.0)
    }

    /// A batch's heartbeat, without the cost of unpacking its events.
    pub fn heartbeat(&self) -> Result<Heartbeat, Malformed> {
        Ok(deserialise(self.payload)?.0)
    }

    pub fn batch(&self) -> Result<(Heartbeat, Decoder), Malformed> {
        let (beat, events) = deserialise(self.payload)?;
        Ok((beat, Decoder::new(events, self.version)?))
    }
}

impl Definition {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        serialise(self, &mut bytes);
        bytes
    }
}

fn serialise(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always serialises into memory");
}

fn deserialise<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    postcard::take_from_bytes(bytes).map_err(|_| Malformed)
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>, Malformed> {
    let (size, packed) = lz4_flex::block::uncompressed_size(packed).map_err(|_| Malformed)?;
    // LZ4 cannot do better than 255 to 1, so a larger claim is not worth the allocation.
    if size > MAX_BLOCK.min(packed.len() * 255) {
        return Err(Malformed);
    }
    lz4_flex::block::decompress(packed, size).map_err(|_| Malformed)
}

#[cfg(test)]
mod tests;
