//! The ways in which real jobs communicate. Each is balanced: ranks that work at all do `work`
//! nanoseconds of it in a round.

use crate::Action::{self, *};
use crate::{Message, Program, Shape};
use fastrand::Rng;
use rankscope_format::definition::CommKind;
use rankscope_format::rank::CommRank;

const WORLD: usize = Program::WORLD;

/// How a halo exchange waits for its messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exchange {
    Waitall,
    Wait,
    Test,
    Sendrecv,
}

pub fn message(peer: u32, tag: i32, bytes: u64) -> Message {
    Message { comm: WORLD, peer: CommRank(peer as i32), tag, bytes }
}

/// The same statements on every rank, on lines 10, 20 and so on.
fn everywhere(size: u32, actions: &[Action]) -> Program {
    let mut program = Program::new(size);
    for rank in 0..size {
        (1..).zip(actions).for_each(|(line, &action)| program.push(rank, 10 * line, action));
    }
    program
}

fn of_world(shape: Shape, bytes: u64) -> crate::Collective {
    crate::Collective { comm: WORLD, shape, bytes }
}

/// Each rank works, and swaps faces with its neighbours on a torus with these sides.
pub fn halo(sides: &[u32], work: u64, bytes: u64, exchange: Exchange) -> Program {
    let size = sides.iter().product();
    let mut program = everywhere(size, &[Compute(work)]);
    for rank in 0..size {
        let mut faces = Vec::new();
        let mut stride = 1;
        for &side in sides.iter().filter(|&&side| side > 1) {
            let place = rank / stride % side;
            let [up, down] =
                [1, side - 1].map(|by| rank - place * stride + (place + by) % side * stride);
            for (to, from) in [(up, down), (down, up)] {
                let tag = faces.len() as i32;
                faces.push((message(to, tag, bytes), message(from, tag, bytes)));
            }
            stride *= side;
        }
        let mut push = |line, action| program.push(rank, line, action);
        if exchange == Exchange::Sendrecv {
            faces.iter().for_each(|&(out, back)| push(20, Sendrecv(out, back)));
            continue;
        }
        faces.iter().for_each(|&(_, back)| push(20, Irecv(back)));
        faces.iter().for_each(|&(out, _)| push(30, Isend(out)));
        match exchange {
            Exchange::Wait => (0..2 * faces.len()).for_each(|_| push(40, Wait)),
            Exchange::Test => (0..2 * faces.len()).for_each(|_| push(40, Test)),
            _ => push(40, Waitall),
        }
    }
    program
}

pub fn all_reduce(size: u32, work: u64, bytes: u64) -> Program {
    everywhere(size, &[Compute(work), Collective(of_world(Shape::AllReduce, bytes))])
}

/// An all-reduce that runs beside the second half of the work.
pub fn overlapped_all_reduce(size: u32, work: u64, bytes: u64) -> Program {
    let (half, start) = (Compute(work / 2), Icollective(of_world(Shape::AllReduce, bytes)));
    everywhere(size, &[half, start, half, Wait])
}

pub fn broadcast_and_reduce(size: u32, root: u32, work: u64, bytes: u64) -> Program {
    let shapes = [Shape::Broadcast { root }, Shape::Reduce { root }];
    let [broadcast, reduce] = shapes.map(|shape| Collective(of_world(shape, bytes)));
    everywhere(size, &[broadcast, Compute(work), reduce])
}

/// Each rank takes an item from the one before it, works, and passes it on. All work at once.
pub fn pipeline(size: u32, work: u64, bytes: u64) -> Program {
    let mut program = Program::new(size);
    for rank in 0..size {
        if rank > 0 {
            program.push(rank, 10, Recv(message(rank - 1, 0, bytes)));
        }
        program.push(rank, 20, Compute(work));
        if rank + 1 < size {
            program.push(rank, 30, Send(message(rank + 1, 0, bytes)));
        }
    }
    program
}

/// A pipeline with a barrier after each item, so only one rank works at a time.
pub fn serial_pipeline(size: u32, work: u64, bytes: u64) -> Program {
    let mut program = pipeline(size, work, bytes);
    (0..size).for_each(|rank| program.push(rank, 40, Collective(of_world(Shape::Barrier, 0))));
    program
}

/// Ranks 0 and 1 take turns to work, as do 2 and 3, and so on. `size` is even.
pub fn ping_pong(size: u32, work: u64, bytes: u64) -> Program {
    let mut program = Program::new(size);
    for rank in 0..size {
        let ball = message(rank ^ 1, 0, bytes);
        let mut statements = [(10, Compute(work)), (20, Send(ball)), (30, Recv(ball))];
        statements.rotate_right(rank as usize % 2);
        statements.into_iter().for_each(|(line, action)| program.push(rank, line, action));
    }
    program
}

/// Rank 0 gives every other rank a task, and takes their results as they come.
pub fn master_and_workers(size: u32, work: u64, bytes: u64) -> Program {
    const TASK: i32 = 100;
    const RESULT: i32 = 101;
    let mut program = Program::new(size);
    for worker in 1..size {
        program.push(0, 10, Send(message(worker, TASK, 64)));
        program.push(worker, 30, Recv(message(0, TASK, 64)));
        program.push(worker, 40, Compute(work));
        program.push(worker, 50, Send(message(0, RESULT, bytes)));
    }
    let any = Message { peer: CommRank::ANY, ..message(0, RESULT, bytes) };
    (1..size).for_each(|_| program.push(0, 20, Recv(any)));
    program
}

/// The ranks form rows of `width`. They all-reduce along their row after each of two layers, and
/// then along their column.
pub fn tensor_parallel(kind: CommKind, size: u32, width: u32, work: u64, bytes: u64) -> Program {
    let mut program = Program::new(size);
    let row = |first| program.communicator(kind, first..first + width);
    let rows = Vec::from_iter((0..size).step_by(width as usize).map(row));
    let column = |first| program.communicator(kind, (first..size).step_by(width as usize));
    let columns = Vec::from_iter((0..width).map(column));
    let on_gpu = kind == CommKind::Ccl;
    let all_reduce = |comm| {
        let all = crate::Collective { comm, shape: Shape::AllReduce, bytes };
        if on_gpu { CclAllReduce(all) } else { Collective(all) }
    };
    for rank in 0..size {
        for _layer in 0..2 {
            program.push(rank, 10, if on_gpu { Kernel(work / 2) } else { Compute(work / 2) });
            program.push(rank, 20, all_reduce(rows[(rank / width) as usize]));
        }
        program.push(rank, 30, all_reduce(columns[(rank % width) as usize]));
        program.push(rank, 40, Synchronize);
    }
    program
}

/// The GPUs all-reduce four buckets of gradients, each after its kernels. The host runs ahead.
pub fn data_parallel(size: u32, work: u64, bytes: u64) -> Program {
    let mut program = Program::new(size);
    let comm = program.communicator(CommKind::Ccl, 0..size);
    let bucket = CclAllReduce(crate::Collective { comm, shape: Shape::AllReduce, bytes });
    for rank in 0..size {
        for _bucket in 0..4 {
            program.push(rank, 10, Kernel(work / 4));
            program.push(rank, 20, bucket);
        }
        program.push(rank, 30, Synchronize);
    }
    program
}

/// [`pipeline`] on GPUs.
pub fn pipeline_parallel(size: u32, work: u64, bytes: u64) -> Program {
    let mut program = Program::new(size);
    let comm = program.communicator(CommKind::Ccl, 0..size);
    let item = |peer| Message { comm, ..message(peer, 0, bytes) };
    for rank in 0..size {
        if rank > 0 {
            program.push(rank, 10, CclRecv(item(rank - 1)));
        }
        program.push(rank, 20, Kernel(work));
        if rank + 1 < size {
            program.push(rank, 30, CclSend(item(rank + 1)));
        }
        program.push(rank, 40, Synchronize);
    }
    program
}

/// Sides of a torus of `size` ranks, as even as they can be.
pub fn sides(size: u32, dimensions: u32) -> Vec<u32> {
    let mut rest = size;
    let side = |left: u32| {
        let fits = |side: &u32| rest.is_multiple_of(*side) && side.pow(left) >= rest;
        let side = (1..=rest).find(fits).unwrap_or(1);
        rest /= side;
        side
    };
    (1..=dimensions).rev().map(side).collect()
}

/// One of the MPI patterns, with its name. `size` is even, and at least 4.
pub fn any(size: u32, work: u64, random: &mut Rng) -> (String, Program) {
    let bytes = [256, 4 << 10, 64 << 10][random.usize(..3)];
    let (name, program) = match random.u32(..10) {
        0..3 => {
            let ways = [Exchange::Waitall, Exchange::Wait, Exchange::Sendrecv];
            let (sides, way) = (sides(size, random.u32(1..=3)), ways[random.usize(..ways.len())]);
            (format!("halo {sides:?} by {way:?}"), halo(&sides, work, bytes, way))
        }
        3 => ("all-reduce".into(), all_reduce(size, work, bytes)),
        4 => ("overlapped all-reduce".into(), overlapped_all_reduce(size, work, bytes)),
        5 => {
            let root = random.u32(..size);
            let name = format!("broadcast and reduce at {root}");
            (name, broadcast_and_reduce(size, root, work, bytes))
        }
        6 => ("serial pipeline".into(), serial_pipeline(size, work, bytes)),
        7 => ("ping-pong".into(), ping_pong(size, work, bytes)),
        8 => ("master and workers".into(), master_and_workers(size, work, bytes)),
        _ => ("rows and columns".into(), tensor_parallel(CommKind::Mpi, size, 2, work, bytes)),
    };
    (format!("{name} of {bytes} bytes"), program)
}
