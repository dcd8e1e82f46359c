//! Options' values that read the same in a flag, a variable and the configuration file.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use rankscope_format::settings::{KEEP_ALL, LEAST_KEEP_LAST, USUAL_SAMPLE_HZ};
use serde::{Deserialize, Deserializer};

use crate::text::parse_duration;

pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(Self(true)),
            "0" | "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(()),
        }
    }
}

/// A number of bytes or [`KEEP_ALL`], as the recorder reads it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct LogLimit(pub String);

impl FromStr for LogLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(ByteSize(bytes)) if bytes >= LEAST_KEEP_LAST => Ok(Self(bytes.to_string())),
            _ if text.eq_ignore_ascii_case(KEEP_ALL) => Ok(Self(KEEP_ALL.into())),
            _ => Err(format!(
                "expected a size of {}kB or more, such as 100MB, or `{KEEP_ALL}`",
                LEAST_KEEP_LAST / 1000
            )),
        }
    }
}

impl TryFrom<toml::Value> for LogLimit {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::Integer(bytes) => bytes.to_string().parse(),
            other => other.as_str().unwrap_or_default().parse(),
        }
    }
}

pub type AnyDuration = TimeSpan<true>;
pub type PositiveDuration = TimeSpan<false>;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct TimeSpan<const MAY_BE_ZERO: bool>(pub Duration);

impl<const MAY_BE_ZERO: bool> FromStr for TimeSpan<MAY_BE_ZERO> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = Some(parse_duration(text)?).filter(|time| MAY_BE_ZERO || !time.is_zero());
        duration.map(Self).ok_or("expected a duration above 0")
    }
}

impl<const MAY_BE_ZERO: bool> TryFrom<String> for TimeSpan<MAY_BE_ZERO> {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Samples a second, or none. It is a [`Switch`] too, so 1 means the usual rate.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct SampleRate(pub Option<u32>);

impl FromStr for SampleRate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.parse(), text.parse()) {
            (Ok(Switch(is_on)), _) => Ok(Self(is_on.then_some(USUAL_SAMPLE_HZ))),
            (_, Ok(hz @ 2..=5000)) => Ok(Self(Some(hz))),
            _ => Err("expected 2 to 5000 samples a second"),
        }
    }
}

impl TryFrom<toml::Value> for SampleRate {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::Integer(hz) => hz.to_string().parse(),
            toml::Value::Boolean(is_on) => is_on.to_string().parse(),
            other => other.as_str().unwrap_or_default().parse(),
        }
    }
}

pub fn parse_size(text: &str) -> Result<ByteSize, &'static str> {
    text.parse().map_err(|_| "expected a size such as 64MiB")
}

pub fn one_or_many<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a path, or a list of them")]
    enum Paths {
        One(PathBuf),
        Many(Vec<PathBuf>),
    }
    Ok(match Paths::deserialize(from)? {
        Paths::One(path) => vec![path],
        Paths::Many(paths) => paths,
    })
}
