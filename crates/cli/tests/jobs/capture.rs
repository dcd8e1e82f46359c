//! `rankscope capture`, on a real MPI job and against a stand-in CUPTI.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rankscope_format::activity::Activity;
use rankscope_format::capture::{Capture, Kind, REQUEST_FILE, Request};
use rankscope_format::definition::Thread;
use rankscope_format::time::LocalTime;
use rankscope_ledger::Observer;
use rankscope_rig::job::{Job, Outcome, RECORDING, binary, eventually, include};
use rankscope_trace::{RankLog, Recording};

use crate::kernels::{CUPTI, DRIVER, Gpu, Recorded};
use crate::watching::Steered;

fn capture(job: &Job, options: &[&str]) -> Outcome {
    job.execute(&[&[binary(), "capture", RECORDING], options].concat())
}

fn first_rank(job: &Job) -> Option<RankLog> {
    Recording::open(&job.path(RECORDING)).ok()?.worlds.pop()?.ranks.into_iter().next()
}

fn captures(job: &Job) -> Vec<Capture> {
    first_rank(job).map(|rank| rank.definitions().captures).unwrap_or_default()
}

/// The starts of the samples that have a stack.
#[derive(Default)]
struct Samples(Vec<LocalTime>);

impl Observer for Samples {
    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        if let Activity::StackSample(sample) = activity {
            self.0.extend(sample.state.has_stack().then_some(sample.start));
        }
    }
}

#[test]
fn stacks_are_sampled_for_the_time_that_was_asked() {
    let Some(mut steered) = Steered::start(&[], &["--sample=0"]) else { return };
    eventually("steps", || {
        (steered.job.path(RECORDING).exists() && steps(&steered.job) > 2).then_some(())
    });
    let said = capture(&steered.job, &["--sample", "--gpu", "--for=2s"]).expect_success().stdout;
    let [captured, declined, command] = Vec::from_iter(said.lines())[..] else { panic!("{said}") };
    assert_eq!(captured, "--sample, ranks 0-1: captured");
    assert!(declined.starts_with("--gpu, ranks 0-1: declined: it has"), "{declined}");
    thread::sleep(Duration::from_secs(1));
    assert_eq!(steered.finish(), Some(0));

    let job = &steered.job;
    let sampled = captures(job).into_iter().find(|it| it.kind == Kind::Sample).unwrap();
    let mut samples = Samples::default();
    first_rank(job).unwrap().read(&mut samples);
    let allowed = sampled.from - 100_000_000..sampled.until.unwrap() + 500_000_000;
    assert!(samples.0.len() > 10 && samples.0.iter().all(|it| allowed.contains(it)), "{sampled:?}");
    let window = Vec::from_iter(command.split(' ').skip_while(|&word| word != "--from"));
    assert!(job.report_text(&[&window[..], &["--json"]].concat()).contains("nanosleep"));
    assert!(capture(job, &["--sample", "--for=1s"]).stderr.contains("is not running"));
}

fn steps(job: &Job) -> u64 {
    let ranks = Recording::open(&job.path(RECORDING)).ok().and_then(|mut it| it.worlds.pop());
    let ranks = ranks.map(|world| world.ranks).filter(|ranks| ranks.len() == 2).unwrap_or_default();
    ranks.iter().map(|rank| rank.read(&mut ()).ledger.calls / 2).min().unwrap_or(0)
}

#[test]
fn a_request_that_others_could_have_written_is_ignored() {
    let Some(steered) = Steered::start(&[], &[]) else { return };
    let job = &steered.job;
    eventually("steps", || (steps(job) > 2).then_some(()));
    let unix_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let (draft, file) = (job.path("draft"), job.path(RECORDING).join(REQUEST_FILE));
    fs::write(&draft, Request { unix_ns, seconds: 1, kinds: vec![Kind::Sample] }.to_string())
        .unwrap();
    fs::set_permissions(&draft, PermissionsExt::from_mode(0o622)).unwrap();
    fs::rename(draft, &file).unwrap();
    thread::sleep(Duration::from_secs(4));
    assert_eq!(captures(job), []);
    fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    eventually("the capture", || captures(job).pop()?.until);

    if nix::unistd::geteuid().is_root() {
        std::os::unix::fs::chown(job.path(RECORDING).join("rankscope.txt"), Some(12345), None)
            .unwrap();
        assert!(capture(job, &["--sample", "--for=1s"]).stderr.contains("only the user whose job"));
    } else {
        rankscope_testkit::skip::needs("to be root");
    }
}

#[test]
fn kernels_are_traced_during_each_capture_until_another_profiler_comes() {
    let Some(gpu) = Gpu::new() else { return };
    let job = &gpu.job;
    gpu.build("captured.c", &[DRIVER, &include()]);
    thread::scope(|scope| {
        let run = scope.spawn(|| job.record(&["--cupti", CUPTI], &["./captured"]));
        eventually("its log", || first_rank(job));
        let first = capture(job, &["--gpu", "--for=1s"]);
        let second = scope.spawn(|| capture(job, &["--gpu", "--for=40s"]));
        let began = eventually("the second capture", || Some(captures(job).get(1)?.from));
        eventually("its first copy", || {
            Recorded::in_recording_of(job).copies.pop().filter(|it| it.start > began)
        });
        fs::write(job.path("profile"), "").unwrap();
        let (second, third) = (second.join().unwrap(), capture(job, &["--gpu", "--for=1s"]));
        fs::write(job.path("go"), "").unwrap();

        assert_eq!(run.join().unwrap().expect_success().stdout, "0\n");
        assert!(first.expect_success().stdout.starts_with("--gpu, rank 0: captured\nRead it"));
        let other = "the program called cuptiActivityRegisterCallbacks";
        assert!(second.stdout.contains(&format!("cut short: {other}")), "{}", second.stdout);
        assert!(third.stdout.contains(&format!("declined: {other}")) && third.code == Some(1));
    });

    let copies = Recorded::in_recording_of(job).copies;
    let during = |Capture { from, until, .. }: &Capture| {
        let span = *from - 200_000_000..until.unwrap() + 200_000_000;
        copies.iter().filter(|copy| span.contains(&copy.start)).count()
    };
    let counts = Vec::from_iter(captures(job)[..2].iter().map(during));
    assert!(counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] == copies.len(), "{counts:?}");
    let warnings = job.report().warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("only during a capture")),
        "{warnings:?}"
    );
}
