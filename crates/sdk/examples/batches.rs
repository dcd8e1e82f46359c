//! A tool that gets annotations in batches, under each policy: `rankscope run --tool libbatches.so`.

use rankscope_sdk::tool::{self, Context, Domain, Policy, Setup, Tool};

struct Batches(Vec<Context>);

impl Tool for Batches {
    fn initialize(setup: &Setup) -> tool::Result<Self> {
        let mut contexts = Vec::new();
        for (id, policy) in [(1, Policy::Lossless), (2, Policy::Discard)] {
            let buffer = setup.buffer(2, 2, policy, move |batch| {
                (0..batch.dropped).for_each(|_| println!("{policy:?} dropped one"));
                for record in batch.records() {
                    println!("{policy:?} {:?} with id {}", record.name, record.external);
                }
            })?;
            let context = setup.context().select(Domain::ANNOTATION, &["step", "counter"]);
            let context = context.buffer(buffer).build()?;
            context.push_external(id);
            context.start();
            contexts.push(context);
        }
        Ok(Self(contexts))
    }

    fn finalize(&self) {
        println!("popped {:?}", Vec::from_iter(self.0.iter().map(|it| it.pop_external())));
    }
}

rankscope_sdk::tool!(Batches);
