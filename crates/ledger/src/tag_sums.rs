//! What is kept of the tags of messages that are counted together.
//!
//! The sender's sums, less the receiver's, are those of the messages that are left over. These are few,
//! so the difference still says much about their tags.

use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

const CLASSES: i32 = 32;
const BITS_A_CLASS: i32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TagSums {
    pub messages: i64,
    tags: i64,
    /// A count of four bits for each remainder of a tag. Their carries cancel in a difference.
    classes: i128,
}

impl TagSums {
    pub fn of(tag: i32) -> Self {
        Self { messages: 1, tags: tag.into(), classes: 1 << Self::shift(tag) }
    }

    pub fn times(self, factor: i64) -> Self {
        Self {
            messages: self.messages.wrapping_mul(factor),
            tags: self.tags.wrapping_mul(factor),
            classes: self.classes.wrapping_mul(factor.into()),
        }
    }

    /// None unless they stand for one message.
    pub fn only_tag(self) -> Option<i32> {
        i32::try_from(self.tags).ok().filter(|&tag| self == Self::of(tag))
    }

    /// False only if it is certain that none of the messages has this tag.
    pub fn may_include(self, tag: i32) -> bool {
        let most = (1 << BITS_A_CLASS) - 1;
        match self.only_tag() {
            Some(only) => only == tag,
            None => {
                i128::from(self.messages) > most || self.classes >> Self::shift(tag) & most != 0
            }
        }
    }

    fn shift(tag: i32) -> i32 {
        tag.rem_euclid(CLASSES) * BITS_A_CLASS
    }
}

impl AddAssign for TagSums {
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.wrapping_add(other.messages);
        self.tags = self.tags.wrapping_add(other.tags);
        self.classes = self.classes.wrapping_add(other.classes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(rankscope_format::testing::seeded())]

        #[test]
        fn a_difference_tells_of_what_is_left_over(
            received in prop::collection::vec((0..i32::MAX, 1..1i64 << 40), 0..50),
            left in prop::collection::vec(0..5000, 1..20),
            asked in 0..5000,
        ) {
            let (mut sent, mut taken) = (TagSums::default(), TagSums::default());
            received.iter().for_each(|&(tag, count)| taken += TagSums::of(tag).times(count));
            left.iter().for_each(|&tag| sent += TagSums::of(tag));
            received.iter().for_each(|&(tag, count)| sent += TagSums::of(tag).times(count));
            sent += taken.times(-1);

            prop_assert!(left.iter().all(|&tag| sent.may_include(tag)));
            prop_assert_eq!(sent.only_tag(), (left.len() == 1).then(|| left[0]));
            if left.len() < 16 && left.iter().all(|tag| tag % CLASSES != asked % CLASSES) {
                prop_assert!(!sent.may_include(asked));
            }
        }
    }
}
