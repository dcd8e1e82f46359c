//! The tables and their columns. `docs/reference/exports.md` says what they mean. Columns are only ever added.

use rankscope_format::rank::WorldRank;
use rankscope_model::JobTime;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Real,
    Text,
}

macro_rules! tables {
    ($($table:ident $name:literal { $($column:ident $kind:ident),* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Table { $($table,)* }

        impl Table {
            pub const ALL: &[Self] = &[$(Self::$table),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$table => $name,)* }
            }

            pub fn columns(self) -> &'static [(&'static str, Kind)] {
                match self { $(Self::$table => &[$((stringify!($column), Kind::$kind)),*],)* }
            }
        }
    };
}

tables! {
    Ranks "ranks" {
        rank Integer, host Text, pid Integer, program Text, start_ns Integer, time_ns Integer,
        lost_events Integer, ending Text
    }
    Calls "calls" {
        rank Integer, thread Integer, call Integer, name Text, site Text, start_ns Integer,
        end_ns Integer, time_ns Integer, count Integer, communicator Integer, peer Integer,
        tag Integer, bytes_sent Integer, bytes_received Integer, result Integer,
        waiting_ns Integer, transfer_ns Integer, waited_for Integer
    }
    Messages "messages" {
        rank Integer, peer Integer, communicator Integer, tag Integer, bytes Integer,
        start_ns Integer, end_ns Integer, call Integer, posting Integer
    }
    Receives "receives" {
        rank Integer, peer Integer, communicator Integer, tag Integer, bytes Integer,
        start_ns Integer, end_ns Integer, call Integer, posting Integer
    }
    Collectives "collectives" {
        rank Integer, communicator Integer, sequence Integer, name Text, root Integer,
        bytes Integer, start_ns Integer, end_ns Integer, call Integer, device Integer,
        waiting_ns Integer, transfer_ns Integer, waited_for Integer
    }
    Kernels "kernels" {
        rank Integer, device Integer, stream Integer, name Text, start_ns Integer, time_ns Integer,
        correlation Integer, bytes Integer
    }
    Copies "copies" {
        rank Integer, device Integer, stream Integer, name Text, start_ns Integer, time_ns Integer,
        correlation Integer, bytes Integer
    }
    Regions "regions" {
        rank Integer, thread Integer, name Text, depth Integer, start_ns Integer, time_ns Integer
    }
    Marks "marks" { rank Integer, thread Integer, name Text, start_ns Integer }
    Steps "steps" { rank Integer, step Integer, start_ns Integer, time_ns Integer, inferred Integer }
    Samples "samples" {
        rank Integer, thread Integer, state Text, function Text, stack Text, start_ns Integer,
        time_ns Integer
    }
    Metrics "metrics" { rank Integer, device Integer, name Text, start_ns Integer, value Real }
    Counters "counters" {
        rank Integer, device Integer, stream Integer, thread Integer, kernel Text, dispatch Integer,
        correlation Integer, start_ns Integer, end_ns Integer, name Text, value Real, integer_value Integer
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Integer => "integer",
            Self::Real => "real",
            Self::Text => "text",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a str),
}

macro_rules! cells {
    ($($type:ty => |$value:ident| $cell:expr;)*) => {$(
        impl<'a> From<$type> for Cell<'a> {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cells! {
    u64 => |value| value.try_into().map_or(Cell::Null, Cell::Integer);
    JobTime => |value| value.0.into();
    WorldRank => |value| value.0.into();
    u32 => |value| Cell::Integer(value.into());
    i32 => |value| Cell::Integer(value.into());
    f64 => |value| Cell::Real(value);
    &'a str => |value| Cell::Text(value);
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Cell::Null, Into::into)
    }
}
