//! How a batch holds activities: both directions, since they share all their state.
//!
//! Moving fields go to the times stream, as changes from the last record of their kind. The first
//! steady field picks a prediction, and the rest are a mask and changes against that.

use super::Malformed;
use super::coding::{ACTIVITY, KIND_BITS, set_bits};
use super::varint::{Reader, Writer};
use crate::activity::{Activity, MAX_MOVING, MAX_WORDS, Words};
use crate::table::{Key, Table};

#[derive(Default)]
pub struct Predictions {
    moving: Vec<[u64; MAX_MOVING]>,
    /// By kind and first steady field.
    steady: Table<Subject, [u64; MAX_WORDS]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Subject(u8, u64);

impl Key for Subject {
    #[inline(always)]
    fn hint(&self) -> u8 {
        self.0.wrapping_mul(37) ^ self.1 as u8
    }
}

impl Predictions {
    pub fn clear(&mut self) {
        self.moving.clear();
        self.steady.take();
    }

    #[inline(always)]
    pub fn encode(&mut self, activity: &Activity, shapes: &mut Writer, times: &mut Writer) {
        let Words { kind, words, len } = activity.to_words();
        let moving = Activity::moving_words(kind).unwrap_or(0);
        shapes.put(u64::from(kind) << KIND_BITS | ACTIVITY);
        for (expected, &word) in of_kind(&mut self.moving, kind).iter_mut().zip(&words[..moving]) {
            times.put_change(expected, word);
        }
        shapes.put(words[moving]);
        if len <= moving + 1 {
            return shapes.put_small(0);
        }
        let prediction = self.steady.find(Subject(kind, words[moving]), Default::default).1;
        let changed = (moving + 1..len).filter(|&field| prediction[field] != words[field]);
        let mask: u64 = changed.map(|field| 1 << field).sum();
        shapes.put(mask >> (moving + 1));
        for field in set_bits::<MAX_WORDS>(mask) {
            shapes.put_change(&mut prediction[field], words[field]);
        }
    }

    #[inline(always)]
    pub fn decode(
        &mut self,
        kind: u64,
        shapes: &mut Reader,
        times: &mut Reader,
    ) -> Result<Activity, Malformed> {
        let kind = u8::try_from(kind).map_err(|_| Malformed)?;
        let moving = Activity::moving_words(kind).ok_or(Malformed)?;
        let subject = shapes.get()?;
        let prediction = self.steady.find(Subject(kind, subject), Default::default).1;
        for field in set_bits::<MAX_WORDS>(shapes.get()? << (moving + 1)) {
            shapes.get_change(&mut prediction[field])?;
        }
        // The prediction's first words are free, and so it can hold the whole record.
        prediction[moving] = subject;
        for (expected, word) in
            of_kind(&mut self.moving, kind).iter_mut().zip(&mut prediction[..moving])
        {
            times.get_change(expected)?;
            *word = *expected;
        }
        Activity::from_words(kind, prediction).ok_or(Malformed)
    }
}

#[inline(always)]
fn of_kind(moving: &mut Vec<[u64; MAX_MOVING]>, kind: u8) -> &mut [u64; MAX_MOVING] {
    if moving.len() <= kind.into() {
        moving.resize(usize::from(kind) + 1, [0; MAX_MOVING]);
    }
    &mut moving[usize::from(kind)]
}
