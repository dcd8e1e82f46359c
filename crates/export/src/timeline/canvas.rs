//! What a timeline is made of, in terms that every viewer has.

use std::borrow::Cow;
use std::io;

/// A format's side of a timeline. Times are nanoseconds since the world began.
///
/// A process comes before its tracks, and a track before what is on it. The slices of a track
/// begin at strictly increasing times, in order, and none is empty or partly overlaps another.
/// Each arrow leaves one slice, and enters one that begins later.
pub trait Canvas {
    fn process(&mut self, process: &Process);
    fn thread(&mut self, track: Track, name: &str);
    fn slice(&mut self, track: Track, slice: &Slice);
    fn counter(&mut self, counter: &Counter);
    fn sample(&mut self, counter: &Counter, time: u64, value: u64);
    /// Writes out what was drawn so far, or gives the first error in doing so.
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

pub struct Process<'a> {
    /// Also its place in the list. Real pids repeat across hosts, so it is not one.
    pub id: u32,
    pub name: &'a str,
    pub label: &'a str,
}

#[derive(Clone, Copy)]
pub struct Track {
    pub process: u32,
    /// Distinct from that of every other track and process.
    pub id: u32,
}

/// A running total of bytes, shown as `bytes sent`.
pub struct Counter {
    pub track: Track,
    pub direction: &'static str,
}

#[derive(Debug, Default)]
pub struct Slice<'a> {
    pub name: Cow<'a, str>,
    pub category: &'static str,
    pub begin: u64,
    pub end: u64,
    pub arguments: Arguments<'a>,
    pub arrows_out: Vec<u64>,
    pub arrows_in: Vec<u64>,
}

pub type Arguments<'a> = Vec<(&'static str, Value<'a>)>;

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
