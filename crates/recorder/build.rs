//! Writes one exported entry point for each name in the table of traced functions.

use rankscope_format::functions;
use std::fmt::Write;
use std::path::Path;

fn main() {
    let mut exports = String::new();
    for (row, function) in functions::all().iter().enumerate() {
        let name = &function.name;
        writeln!(exports, "export!({name}, {});", 2 * row).unwrap();
        // Fortran bindings call these, and so do other tools.
        if function.api == functions::Api::Mpi {
            writeln!(exports, "export!(P{name}, {});", 2 * row + 1).unwrap();
        }
    }
    writeln!(exports, "pub const EXPORTS: usize = {};", 2 * functions::all().len()).unwrap();
    let out_dir = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    std::fs::write(Path::new(&out_dir).join("exports.rs"), exports).unwrap();

    // The exit and fork handlers must outlive any `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
