//! CUDA's and HIP's drivers and compilers, found at run time. Their functions come in pairs that
//! differ only in name, so one table serves both.

/// Declares a table with a field for each pair of functions. They all return a status.
macro_rules! pairs {
    ($table:ident { $($field:ident = $nvidia:literal | $amd:literal ($($type:ty),*);)* }) => {
        pub(super) struct $table {
            $(pub(super) $field: Function<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl $table {
            fn bind(vendor: Vendor, library: &Library) -> Result<Self> {
                // SAFETY: the types are those of both vendors' headers.
                unsafe { Ok(Self { $($field: Function::find(library, vendor.choose($nvidia, $amd))?,)* }) }
            }
        }
    };
}

/// Calls a [`Function`], and has `$owner.check` turn its status into a `Result`. The
/// first form is for one in `$owner.api`.
macro_rules! call {
    ($owner:ident.$field:ident($($argument:expr),*)) => {
        call!($owner, $owner.api.$field $(, $argument)*)
    };
    ($owner:expr, $function:expr $(, $argument:expr)*) => {
        $owner.check($function.name, ($function.address)($($argument),*))
    };
}

mod compiler;
mod device;
mod driver;

pub use compiler::Compiler;
pub use device::{Device, Memory, Stream};
pub use driver::Driver;

use crate::Result;
use rankscope_vendor::Library;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

struct Function<F> {
    name: &'static str,
    address: F,
}

impl<F> Function<F> {
    /// # Safety
    /// `F` must be the function's type.
    unsafe fn find(library: &Library, name: &'static str) -> Result<Self> {
        let address = library.function(name)?;
        // SAFETY: the caller's promise.
        Ok(Self { name, address: unsafe { std::mem::transmute_copy(&address) } })
    }
}

impl Vendor {
    fn choose<T>(self, nvidia: T, amd: T) -> T {
        if self == Self::Nvidia { nvidia } else { amd }
    }

    /// Each of `names` on the loader's path, and in the vendor's toolkit.
    fn places(self, names: impl Iterator<Item = String>) -> Vec<PathBuf> {
        let (variables, usual, lib) = self.choose(
            (["CUDA_HOME", "CUDA_PATH"], "/usr/local/cuda", "lib64"),
            (["ROCM_PATH", "HIP_PATH"], "/opt/rocm", "lib"),
        );
        let roots = variables.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let roots = roots.filter(|root| root.is_absolute()).chain([usual.into()]);
        let folders = roots.map(|root| root.join(lib));
        let folders = Vec::from_iter([PathBuf::new()].into_iter().chain(folders));
        names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name))).collect()
    }
}
