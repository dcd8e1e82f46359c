//! Opening generated recordings, whose clocks and worlds are known.

mod clocks;
mod restarts;
