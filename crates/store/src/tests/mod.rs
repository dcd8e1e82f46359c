mod unreliable;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankscope_format::layout;
use rankscope_simulator::{Job, MILLISECOND, patterns};
use rankscope_trace::{Recording, Remote};
use tempfile::{TempDir, tempdir};

use self::unreliable::Unreliable;
use crate::host_files::{Content, HostFile, Listing};
use crate::{HostFiles, Mirror, Upload};

/// Writes logs of arbitrary bytes, and trims them as the recorder does.
struct Host {
    dir: TempDir,
    /// Each process's newest segment.
    newest: Vec<u32>,
    segment_bytes: u64,
    segments_kept: u32,
    random: fastrand::Rng,
}

impl Host {
    fn new(processes: usize, segment_bytes: u64, segments_kept: u32) -> Self {
        let (dir, random) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
        Self { dir, newest: vec![0; processes], segment_bytes, segments_kept, random }
    }

    fn name(process: usize, segment: u32) -> String {
        layout::segment_name(&layout::stem("host", process as u32, 0), segment)
    }

    fn append(&mut self, process: usize, length: usize) {
        let path = |segment| self.dir.path().join(Self::name(process, segment));
        let segment = &mut self.newest[process];
        if path(*segment).metadata().is_ok_and(|file| file.len() >= self.segment_bytes) {
            *segment += 1;
            if let Some(expired) = segment.checked_sub(self.segments_kept) {
                fs::remove_file(path(expired)).unwrap();
            }
        }
        let mut bytes = vec![0; length];
        self.random.fill(&mut bytes);
        let mut file = File::options().create(true).append(true).open(path(*segment)).unwrap();
        file.write_all(&bytes).unwrap();
    }

    fn list(&self) -> Listing {
        let newest =
            Vec::from_iter((0..).zip(&self.newest).map(|(it, &last)| Self::name(it, last)));
        let files = logs_in(self.dir.path()).into_iter().map(|(name, length)| {
            let (content, is_complete) =
                (Content::File(self.dir.path().join(&name)), !newest.contains(&name));
            (name, HostFile { content, length, is_complete })
        });
        let (dir, taken) = (self.dir.path().into(), Instant::now());
        Listing { dir, taken, files: files.collect(), beating: [].into(), grown: [].into() }
    }
}

/// With their lengths.
fn logs_in(dir: &Path) -> BTreeMap<String, u64> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let files =
        entries.map(|it| (it.file_name().into_string().unwrap(), it.metadata().unwrap().len()));
    files.filter(|(name, _)| layout::parse_segment_name(name).is_some()).collect()
}

fn mirror_of(store: &Arc<Unreliable>) -> (Arc<Mirror>, TempDir) {
    let (url, dir) = ("s3://bucket/job".parse().unwrap(), tempdir().unwrap());
    let mirror =
        Mirror::new(store.bucket(), url, dir.path(), |_, error| panic!("{error}")).unwrap();
    (mirror.into(), dir)
}

#[track_caller]
fn assert_same_bytes(mirror: &Mirror, copy: &Path, original: &Path) {
    for (name, length) in logs_in(copy) {
        let Ok(original) = fs::read(original.join(&name)) else { continue };
        mirror.fetch(&name, 0..length).unwrap();
        assert!(fs::read(copy.join(&name)).unwrap() == original[..length as usize], "{name}");
    }
}

fn stored_bytes(store: &Arc<Unreliable>) -> u64 {
    let in_folder = |folder| store.bucket().list(Some(folder)).unwrap();
    ["bundles", "chunks"].into_iter().flat_map(in_folder).map(|object| object.bytes).sum()
}

#[test]
fn an_uploader_replaces_one_that_has_died() {
    let (store, mut host) = (Unreliable::new(0), Host::new(2, 1000, 2));
    for (name, turns) in [("second", 3), ("first", 20)] {
        (0..turns).for_each(|_| host.append(0, 600));
        host.append(1, 10);
        Upload::new(store.bucket(), name).send(&host.list()).unwrap();
    }
    let (mirror, copy) = mirror_of(&store);
    mirror.refresh().unwrap();
    assert_eq!(logs_in(copy.path()), logs_in(host.dir.path()));
    assert_same_bytes(&mirror, copy.path(), host.dir.path());
}

#[test]
fn failures_and_trimming_change_no_byte_and_leave_no_litter() {
    for seed in 0..6 {
        let (mut random, store) = (fastrand::Rng::with_seed(seed), Unreliable::new(seed));
        let segment_bytes = [64 << 10, 1200 << 10, 5 << 20][seed as usize % 3];
        let (mut host, mut upload) =
            (Host::new(3, segment_bytes, 3), Upload::new(store.bucket(), "up"));
        let (mirror, copy) = mirror_of(&store);
        for turn in 0..120 {
            *store.failure_rate.lock().unwrap() = if (50..60).contains(&turn) { 1.0 } else { 0.1 };
            for (process, most) in [100, 20_000, segment_bytes as usize / 6].into_iter().enumerate()
            {
                host.append(process, random.usize(1..most));
            }
            let listing = host.list();
            // This may trim a segment that has been listed.
            host.append(2, 1000);
            if upload.send(&listing).is_ok() {
                upload.delete_unneeded(true).unwrap();
                if random.u8(..10) == 0 {
                    // Its catalogue names bundles that are gone.
                    assert_same_bytes(&mirror, copy.path(), host.dir.path());
                    mirror.refresh().unwrap();
                }
            }
        }
        *store.failure_rate.lock().unwrap() = 0.0;
        upload.send(&host.list()).unwrap();
        upload.delete_unneeded(true).unwrap();
        mirror.refresh().unwrap();
        let logs = logs_in(host.dir.path());
        assert_eq!(logs_in(copy.path()), logs, "seed {seed}");
        assert_same_bytes(&mirror, copy.path(), host.dir.path());
        assert!(stored_bytes(&store) < 2 * logs.values().sum::<u64>(), "seed {seed}");
    }
}

#[test]
fn deleting_the_folder_deletes_nothing_in_the_store() {
    let store = Unreliable::new(0);
    let (mut host, mut upload) = (Host::new(1, 1 << 20, 3), Upload::new(store.bucket(), "up"));
    layout::create(host.dir.path()).unwrap();
    host.append(0, 1000);
    upload.send(&host.list()).unwrap();
    let saved = tempdir().unwrap();
    fs::rename(host.dir.path(), saved.path()).unwrap();
    std::thread::sleep(Duration::from_millis(20));
    layout::create(host.dir.path()).unwrap();
    host.newest[0] = 1;
    for _ in 0..20 {
        host.append(0, 1000);
        upload.send(&host.list()).unwrap();
        upload.delete_unneeded(true).unwrap();
    }
    let (mirror, copy) = mirror_of(&store);
    mirror.refresh().unwrap();
    assert_eq!(Vec::from_iter(logs_in(copy.path()).into_values()), [1000, 20_000]);
    assert_same_bytes(&mirror, copy.path(), saved.path());
}

/// The manual's figures are from this: half an hour of a host whose 8 ranks record 20 kB a second each.
#[test]
fn a_host_makes_little_more_than_one_request_a_turn() {
    let (store, turns, per_turn) = (Unreliable::new(0), 360, 100_000);
    let (mut host, mut upload) = (Host::new(8, 62_500_000, 16), Upload::new(store.bucket(), "up"));
    for _ in 0..turns {
        (0..8).for_each(|process| host.append(process, per_turn as usize));
        upload.send(&host.list()).unwrap();
        upload.delete_unneeded(true).unwrap();
    }
    let sent = store.take_counts();
    mirror_of(&store).0.refresh().unwrap();
    let opened = store.take_counts();
    println!("{sent:?} {opened:?}");
    assert!(
        sent.puts < turns * 13 / 10 && sent.bytes_put < 8 * turns * per_turn * 7 / 2,
        "{sent:?}"
    );
    assert!(opened.gets <= 25 && opened.bytes_got < 1 << 20, "{opened:?}");
}

#[test]
fn a_snapshot_fetches_little_and_a_reading_all() {
    let (store, dir) = (Unreliable::new(0), tempdir().unwrap());
    Job::new(patterns::all_reduce(2, MILLISECOND, 8), 200_000).record(dir.path()).unwrap();
    let total = logs_in(dir.path()).values().sum::<u64>();
    let listing = HostFiles::new(dir.path(), "host", "up", &|_| true).list();
    Upload::new(store.bucket(), "up").send(&listing).unwrap();

    let (mirror, copy) = mirror_of(&store);
    mirror.refresh().unwrap();
    let recording = Recording::open_with(copy.path(), Some(mirror)).unwrap();
    let original = Recording::open(dir.path()).unwrap().into_world(None).unwrap();
    let calls = Vec::from_iter(original.ranks.iter().map(|it| it.read(&mut ()).ledger.calls));
    let ranks = recording.into_world(None).unwrap().ranks;
    assert_eq!(Vec::from_iter(ranks.iter().map(|it| it.snapshot(0).summary.ledger.calls)), calls);
    let fetched = store.take_counts();
    assert!(fetched.bytes_got < total / 5, "{fetched:?} of {total}");
    let read = Vec::from_iter(ranks.iter().map(|it| it.read(&mut ())));
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.ledger.calls)), calls);
    assert!(read.iter().all(|it| it.gaps.is_empty()));
    assert!(store.take_counts().gets < 30);
}

#[test]
fn a_folder_that_was_copied_into_the_store_is_read() {
    let (store, mut host) = (Unreliable::new(0), Host::new(1, 1 << 20, 3));
    host.append(0, 300_000);
    let name = Host::name(0, 0);
    store.bucket().put(&name, fs::read(host.dir.path().join(&name)).unwrap()).unwrap();
    let (mirror, copy) = mirror_of(&store);
    mirror.refresh().unwrap();
    assert_eq!(logs_in(copy.path()), logs_in(host.dir.path()));
    assert_same_bytes(&mirror, copy.path(), host.dir.path());
}
