//! The kernel on a real GPU. Without one, each test says that it was skipped.

use fastrand::Rng;
use rankscope_link::plan::{GRAIN, Operation, Region, Tuning};
use rankscope_link::{Error, Gpu, Launch, Machine, Mesh, Payload};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

fn on_gpu(test: impl FnOnce(&Gpu)) {
    // The ranks of one test need all of the GPU's multiprocessors.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    match Machine::open() {
        Err(error @ Error::NoGpu(_)) => {
            rankscope_testkit::skip::needs_hardware(&format!("a GPU ({error})"))
        }
        machine => test(&machine.unwrap().gpus[0]),
    }
}

/// From a rank, to a rank, a source, a destination, and whether that is registered.
type Message = (u32, u32, Region, Region, bool);

fn prepare(mesh: &mut Mesh, ranks: usize, messages: &[Message]) -> Vec<Launch> {
    let mut operations = vec![Vec::new(); ranks];
    for &(from, to, data, room, is_registered) in messages {
        operations[from as usize].push(Operation::Send { to, data });
        operations[to as usize].push(Operation::Receive { from, data: room, is_registered });
    }
    mesh.prepare(&operations).unwrap()
}

fn between_two(mesh: &mut Mesh, payload: &Payload, is_registered: bool) -> [Launch; 2] {
    let message = (0, 1, payload.source(), payload.destination(), is_registered);
    prepare(mesh, 2, &[message]).try_into().ok().unwrap()
}

fn any_size(random: &mut Rng) -> u64 {
    random.u64(..4 << 20) >> random.u32(..23)
}

/// The host makes and compares the bytes, so this rests on none of our kernels but the one.
#[test]
fn random_batches_arrive_whole() {
    on_gpu(|gpu| {
        for seed in 0..300 {
            let mut random = Rng::with_seed(seed);
            let ranks = random.usize(1..=4);
            let tuning = Tuning {
                most_for_ll: [None, Some(50_000), Some(u64::MAX)][random.usize(..3)],
                channels: 1 << random.u32(..7),
                chunk: GRAIN * random.u32(32..5000),
                ..Tuning::default()
            };
            let mut mesh = Mesh::new(&vec![gpu; ranks], tuning).unwrap();
            (0..4).for_each(|_| random_batch(gpu, &mut mesh, ranks, &mut random, seed));
        }
    });
}

fn random_batch(gpu: &Gpu, mesh: &mut Mesh, ranks: usize, random: &mut Rng, seed: u64) {
    let (mut buffers, mut messages) = (Vec::new(), Vec::new());
    for _ in 0..random.usize(1..=8) {
        let bytes = any_size(random);
        // Each ends with its allocation or soon after, so that compute-sanitizer sees an overrun.
        let [source, room] = [(); 2].map(|()| {
            let (before, after) = (random.u64(..32) * random.u64(..3), 5 * random.u64(..2));
            let mut contents = vec![0; (before + bytes + after) as usize];
            random.fill(&mut contents);
            let memory = gpu.allocate(contents.len() as u64).unwrap();
            memory.write(0, &contents).unwrap();
            (memory, before..before + bytes, contents)
        });
        let [from, to] = [(); 2].map(|()| random.u32(..ranks as u32));
        messages.push((
            from,
            to,
            source.0.region(source.1.clone()),
            room.0.region(room.1.clone()),
            random.bool(),
        ));
        buffers.push((source, room));
    }
    let mut launches = prepare(mesh, ranks, &messages);
    random.shuffle(&mut launches);
    launches.iter().for_each(|launch| mesh.launch(launch).unwrap());
    mesh.finish().unwrap();
    for (((_, from, sent), (memory, to, mut expected)), message) in
        buffers.into_iter().zip(messages)
    {
        expected[to.start as usize..to.end as usize]
            .copy_from_slice(&sent[from.start as usize..from.end as usize]);
        assert!(memory.read(0..memory.bytes).unwrap() == expected, "seed {seed}: {message:?}");
    }
}

#[test]
fn the_check_finds_every_missing_byte_and_any_beside_them() {
    on_gpu(|gpu| {
        let payload = Payload::new((gpu, 3), (gpu, 9), 100_000).unwrap();
        assert_eq!(payload.wrong_bytes().unwrap(), 100_000);
        let mut mesh = Mesh::new(&[gpu], Tuning::default()).unwrap();
        let mut wrong_after = |bytes| {
            let [data, room] =
                [payload.source(), payload.destination()].map(|it| Region { bytes, ..it });
            let launches = prepare(&mut mesh, 1, &[(0, 0, data, room, false)]);
            mesh.launch(&launches[0]).and_then(|()| mesh.finish()).unwrap();
            payload.wrong_bytes().unwrap()
        };
        assert_eq!([wrong_after(99_999), wrong_after(100_000)], [1, 0]);
        assert!((1..=64).contains(&wrong_after(100_064)));
    });
}

#[test]
fn more_than_four_gibibytes_arrive() {
    on_gpu(|gpu| {
        let mut payload = Payload::new((gpu, 0), (gpu, 0), (4 << 30) + 12_345).unwrap();
        let ways = [
            (1, None, false, 1),
            (1, None, true, 1),
            (1, Some(u64::MAX), false, 64),
            (0, None, false, 1),
        ];
        for (to, most_for_ll, is_registered, channels) in ways {
            let tuning = Tuning { most_for_ll, channels, ..Tuning::default() };
            let mut mesh = Mesh::new(&[gpu; 2], tuning).unwrap();
            payload.refresh().unwrap();
            let message = (0, to, payload.source(), payload.destination(), is_registered);
            prepare(&mut mesh, 2, &[message])
                .iter()
                .for_each(|launch| mesh.launch(launch).unwrap());
            mesh.finish().unwrap();
            assert_eq!(payload.wrong_bytes().unwrap(), 0, "{tuning:?}");
        }
    });
}

/// Whole slots are written at the first steps and again 2^32 steps later, with the same flags. In
/// between, small messages pass at the steps from each of `stops`.
fn wrong_after_wrap_around(gpu: &Gpu, stops: &[u64]) -> u64 {
    let tuning = Tuning { most_for_ll: Some(u64::MAX), channels: 1, ..Tuning::default() };
    let mut mesh = Mesh::new(&[gpu; 2], tuning).unwrap();
    let mut pass = |step: Option<u64>, bytes| {
        let payload = Payload::new((gpu, 0), (gpu, 0), bytes).unwrap();
        let [send, receive] = between_two(&mut mesh, &payload, false);
        step.into_iter().for_each(|step| mesh.skip_to_step(step).unwrap());
        // The receiver finds what was left in the slot.
        mesh.launch(&receive).unwrap();
        std::thread::sleep(Duration::from_millis(2));
        mesh.launch(&send).and_then(|()| mesh.finish()).unwrap();
        payload.wrong_bytes().unwrap()
    };
    assert_eq!(pass(None, 8 * (16 << 10)), 0);
    for &stop in stops {
        (0..16).for_each(|step| assert_eq!(pass((step == 0).then_some(stop), 8), 0));
    }
    pass(Some(1 << 32), 8 * (16 << 10))
}

#[test]
fn stale_lines_do_not_survive_the_flags_wrapping_around() {
    on_gpu(|gpu| {
        assert_eq!(wrong_after_wrap_around(gpu, &[(1 << 31) - 16, (1 << 32) - 16]), 0);
        // Without the steps that clean the slots, they would.
        assert!(wrong_after_wrap_around(gpu, &[1 << 20]) > 0);
    });
}

#[test]
fn a_missing_peer_ends_with_a_message() {
    on_gpu(|gpu| {
        let mut payload = Payload::new((gpu, 0), (gpu, 0), 8 << 20).unwrap();
        for (most_for_ll, is_registered) in [(None, false), (None, true), (Some(u64::MAX), false)] {
            let tuning = Tuning { most_for_ll, channels: 4, ..Tuning::default() };
            for alone in [0, 1] {
                let timeout = Duration::from_millis(30);
                let mut mesh = Mesh::new(&[gpu; 2], Tuning { timeout, ..tuning }).unwrap();
                let launches = between_two(&mut mesh, &payload, is_registered);
                (0..20).for_each(|_| mesh.launch(&launches[alone]).unwrap());
                let message = mesh.finish().unwrap_err().to_string();
                let awaited = ["rank 1 to receive", "rank 0 to send"][alone];
                assert!(
                    message.starts_with(&format!(
                        "rank {alone} gave up after 30ms of waiting for {awaited}"
                    )),
                    "{message}"
                );
            }
            // The GPU is none the worse for it.
            let mut mesh = Mesh::new(&[gpu; 2], tuning).unwrap();
            payload.refresh().unwrap();
            between_two(&mut mesh, &payload, is_registered)
                .iter()
                .for_each(|it| mesh.launch(it).unwrap());
            mesh.finish().unwrap();
            assert_eq!(payload.wrong_bytes().unwrap(), 0);
        }
    });
}
