//! The kernel, the probes' header and its example compile for both vendors. No GPU is needed.

use rankscope_link::{Compiler, Vendor};
use rankscope_testkit::tools;
use rankscope_vendor::Library;
use std::path::Path;
use std::process::Command;

const KERNEL: &str = "crates/link/src/kernel/send_recv.cu";
const EXAMPLE: &str = "examples/probes/smooth.cu";

/// Returns the output file's contents.
fn compile(compiler: &Path, flags: &[&str], source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut command = Command::new(compiler);
    command
        .current_dir(root)
        .args(flags)
        .args(["-O2", "-Iinclude", source, "-o"])
        .arg(folder.path().join("out"));
    let outcome = command.env("HIP_PLATFORM", "amd").output().unwrap();
    assert!(outcome.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&outcome.stderr));
    std::fs::read(folder.path().join("out")).unwrap()
}

fn holds(code: &[u8], words: &str) -> bool {
    code.windows(words.len()).any(|window| window == words.as_bytes())
}

#[test]
fn the_kernel_by_nvrtc() {
    let Some(nvrtc) = tools::in_wheel("nvidia/cu13/lib/libnvrtc.so.13") else { return };
    // NVRTC asks the loader for this by name, and a wheel's folder is not on its path.
    let files = nvrtc.parent().unwrap().read_dir().unwrap().map(|file| file.unwrap().path());
    for builtins in files.filter(|file| file.to_string_lossy().contains("nvrtc-builtins.so")) {
        Library::open(builtins).unwrap();
    }
    let compiler = Compiler::at(Vendor::Nvidia, &nvrtc).unwrap();
    for target in ["sm_75", "sm_90", "sm_100"] {
        let code = compiler.compile(Some(target)).unwrap_or_else(|error| panic!("{error}"));
        assert!(code.starts_with(b"\x7fELF") && holds(&code, "send_recv"));
    }
    let refusal = compiler.compile(Some("sm_1")).unwrap_err().to_string();
    assert!(refusal.contains("--gpu-architecture"), "{refusal}");
}

#[test]
fn the_example_by_nvcc_with_and_without_probes() {
    let Some(nvcc) = tools::in_wheel("nvidia/cu13/bin/nvcc") else { return };
    compile(
        &nvcc,
        &["-c", "-std=c++14", "--Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"],
        EXAMPLE,
    );
    assert!(holds(&compile(&nvcc, &["--ptx"], EXAMPLE), "%globaltimer"));
    let without =
        String::from_utf8(compile(&nvcc, &["--ptx", "-DRANKSCOPE_NO_PROBES"], EXAMPLE)).unwrap();
    let kernel = without.split(".entry ").find(|entry| entry.starts_with("_Z6smooth")).unwrap();
    assert!(!kernel.contains("%globaltimer") && !kernel.contains("atom."), "{kernel}");
}

#[test]
fn both_by_hipcc() {
    let Some(hipcc) = tools::require("hipcc") else { return };
    // Their warps have 64 and 32 threads.
    let flags = ["-c", "-std=c++17", "-Wall", "--offload-arch=gfx90a", "--offload-arch=gfx1030"];
    for source in [KERNEL, EXAMPLE] {
        assert!(holds(&compile(&hipcc, &flags, source), "amdgcn-amd-amdhsa--gfx90a"));
    }
}
