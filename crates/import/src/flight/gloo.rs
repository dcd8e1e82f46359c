//! Gloo's entries. Its collectives run on the host, so one that is open becomes an open call.

/// No thread stands for the main one, which a dump does not name.
pub const THREAD_OF_FINISHED: u32 = 1;

/// Several can be open at once, and a thread's calls cannot overlap.
pub fn thread_of_open(group: u64, number: u64) -> u32 {
    THREAD_OF_FINISHED + 1 + (((group % 1024) << 20) | (number % (1 << 20))) as u32
}
