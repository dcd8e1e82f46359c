//! Writes one exported entry point for each name in the table of traced functions.

#[path = "src/convention.rs"]
mod convention;
#[allow(dead_code)]
#[path = "src/form.rs"]
mod form;
#[allow(dead_code)]
#[path = "src/torch/symbols.rs"]
mod torch_symbols;

use convention::Convention;
use form::Form;
use rankscope_format::functions::{self, Api, RCCL_TABLE};
use std::fmt::Write;
use std::path::Path;
use torch_symbols::{Kind, SYMBOLS};

/// Calls that can take less than a microsecond, and come by the million. Each gets a hook of its
/// own, and shares it with all functions of the same form.
const FREQUENT: [&str; 18] = [
    "MPI_Send",
    "MPI_Isend",
    "MPI_Recv",
    "MPI_Irecv",
    "MPI_Send_c",
    "MPI_Recv_c",
    "MPI_Wait",
    "MPI_Waitall",
    "MPI_Test",
    "MPI_Testany",
    "MPI_Testsome",
    "MPI_Iprobe",
    "MPI_Allreduce",
    "ncclGroupStart",
    "ncclGroupEnd",
    "ncclSend",
    "ncclRecv",
    "ncclAllReduce",
];

fn main() -> std::fmt::Result {
    let is_arm = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|it| it == "aarch64");
    let convention = if is_arm { &Convention::AARCH64 } else { &Convention::X86_64 };
    let frequent = FREQUENT.map(|name| Form::of(functions::named(name).expect(name), convention));
    let (mut exports, mut slots) = (String::new(), vec![String::new(); RCCL_TABLE.len()]);
    for (row, function) in functions::all().iter().enumerate() {
        if function.api == Api::Torch {
            continue;
        }
        let (name, own) = (&function.name, Form::of(function, convention));
        let form = frequent.iter().position(|form| *form == own).unwrap_or(frequent.len());
        let enter = format!("enter::<{form}>");
        writeln!(exports, "entry!(#[unsafe(no_mangle)] {name}, {}, {enter});", 2 * row)?;
        // Fortran bindings call these, and so do other tools.
        if function.api == Api::Mpi {
            writeln!(exports, "entry!(#[unsafe(no_mangle)] P{name}, {}, {enter});", 2 * row + 1)?;
        } else if let Some(slot) = RCCL_TABLE.iter().position(|slot| slot == name) {
            writeln!(exports, "entry!(slot_{slot}, {}, {enter});", 2 * row + 1)?;
            slots[slot] = format!("(Export({}), slot_{slot})", 2 * row + 1);
        }
    }
    for (number, (name, kind)) in SYMBOLS.iter().enumerate() {
        let enter = if let Kind::Call(..) = kind { "call" } else { "observer" };
        writeln!(exports, "entry!(#[unsafe(no_mangle)] {name}, {number}, enter_torch_{enter});")?;
    }
    let of_slots = r#"&[(Export, unsafe extern "C-unwind" fn())]"#;
    writeln!(exports, "pub const TABLE_ENTRIES: {of_slots} = &[{}];", slots.join(", "))?;
    writeln!(exports, "pub const EXPORTS: usize = {};", 2 * functions::all().len())?;
    let imports =
        "use rankscope_format::functions::{Api::*, Completes::*, Mode::*, Pattern::*, Role::*};";
    writeln!(exports, "pub const FREQUENT_FORMS: &[Form] = {{ {imports} &{frequent:?} }};")?;
    let out_dir = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    std::fs::write(Path::new(&out_dir).join("exports.rs"), exports).expect("OUT_DIR is writable");

    // The exit and fork handlers must outlive any `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // The job's exceptions pass through our frames, so those must use the job's unwinder. A linker
    // that would put in one of its own, as zig's does, has to be given the library.
    if let Ok(libgcc) = std::env::var("RANKSCOPE_LIBGCC_S") {
        println!("cargo::rustc-link-arg-cdylib={libgcc}");
    }
    println!("cargo::rerun-if-env-changed=RANKSCOPE_LIBGCC_S");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
