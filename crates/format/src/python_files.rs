//! Which Python files are the user's. Frames in the others are passed over.

/// The last one wraps PyTorch's deprecated collectives.
const BINDINGS: [&str; 6] = ["torch", "cupy", "cupyx", "mpi4py", "nccl", "typing_extensions.py"];

/// Whether it belongs to any package, or to Python itself.
pub fn is_library(file: &str) -> bool {
    file.contains("-packages/") || !is_users(file)
}

/// Whether a call from it is a call site. A package's is, unless that package is a binding.
pub fn is_users(file: &str) -> bool {
    match file.rsplit_once("-packages/").and_then(|(_, path)| path.split('/').next()) {
        Some(package) => !BINDINGS.contains(&package),
        None => !is_standard_library(file) && !is_compiled_by_torch(file),
    }
}

/// It stands between the user and a binding in a `with` statement, or in a pool of threads.
fn is_standard_library(file: &str) -> bool {
    let is_version = |name: &str| name.parse::<u8>().is_ok();
    let mut after = ["/lib/python3.", "/lib64/python3."].iter().flat_map(|it| file.rsplit_once(it));
    file.starts_with("<frozen")
        || after.any(|(_, rest)| rest.split('/').next().is_some_and(is_version))
}

/// Such names mean nothing to the user, and can differ between ranks that run the same line.
fn is_compiled_by_torch(file: &str) -> bool {
    // Inductor's cache can be anywhere, so it is known by its shape: `ab/cab<49 more>.py`.
    let mut parts = file.rsplit('/');
    let hash = parts.next().and_then(|name| name.strip_prefix('c')?.strip_suffix(".py"));
    let is_base32 = |hash: &str| hash.bytes().all(|it| matches!(it, b'a'..=b'z' | b'2'..=b'7'));
    let is_inductors = hash.is_some_and(|hash| {
        hash.len() == 51 && is_base32(hash) && parts.next() == Some(&hash[..2])
    });
    is_inductors || file.starts_with("<eval_with_key>")
}
