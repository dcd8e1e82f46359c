//! What is particular to 64-bit Arm.

pub const OLD_SYSTEM_CALLS: &[(libc::c_long, &str, bool)] = &[];

/// The architecture gives all cores one timer, with a steady rate. Where a chip's is faulty, the
/// kernel traps the reads and answers them itself.
pub fn distrust_of_counter() -> Option<&'static str> {
    None
}
