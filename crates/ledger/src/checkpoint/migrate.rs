//! Turns the frozen types of a released checkpoint into today's.

use rankscope_format::activity::{CopyKind, GpuTime, Metric, ThreadState};
use rankscope_format::definition::{CodeLocation, Comm, Device, Frame, Module, Thread};
use rankscope_format::event::{CommId, FrameId, LaneId, ModuleId, NameId, Outcome, SiteId, Token};
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;

pub trait Migrate<To> {
    fn migrate(self) -> To;
}

/// Declares frozen structs, each with a migration to the current one after its `=>`. That goes
/// field by field. Fields that the current one has gained are given their values after a `+`.
macro_rules! frozen_structs {
    ($($name:ident => $current:path {
        $($field:ident: $type:ty),* $(,)?
    } $(+ { $($gained:ident: $value:expr),* })?)*) => {$(
        #[derive(serde::Deserialize)]
        pub struct $name { $($field: $type),* }

        impl Migrate<$current> for $name {
            fn migrate(self) -> $current {
                type Current = $current;
                Current { $($field: self.$field.migrate(),)* $($($gained: $value,)*)? }
            }
        }
    )*};
}
pub(super) use frozen_structs;

/// Batches hold these too, so their bytes can never change. An enum may gain variants at its end.
macro_rules! unchanging {
    ($($type:ty),*) => {$(
        impl Migrate<$type> for $type {
            fn migrate(self) -> Self {
                self
            }
        }
    )*};
}

unchanging!(bool, u8, i32, u32, u64, u128, usize, f64, String, std::ops::Range<u64>);
unchanging!(CommId, FrameId, FunctionId, LaneId, ModuleId, NameId, SiteId, Token);
unchanging!(CommRank, GpuTime, LocalTime, CopyKind, Metric, Outcome, ThreadState);
unchanging!(CodeLocation, Comm, Device, Frame, Module, Thread);

impl Migrate<&'static rankscope_format::functions::Function> for FunctionId {
    fn migrate(self) -> &'static rankscope_format::functions::Function {
        self.function()
    }
}

impl<A: Migrate<B>, B> Migrate<Option<B>> for Option<A> {
    fn migrate(self) -> Option<B> {
        self.map(A::migrate)
    }
}

impl<A: Migrate<X>, B: Migrate<Y>, X, Y> Migrate<(X, Y)> for (A, B) {
    fn migrate(self) -> (X, Y) {
        (self.0.migrate(), self.1.migrate())
    }
}

impl<A: Migrate<X>, B: Migrate<Y>, C: Migrate<Z>, X, Y, Z> Migrate<(X, Y, Z)> for (A, B, C) {
    fn migrate(self) -> (X, Y, Z) {
        (self.0.migrate(), self.1.migrate(), self.2.migrate())
    }
}

/// Every list, set and map is stored as a list.
impl<A: Migrate<To::Item>, To: IntoIterator + FromIterator<To::Item>> Migrate<To> for Vec<A> {
    fn migrate(self) -> To {
        self.into_iter().map(A::migrate).collect()
    }
}
