//! The fuzzer's target: it reads a packed folder as `report` and `status` would.
//!
//! Without the fuzzer, `folder INPUT DIR` unpacks an input to `DIR` and does the same.

#![cfg_attr(fuzzing, no_main)]

use rankscope_analysis::Report;
use rankscope_analysis::hang::Diagnosis;
use rankscope_format::layout;
use rankscope_model::{Model, Snapshot};
use rankscope_trace::Recording;
use std::hint::black_box;
use std::path::Path;

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bundle: &[u8]| read(bundle, tempfile::tempdir().unwrap().path()));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let [_, input, dir] = &Vec::from_iter(std::env::args())[..] else {
        return Err(std::io::Error::other("usage: folder INPUT DIR"));
    };
    std::fs::create_dir(dir)?;
    read(&std::fs::read(input)?, dir.as_ref());
    Ok(())
}

fn read(bundle: &[u8], dir: &Path) {
    // On one thread, an input always takes the same path.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(1).build_global();
    rankscope_fuzz::unpack(bundle, dir).expect("the folder can be written");
    let imported = dir.join(".imported");
    let dir = if layout::is_recording(dir) {
        dir
    } else {
        let job = rankscope_import::Files::find(&[dir.into()]).and_then(|it| it.read(&|_| ()));
        let _ = job.map(|job| job.map(|job| job.write(&imported)));
        &imported
    };
    let worlds = || Recording::open(dir).into_iter().flat_map(|recording| recording.worlds);
    for world in worlds() {
        black_box(Diagnosis::of(&Snapshot::of(world, None)));
    }
    for world in worlds() {
        black_box(Report::of(&Model::of(world)));
    }
}
