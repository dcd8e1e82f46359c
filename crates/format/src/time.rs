//! Points in time. Each clock has a type of its own, so that two clocks cannot be compared by
//! mistake. A duration is a plain `u64` of nanoseconds.

/// Declares a point in time on one clock.
///
/// Its arithmetic saturates, since a damaged recording may hold any number.
#[macro_export]
macro_rules! time_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);
            pub const MAX: Self = Self(u64::MAX);

            /// The duration from `earlier` to this, or 0 if that is not earlier.
            #[inline(always)]
            pub fn since(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl From<$name> for u64 {
            #[inline(always)]
            fn from(time: $name) -> Self {
                time.0
            }
        }

        impl std::ops::Add<u64> for $name {
            type Output = Self;

            #[inline(always)]
            fn add(self, duration: u64) -> Self {
                Self(self.0.saturating_add(duration))
            }
        }

        impl std::ops::Sub<u64> for $name {
            type Output = Self;

            #[inline(always)]
            fn sub(self, duration: u64) -> Self {
                Self(self.0.saturating_sub(duration))
            }
        }
    };
}

time_type! {
    /// A reading of the processor's counter. Only the hooks and the ring have these, and their
    /// durations are in ticks too.
    Ticks
}

time_type! {
    /// Nanoseconds of `CLOCK_MONOTONIC` on the process's own host.
    LocalTime
}
