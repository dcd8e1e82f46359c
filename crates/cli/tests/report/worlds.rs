//! Processes that use a GPU, and never call MPI or NCCL.

use rankscope_format::launch::Launch;
use rankscope_rig::generated::{Recording, SECOND};

#[test]
fn a_lone_process_has_its_kernels_and_no_warning() {
    let recording = Recording::new();
    let mut process = recording.process("node", 7, 0, Launch::default());
    let name = process.name("scale");
    process.kernel(name, 0, 10 * SECOND);
    process.exit();
    let text = recording.text(&[]);
    assert!(
        text.contains("scale") && !text.contains("Warning") && !text.contains("Costliest call"),
        "{text}"
    );
}
