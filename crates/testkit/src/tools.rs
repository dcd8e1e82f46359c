//! Finds the programs that tests depend on.

use crate::skip;
use std::env;
use std::path::{Path, PathBuf};

/// A file in the Python environment that `cargo xtask setup` makes.
pub fn in_test_environment(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    root.join("target/test-env").join(path)
}

pub fn python() -> Option<PathBuf> {
    require(in_test_environment("bin/python"))
}

/// One that has PyTorch. `RANKSCOPE_TEST_TORCH` names another.
pub fn python_with_torch() -> Option<PathBuf> {
    let own = || in_test_environment("").with_file_name("torch-env").join("bin/python");
    require(env::var_os("RANKSCOPE_TEST_TORCH").map_or_else(own, PathBuf::from))
}

/// SeaweedFS.
pub fn s3_server() -> Option<PathBuf> {
    require(in_test_environment("").with_file_name("s3-env").join("bin/weed"))
}

/// A file of an installed wheel, such as a header.
pub fn in_wheel(path: &str) -> Option<PathBuf> {
    let versions = in_test_environment("lib").read_dir().into_iter().flatten().flatten();
    let python = versions.map(|entry| entry.path()).find(|it| it.join("site-packages").exists());
    require(python.unwrap_or_default().join("site-packages").join(path))
}

/// A path that exists, or a name on `PATH`. `None` means that the test should be skipped.
pub fn require(tool: impl AsRef<Path>) -> Option<PathBuf> {
    let tool = tool.as_ref();
    let search_path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search_path).map(|dir| dir.join(tool)).find(|path| path.exists());
    if found.is_none() {
        skip::needs(&format!("{}, which `cargo xtask setup` installs", tool.display()));
    }
    found
}

/// The folder that has the real headers of CUDA and NVML.
pub fn cuda_headers() -> Option<PathBuf> {
    let header = |name| in_wheel(&format!("nvidia/cu13/include/{name}"));
    header("cuda.h").and(header("nvml.h"))?.parent().map(PathBuf::from)
}

/// A real trace. They are not in the repository: `RANKSCOPE_TEST_SAMPLES` names their folder.
pub fn sample(name: &str) -> Option<PathBuf> {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/samples");
    let path =
        Path::new(&env::var_os("RANKSCOPE_TEST_SAMPLES").unwrap_or(beside.into())).join(name);
    if !path.exists() {
        skip::needs_sample(name);
    }
    path.exists().then_some(path)
}
