//! What a timeline is made of, in terms that every viewer has.

use rankscope_format::activity::Number;
use std::borrow::Cow;
use std::io;

/// A format's side of a timeline. Times are nanoseconds since the world began.
///
/// A process comes before its tracks, and a track before what is on it. No two slices of a track
/// begin together or partly overlap, and each comes after those that have ended by its beginning.
/// An empty slice is an instant. Each arrow leaves one slice, and enters one that begins later.
pub trait Canvas {
    /// The id is also its place in the list. Real pids repeat across hosts, so it is not one.
    fn process(&mut self, id: u32, name: &str, label: &str);
    fn thread(&mut self, track: Track, name: &str);
    fn slice(&mut self, track: Track, slice: &Slice);
    /// An arrow between two slices that have been drawn, with a number that no other launch has.
    fn launch(&mut self, number: u64, from: Point, to: Point);
    fn counter(&mut self, counter: &Counter);
    fn sample(&mut self, counter: &Counter, time: u64, value: Number);
    /// Writes out what was drawn so far, or gives the first error in doing so.
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

#[derive(Clone, Copy)]
pub struct Track {
    pub process: u32,
    /// Distinct from that of every other track and process.
    pub id: u32,
}

/// The beginning of a slice.
#[derive(Clone, Copy)]
pub struct Point {
    pub track: Track,
    pub time: u64,
}

pub struct Counter {
    pub track: Track,
    /// Two words or more.
    pub name: String,
    pub unit: &'static str,
}

impl Counter {
    pub const BYTES: &str = "bytes";
}

#[derive(Debug, Default)]
pub struct Slice<'a> {
    pub name: Cow<'a, str>,
    pub category: &'static str,
    pub begin: u64,
    pub end: u64,
    pub arguments: Arguments<'a>,
    /// These two are messages.
    pub arrows_out: Vec<u64>,
    pub arrows_in: Vec<u64>,
    /// Its part in a launch, which a canvas may ignore.
    pub link: Option<Link>,
}

impl<'a> Slice<'a> {
    /// It has no times yet.
    pub fn new(
        name: impl Into<Cow<'a, str>>,
        category: &'static str,
        arguments: Arguments<'a>,
    ) -> Self {
        Self { name: name.into(), category, arguments, ..Self::default() }
    }

    pub fn during(self, begin: u64, end: u64) -> Self {
        Self { begin, end, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Is(Cause),
    Follows(Cause),
}

/// A call that may give a GPU work, within its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// An NCCL call, by its number.
    Call(u64),
    /// A call of the GPU's runtime.
    Correlation(u64),
}

pub type Argument<'a> = (&'static str, Value<'a>);
pub type Arguments<'a> = Vec<Argument<'a>>;

#[derive(Debug)]
pub enum Value<'a> {
    Flag(bool),
    Signed(i64),
    Unsigned(u64),
    Address(u64),
    /// Text that many slices share.
    Label(&'a str),
    Text(String),
}

pub fn if_known<'a>(name: &'static str, number: Option<impl Into<u64>>) -> Option<Argument<'a>> {
    Some((name, Value::Unsigned(number?.into())))
}

pub fn unless_zero<'a>(name: &'static str, number: impl Into<u64>) -> Option<Argument<'a>> {
    if_known(name, Some(number.into()).filter(|&number| number != 0))
}
