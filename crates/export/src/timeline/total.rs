//! A counter track of the bytes that a rank has sent or received so far.

use super::{Canvas, Counter, Drawing};
use crate::Cut;
use rankscope_format::activity::Number;

pub struct Total {
    counter: Counter,
    bytes: u64,
    /// Since when `bytes` has held. It is drawn once time moves on, so no time has two values.
    since: u64,
    until: u64,
}

impl Total {
    pub fn new(name: &str, cut: &Cut, drawing: &mut Drawing<impl Canvas>) -> Self {
        let counter = drawing.new_counter(name.into(), Counter::BYTES);
        Self { counter, bytes: 0, since: cut.from.0, until: cut.to.0 }
    }

    pub fn add(&mut self, time: u64, bytes: u64, canvas: &mut impl Canvas) {
        if bytes == 0 || time > self.until {
            return;
        }
        if time > self.since {
            self.draw(canvas);
            self.since = time;
        }
        self.bytes = self.bytes.saturating_add(bytes);
    }

    pub fn draw(&self, canvas: &mut impl Canvas) {
        canvas.sample(&self.counter, self.since, Number::Integer(self.bytes));
    }
}
