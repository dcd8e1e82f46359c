//! What the tests of all crates share: finding the tools that they need, and skipping without them.

#![forbid(unsafe_code)]

pub mod skip;
pub mod tools;
