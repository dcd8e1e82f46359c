//! Gloo's operations that the program has yet to wait for. Each is a request, as in MPI.

use rankscope_format::event::Token;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Works {
    by_object: FxHashMap<usize, Work>,
    /// DDP lets go of its works, and waits for their futures. These are by its `Reducer`.
    buckets: FxHashMap<usize, Vec<Token>>,
    /// They were destroyed without a wait, mostly on Gloo's own threads. The next call ends them.
    dropped: Vec<Token>,
    /// An object's address is soon reused, so a token is a serial number.
    count: usize,
}

#[derive(Clone, Copy)]
pub struct Work {
    pub token: Token,
    /// For a receive from any source.
    pub open_tag: Option<i32>,
    reducer: Option<usize>,
}

impl Works {
    pub fn add(&mut self, object: usize, open_tag: Option<i32>, reducer: Option<usize>) -> Token {
        self.count += 1;
        let token = Token::new(self.count, 0);
        self.by_object.insert(object, Work { token, open_tag, reducer });
        reducer.inspect(|&it| self.buckets.entry(it).or_default().push(token));
        token
    }

    /// Those that a wait on a work, or on a `Reducer`, is for.
    pub fn awaited(&self, object: usize) -> impl Iterator<Item = Token> {
        let buckets = self.buckets.get(&object).into_iter().flatten().copied();
        buckets.chain(self.by_object.get(&object).map(|work| work.token))
    }

    /// For a wait that has ended them. Returns the work, unless it was a `Reducer`'s wait.
    pub fn complete(&mut self, object: usize) -> Option<Work> {
        if self.buckets.remove(&object).is_some() {
            self.by_object.retain(|_, work| work.reducer != Some(object));
        }
        let work = self.by_object.remove(&object)?;
        if let Some(buckets) = work.reducer.and_then(|it| self.buckets.get_mut(&it)) {
            buckets.retain(|&token| token != work.token);
        }
        Some(work)
    }

    pub fn destroy(&mut self, object: usize) {
        let work = self.by_object.remove(&object).filter(|work| work.reducer.is_none());
        self.dropped.extend(work.map(|work| work.token));
    }

    pub fn take_dropped(&mut self) -> Vec<Token> {
        std::mem::take(&mut self.dropped)
    }
}
