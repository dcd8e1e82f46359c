//! Joins one thread's samples into a slice for each stretch that a function stays on its stack.

use super::canvas::Slice;

#[derive(Default)]
pub struct Flames<'a> {
    /// With their beginnings, outermost first.
    open: Vec<(&'a str, u64)>,
    /// Of the last sample.
    begin: u64,
    end: u64,
}

impl<'a> Flames<'a> {
    /// `draw` gets each slice that is over, with its depth, and those inside it first.
    pub fn add(
        &mut self,
        stack: &[&'a str],
        begin: u64,
        end: u64,
        mut draw: impl FnMut(u32, Slice<'a>),
    ) {
        let begin = begin.max(self.begin);
        // A sample holds until the next, unless one is missing in between.
        if begin > self.end.saturating_add(end.saturating_sub(begin).min(self.end - self.begin)) {
            self.finish(&mut draw);
        }
        let common =
            self.open.iter().zip(stack).take_while(|(open, name)| open.0 == **name).count();
        self.close(common, begin, draw);
        self.open.extend(stack[common..].iter().map(|&name| (name, begin)));
        (self.begin, self.end) = (begin, end.max(begin));
    }

    pub fn finish(&mut self, draw: impl FnMut(u32, Slice<'a>)) {
        self.close(0, self.end, draw);
    }

    fn close(&mut self, kept: usize, end: u64, mut draw: impl FnMut(u32, Slice<'a>)) {
        for (offset, (name, begin)) in self.open.drain(kept..).enumerate().rev() {
            draw((kept + offset) as u32, Slice::new(name, "sample", Vec::new()).during(begin, end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_lasts_while_the_samples_have_it() {
        let (mut flames, mut drawn) = (Flames::default(), Vec::new());
        let mut draw =
            |depth, it: Slice| drawn.push(format!("{depth} {} {}-{}", it.name, it.begin, it.end));
        for (stack, begin) in
            [(["main", "a"], 0), (["main", "a"], 11), (["main", "b"], 20), (["main", "b"], 70)]
        {
            flames.add(&stack, begin, begin + 10, &mut draw);
        }
        flames.finish(draw);
        assert_eq!(drawn, ["1 a 0-20", "1 b 20-30", "0 main 0-30", "1 b 70-80", "0 main 70-80"]);
    }
}
