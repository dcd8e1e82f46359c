//! The fuzzer's target: it reads a packed folder as `report` and `status` would.
//!
//! Without the fuzzer, `folder INPUT DIR` unpacks an input to `DIR` and does the same.

#![cfg_attr(fuzzing, no_main)]

use rankscope_analysis::annotations::Annotations;
use rankscope_analysis::findings::Facts;
use rankscope_analysis::gpu::GpuWork;
use rankscope_analysis::profile::Profile;
use rankscope_analysis::samples::Samples;
use rankscope_analysis::traffic::Traffic;
use rankscope_analysis::waits::Waits;
use rankscope_analysis::{clocks, evidence, hang, metrics, survey};
use rankscope_format::layout;
use rankscope_trace::{Membership, Recording, Symbols, World};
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
    for world in Recording::open(dir).into_iter().flat_map(|recording| recording.worlds) {
        let glimpses = world.glimpses(hang::DEFAULT_STUCK_AFTER_NS);
        black_box((
            hang::diagnose(&world, &glimpses, None),
            evidence::of_glimpses(&world, &glimpses),
        ));
        report(world, dir);
    }
}

fn report(mut world: World, dir: &Path) {
    let (histories, mut surveys) = survey::read(&world);
    clocks::align(&mut world, &histories, &mut surveys);
    let (world, histories, surveys) = (&world, &histories, &surveys);
    let membership = &Membership::new(world, histories);
    let symbols = &Symbols::resolve(dir, histories.iter().map(|it| &it.ledger.definitions));
    let traffic = &Traffic::of(world, histories, membership);
    black_box(evidence::warnings(world, histories, surveys, membership, traffic));
    let profile = &Profile::of(world, histories, symbols);
    let gpu = &GpuWork::of(world, histories, surveys, symbols);
    let annotations = &Annotations::of(world, histories);
    let samples = &Samples::of(world, histories, symbols);
    let metrics = &metrics::rows(world, histories, surveys);
    if !world.is_dump() {
        let waits = &Waits::of(world, histories, membership, symbols, None);
        let facts = Facts { world, waits, profile, gpu, annotations, metrics, samples };
        black_box((facts.findings(), waits.rows()));
    }
}
