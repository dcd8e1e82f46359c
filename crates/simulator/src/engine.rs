//! Wakes hosts and GPUs in the order of virtual time, until none has anything left to do.

use crate::network::Network;
use crate::rank::{Rank, Seat};
use crate::{Job, Truth};
use fastrand::Rng;
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::process::RankSource;
use rankscope_format::ranks::Ranks;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    Gpu,
    Host,
}

pub fn run(job: &Job, dir: Option<&Path>) -> io::Result<Truth> {
    let mut random = Rng::with_seed(job.seed);
    let source = if job.program.uses_mpi() { RankSource::Mpi } else { RankSource::Ccl };
    let rank = |(rank, seats)| Rank::new(job, dir, rank, source, seats, random.fork());
    let mut ranks = (0..).zip(seats(job)).map(rank).collect::<io::Result<Vec<_>>>()?;
    let mut network = Network::new(&job.machine, &job.program.comms);
    network.news.extend(0..job.program.size());

    let (mut agenda, mut latest) = (BinaryHeap::new(), 0);
    loop {
        while let Some(number) = network.news.pop() {
            let rank = &mut ranks[number as usize];
            let due = [(rank.stream.plan(&network), Unit::Gpu), (rank.plan(&network), Unit::Host)];
            for (time, unit) in due {
                agenda.extend(time.map(|time| Reverse((time, number, unit))));
            }
        }
        let Some(Reverse((now, number, unit))) = agenda.pop() else { break };
        let rank = &mut ranks[number as usize];
        match unit {
            Unit::Gpu => rank.stream.wake(now, &mut network, &mut rank.log)?,
            Unit::Host => rank.wake(now, &mut network)?,
        }
        network.news.push(number);
        latest = latest.max(now);
    }

    let began = ranks.iter().map(|rank| rank.began).min().unwrap_or(0);
    let mut truth = Truth { runtime: latest - began, ..Truth::default() };
    for rank in ranks {
        truth.events += rank.log.events;
        truth.calls += rank.log.calls;
        truth.ranks.push(rank.close(latest + job.recorder.patience)?);
    }
    Ok(truth)
}

/// Each rank's communicators.
fn seats(job: &Job) -> Vec<Vec<Seat>> {
    let mut seats = vec![Vec::new(); job.program.ranks.len()];
    for (index, comm) in job.program.comms.iter().enumerate() {
        let (kind, key, size) = (comm.kind, index as u64 + 1, comm.members.len() as u32);
        let (members, device) = match kind {
            CommKind::Ccl => (Ranks::default(), Some(0)),
            _ => (comm.members.iter().map(|&member| member as i32).collect(), None),
        };
        for (rank, &member) in (0..).zip(&comm.members) {
            let (members, remote) = (members.clone(), Ranks::default());
            let comm = Comm { kind, key, alias: None, rank, size, members, remote, device };
            seats[member as usize].push(Seat { index, comm });
        }
    }
    seats
}
