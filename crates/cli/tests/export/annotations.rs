//! Steps, counters, pauses and sampled stacks in the timeline.

use rankscope_rig::job::include;
use rankscope_rig::mpi::Mpi;

use crate::viewer::Timeline;

fn timeline(source: &str, options: &[&str]) -> Option<Timeline> {
    let mpi = Mpi::openmpi()?;
    let job = mpi.job();
    job.record(options, &mpi.launch(2, &[mpi.compile(&job, source, &[&include()])]))
        .expect_success();
    Timeline::of(&job, &[])
}

#[test]
fn steps_counters_and_stacks_have_tracks() {
    let Some(timeline) = timeline("annotated.c", &["--sample"]) else { return };
    let steps = timeline.named(1, "step");
    assert!(steps.iter().map(|slice| slice.number("step")).eq(0..6));
    assert_eq!(timeline.counters.iter().filter(|it| it.name == "residual (counter)").count(), 12);

    let by_id = |id| timeline.slices.iter().find(|slice| slice.id == id);
    let in_main = timeline.named(1, "(asleep)").into_iter().filter(|&asleep| {
        let mut around = std::iter::successors(Some(asleep), |slice| by_id(slice.parent?));
        asleep.thread.ends_with(" stacks") && around.any(|slice| slice.name == "main")
    });
    // It has slept for 900 ms.
    assert!(in_main.map(|slice| slice.dur).sum::<u64>() > 600_000_000);
}

#[test]
fn a_message_has_an_arrow_only_if_neither_end_was_paused() {
    let Some(timeline) = timeline("paused.c", &[]) else { return };
    assert_eq!([timeline.named(0, "MPI_Send").len(), timeline.named(1, "MPI_Recv").len()], [9, 14]);
    let arrows = timeline.arrows();
    let receives = timeline.named(1, "MPI_Recv");
    let places =
        arrows.iter().map(|(_, to)| receives.iter().position(|it| it.id == to.id).unwrap());
    let mut places = Vec::from_iter(places);
    places.sort();
    assert_eq!(places, [0, 1, 7, 8, 9, 10, 11, 12, 13]);
}
