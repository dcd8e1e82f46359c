//! Which Python files are the user's. Frames in the others are passed over.

const BINDINGS: [&str; 5] = ["torch", "cupy", "cupyx", "mpi4py", "nccl"];

pub fn is_users(file: &str) -> bool {
    let package = file.rsplit_once("-packages/").and_then(|(_, path)| path.split('/').next());
    let is_binding = package.is_some_and(|name| BINDINGS.contains(&name));
    !(is_binding || file.starts_with("<frozen") || is_compiled_by_torch(file))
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

#[cfg(test)]
mod tests {
    use super::*;

    const INDUCTORS: &str = "cgi5m6p3fyispftxhasvrs2emwtjushoe4uc6nzhuj2xsg2qvov2.py";

    #[test]
    fn bindings_and_generated_code_are_passed_over() {
        for file in [
            "/usr/lib/python3/dist-packages/mpi4py/util/pkl5.py",
            "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py",
            "<frozen runpy>",
            "<eval_with_key>.3 from /home/train.py:12 in forward",
            &format!("/scratch/cache/gi/{INDUCTORS}"),
        ] {
            assert!(!is_users(file), "{file}");
        }
    }

    #[test]
    fn files_that_only_look_like_them_are_the_users() {
        for file in [
            "/home/torch/train.py",
            "/env/lib/python3.12/site-packages/torchtitan/train.py",
            "<string>",
            "/home/on/config.py",
            &format!("/home/copies/{INDUCTORS}"),
            &format!("/home/c{}.py", "あ".repeat(17)),
        ] {
            assert!(is_users(file), "{file}");
        }
    }
}
