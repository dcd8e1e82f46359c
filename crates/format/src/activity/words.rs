//! Activities as plain words, which is how the ring and the log carry them.
//!
//! *Moving* fields differ from each record to the next, as times and serial numbers do. *Steady*
//! ones tend to repeat what the last record with the same first steady field had.

use super::{CopyKind, Dimensions, GpuTime, Metric, Number, StretchKind, ThreadState, ThreadTime};
use crate::event::{CommId, FrameId, NameId, SiteId};
use crate::functions::FunctionId;
use crate::rank::CommRank;
use crate::time::LocalTime;

pub const MAX_MOVING: usize = 5;
pub const MAX_WORDS: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Words {
    pub kind: u8,
    pub words: [u64; MAX_WORDS],
    pub len: usize,
}

impl Words {
    #[inline(always)]
    fn push(&mut self, word: u64) {
        self.words[self.len] = word;
        self.len += 1;
    }
}

pub(super) trait Field: Sized {
    const WORDS: usize = 1;
    fn put(self, out: &mut Words);
    fn get(next: &mut impl FnMut() -> u64) -> Self;
}

macro_rules! one_word {
    ($($type:ty: |$value:ident| $put:expr, |$word:ident| $get:expr;)*) => {$(
        impl Field for $type {
            #[inline(always)]
            fn put(self, out: &mut Words) {
                let $value = self;
                out.push($put);
            }

            #[inline(always)]
            fn get(next: &mut impl FnMut() -> u64) -> Self {
                let $word = next();
                $get
            }
        }
    )*};
}

one_word! {
    u64: |value| value, |word| word;
    u32: |value| value.into(), |word| word as u32;
    i32: |value| value as u64, |word| word as i32;
    bool: |value| value.into(), |word| word != 0;
    GpuTime: |time| time.0, |word| GpuTime(word);
    LocalTime: |time| time.0, |word| LocalTime(word);
    CommRank: |rank| rank.0 as u64, |word| CommRank(word as i32);
    CommId: |id| id.0.into(), |word| CommId(word as u32);
    NameId: |id| id.0.into(), |word| NameId(word as u32);
    FrameId: |id| id.0.into(), |word| FrameId(word as u32);
    SiteId: |id| id.0.into(), |word| SiteId(word as u32);
    StretchKind: |kind| kind as u64, |word| StretchKind::from_code(word);
    ThreadState: |state| state as u64, |word| ThreadState::from_code(word);
    FunctionId: |id| id.0.into(), |word| FunctionId(word as u32);
    CopyKind: |kind| kind as u64, |word| CopyKind::from_code(word);
    Metric: |metric| metric as u64, |word| Metric::from_code(word);
}

impl Field for Dimensions {
    const WORDS: usize = 3;

    #[inline(always)]
    fn put(self, out: &mut Words) {
        self.into_iter().for_each(|length| length.put(out));
    }

    #[inline(always)]
    fn get(next: &mut impl FnMut() -> u64) -> Self {
        std::array::from_fn(|_| next() as u32)
    }
}

impl Field for ThreadTime {
    const WORDS: usize = Self::FIELDS;

    fn put(self, out: &mut Words) {
        self.to_array().into_iter().for_each(|field| field.put(out));
    }

    fn get(next: &mut impl FnMut() -> u64) -> Self {
        Self::from_array(std::array::from_fn(|_| next()))
    }
}

impl Field for Number {
    const WORDS: usize = 2;

    fn put(self, out: &mut Words) {
        let (is_real, bits) = match self {
            Self::Integer(value) => (false, value),
            Self::Real(value) => (true, value.to_bits()),
        };
        is_real.put(out);
        bits.put(out);
    }

    fn get(next: &mut impl FnMut() -> u64) -> Self {
        if bool::get(next) { Self::Real(f64::from_bits(next())) } else { Self::Integer(next()) }
    }
}

/// Declares a struct for each kind, and the enum `Activity` over them.
macro_rules! activities {
    ($(
        $(#[$doc:meta])*
        $kind:literal $name:ident {
            moving { $($(#[$moving_doc:meta])* $moving:ident: $moving_type:ty,)* }
            steady { $($(#[$steady_doc:meta])* $steady:ident: $steady_type:ty,)* }
        }
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
            pub struct $name {
                $($(#[$moving_doc])* pub $moving: $moving_type,)*
                $($(#[$steady_doc])* pub $steady: $steady_type,)*
            }

            impl $name {
                pub const KIND: u8 = $kind;
            }

            impl From<$name> for Activity {
                #[inline(always)]
                fn from(activity: $name) -> Self {
                    Self::$name(activity)
                }
            }

            const _: () = {
                let moving = 0 $(+ <$moving_type as words::Field>::WORDS)*;
                let steady = 0 $(+ <$steady_type as words::Field>::WORDS)*;
                assert!(moving <= MAX_MOVING && moving + steady <= MAX_WORDS);
            };
        )*

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Activity {
            $($name($name),)*
        }

        impl Activity {
            /// How many of a kind's words are moving ones. They come first.
            #[inline(always)]
            pub(crate) fn moving_words(kind: u8) -> Option<usize> {
                match kind {
                    $($kind => Some(0 $(+ <$moving_type as words::Field>::WORDS)*),)*
                    _ => None,
                }
            }

            #[inline(always)]
            #[allow(unused_variables, reason = "some kinds have no fields")]
            pub(crate) fn to_words(self) -> Words {
                let mut out = Words::default();
                match self {
                    $(Self::$name(activity) => {
                        out.kind = $kind;
                        $(words::Field::put(activity.$moving, &mut out);)*
                        $(words::Field::put(activity.$steady, &mut out);)*
                    })*
                }
                out
            }

            #[inline(always)]
            pub(crate) fn from_words(kind: u8, words: &[u64; MAX_WORDS]) -> Option<Self> {
                let mut words = words.iter().copied();
                let next = &mut || words.next().unwrap_or(0);
                match kind {
                    $($kind => Some(Self::$name($name {
                        $($moving: words::Field::get(next),)*
                        $($steady: words::Field::get(next),)*
                    })),)*
                    _ => None,
                }
            }
        }
    };
}

pub(super) use activities;
