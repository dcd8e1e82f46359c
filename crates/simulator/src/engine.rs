//! Wakes hosts and GPUs in the order of virtual time, until none has anything left to do.

use crate::network::Network;
use crate::rank::{Membership, Rank};
use crate::{Job, Truth};
use fastrand::Rng;
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::members::Members;
use rankscope_format::process::RankSource;
use rankscope_format::rank::CommRank;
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
    let rank = |(rank, memberships)| Rank::new(job, dir, rank, source, memberships, random.fork());
    let mut ranks = (0..).zip(memberships(job)).map(rank).collect::<io::Result<Vec<_>>>()?;
    let mut network = Network::new(&job.machine, &job.program.comms);
    network.to_plan.extend(0..job.program.size());

    let (mut wakeups, mut latest) = (BinaryHeap::new(), 0);
    loop {
        while let Some(number) = network.to_plan.pop() {
            let rank = &mut ranks[number as usize];
            let due = [(rank.stream.plan(&network), Unit::Gpu), (rank.plan(&network), Unit::Host)];
            for (time, unit) in due {
                wakeups.extend(time.map(|time| Reverse((time, number, unit))));
            }
        }
        let Some(Reverse((now, number, unit))) = wakeups.pop() else { break };
        let rank = &mut ranks[number as usize];
        match unit {
            Unit::Gpu => rank.stream.wake(now, &mut network, &mut rank.log)?,
            Unit::Host => rank.wake(now, &mut network)?,
        }
        network.to_plan.push(number);
        latest = latest.max(now);
    }

    let began = ranks.iter().map(|rank| rank.began).min().unwrap_or(0);
    let mut truth = Truth { runtime: latest.saturating_sub(began), ..Truth::default() };
    for rank in ranks {
        truth.events += rank.log.events;
        truth.calls += rank.log.calls;
        truth.ranks.push(rank.close(latest + job.recorder.kill_after)?);
    }
    Ok(truth)
}

/// Each rank's communicators.
fn memberships(job: &Job) -> Vec<Vec<Membership>> {
    let mut memberships = vec![Vec::new(); job.program.ranks.len()];
    for (index, comm) in job.program.comms.iter().enumerate() {
        let (kind, key, size) = (comm.kind, index as u64 + 1, comm.members.len() as u32);
        let (members, device) = match kind {
            CommKind::Ccl => (Members::default(), Some(0)),
            _ => (comm.members.iter().map(|&member| member as i32).collect(), None),
        };
        for (rank, &member) in (0..).map(CommRank).zip(&comm.members) {
            let (members, remote) = (members.clone(), Members::default());
            let comm = Comm { kind, key, alias: None, rank, size, members, remote, device };
            memberships[member as usize].push(Membership { index, comm });
        }
    }
    memberships
}
