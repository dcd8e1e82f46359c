//! The library, called by a program that has threads of its own.

use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{Delay, Job, MILLISECOND};
use tempfile::TempDir;

use crate::report_of;

#[test]
fn all_of_rayons_threads_can_make_a_report_at_once_and_agree() {
    let program = patterns::halo(&[4, 4], 5 * MILLISECOND, 64 << 10, Exchange::Waitall);
    let job = Job { delays: vec![Delay::of(5, 1.0)], ..Job::new(program, 400) };
    let folder = TempDir::new().unwrap();
    job.record(folder.path()).unwrap();

    let alone = report_of(folder.path());
    assert_eq!(alone["findings"][0]["rank"], 5);
    for report in rayon::broadcast(|_| report_of(folder.path())) {
        assert_eq!(report, alone);
    }
}
