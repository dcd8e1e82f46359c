//! Writes MPI's communicators and calls as the recorder would have.

use super::ProcessWriter;
use crate::mpi::{Call, Communicator, Site, Transfer};
use rankscope_format::definition::{CodeLocation, Comm, CommKind, Definition};
use rankscope_format::event::{CommId, Enter, Exit, NameId, Outcome, Sink, SiteId, Status, Token};
use rankscope_format::functions::{Mode, Role};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;

fn request(call: usize) -> Token {
    Token::new(call + 1, 0)
}

fn status(time: LocalTime, request: Token, transfer: &Transfer) -> Status {
    let outcome = if transfer.is_cancelled { Outcome::Cancelled } else { Outcome::Completed };
    let (source, tag, bytes) = (transfer.from.rank, transfer.from.tag, transfer.received);
    Status { time, request, outcome, source, tag, bytes }
}

impl ProcessWriter<'_> {
    pub(super) fn define_mpi_comms(&mut self) {
        for (comm, id) in self.process.mpi.comms.iter().zip((1..).map(CommId)) {
            let Communicator { key, rank, size, members, remote, name } = comm.clone();
            let comm = Comm {
                kind: CommKind::Mpi,
                key,
                alias: None,
                rank,
                size,
                members,
                remote,
                device: None,
            };
            self.define(Definition::Comm(id, comm));
            name.into_iter().for_each(|name| self.define(Definition::CommName(id, name)));
        }
    }

    pub(super) fn enter_mpi(&mut self, time: LocalTime, index: usize) {
        let call = &self.process.mpi.calls[index];
        let Transfer { comm, to, from, root, sent, received, .. } = call.transfer;
        let (peer, tag) = match call.function.role {
            Role::Send | Role::SendRecv => (to.rank, to.tag),
            Role::Recv | Role::MatchedRecv | Role::Probe | Role::MatchedProbe => {
                (from.rank, from.tag)
            }
            _ => (root, 0),
        };
        let arguments = match call.function.role {
            Role::SendRecv => vec![from.rank.0 as u64, from.tag as u64],
            _ => call.completes.iter().map(|&made_by| request(made_by as usize).0).collect(),
        };
        let (lane, site, function) =
            (self.lane(call.thread), self.mpi_site(call), call.function.id);
        let enter = Enter { time, site, function, depth: 0, comm, peer, tag, sent, received };
        self.log.events().enter(lane, &enter, &arguments);
    }

    pub(super) fn leave_mpi(&mut self, time: LocalTime, index: usize) {
        let calls = &self.process.mpi.calls;
        let Call { thread, function, ref transfer, ref completes, .. } = calls[index];
        let lane = self.lane(thread);
        if function.mode == Mode::Blocking && transfer.from.rank != CommRank::NONE {
            self.log.events().status(lane, &status(time, Token::NONE, transfer));
        }
        for made_by in completes.iter().map(|&it| it as usize) {
            self.log
                .events()
                .status(lane, &status(time, request(made_by), &calls[made_by].transfer));
        }
        let made = if function.mode == Mode::Nonblocking { request(index) } else { Token::NONE };
        self.log.events().exit(lane, &Exit { time, made, ..Exit::default() });
    }

    fn mpi_site(&mut self, call: &Call) -> SiteId {
        let key = (call.function.id, call.site);
        if let Some(&known) = self.mpi_sites.get(&key) {
            return known;
        }
        let text = |name: NameId| self.names[name.0 as usize - 1].to_string();
        let location = call.site.map_or(CodeLocation::Unknown, |Site { function, file, line }| {
            CodeLocation::Source { file: text(file), line, function: text(function) }
        });
        let site = self.site(call.function.id, location);
        *self.mpi_sites.entry(key).or_insert(site)
    }
}
