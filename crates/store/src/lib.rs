//! Uploads a recording to object storage, and reads it from there.
//!
//! Objects cannot be appended to, and each request has a price. So a host's [`Upload`] sends what all
//! of its logs have gained as one *bundle*, which ends with an *index* of where all of their bytes are.
//! A file's older bytes move into *chunks* of its own, which are deleted with it. A [`Mirror`] is a
//! folder that fetches from those as it is read.
#![forbid(unsafe_code)]

mod bucket;
mod catalogue;
mod host_files;
mod http;
mod index;
mod mirror;
#[cfg(test)]
mod tests;
mod upload;

pub use bucket::{Bucket, Error, Url};
pub use host_files::HostFiles;
pub use mirror::Mirror;
pub use upload::{INTERVAL, Upload};
