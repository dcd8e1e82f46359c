//! Finds and opens the recording that a command is about.
