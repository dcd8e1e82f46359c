//! Pairs each send with its receive.
