use super::*;
use proptest::prelude::*;
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::*;
use rankscope_format::functions::{self, Function};
use rankscope_format::log::{Found, Scanner};
use rankscope_format::rank::CommRank;
use rankscope_format::testing::{Event, Events, any_events, play, seeded};

const WORLD: CommId = CommId(1);

/// A ledger's totals, in a form that can be compared.
pub fn summary(ledger: &Ledger) -> (u64, u64, LocalTime, Vec<String>) {
    let mut rows = Vec::from_iter(ledger.channels().map(|channel| format!("{channel:?}")));
    rows.extend(ledger.sites().map(|site| format!("{site:?}")));
    rows.sort();
    (ledger.calls, ledger.lost, ledger.latest, rows)
}

/// As its first member sees it.
pub fn comm_of(members: &[i32]) -> Comm {
    Comm {
        kind: CommKind::Mpi,
        key: 1,
        alias: None,
        rank: CommRank(0),
        size: members.len() as u32,
        members: members.iter().copied().collect(),
        remote: Default::default(),
        device: None,
    }
}

/// One thread's calls, a nanosecond apart.
#[derive(Default)]
struct Program(Events);

impl Program {
    fn push(&mut self, event: impl FnOnce(LocalTime) -> Event) -> &mut Self {
        self.0.push((LaneId(1), event(LocalTime(self.0.len() as u64))));
        self
    }

    /// `bytes` is what a send sends, and what anything else has room for.
    fn enter(
        &mut self,
        name: &str,
        (peer, tag): (i32, i32),
        bytes: u64,
        arguments: &[Token],
    ) -> &mut Self {
        let Function { id: function, role, .. } = *functions::named(name).unwrap();
        let (sent, received) = if role == functions::Role::Send { (bytes, 0) } else { (0, bytes) };
        let enter = Enter {
            site: SiteId(function.0),
            function,
            comm: WORLD,
            peer: CommRank(peer),
            tag,
            sent,
            received,
            ..Enter::default()
        };
        self.push(|time| {
            Event::Enter(Enter { time, ..enter }, arguments.iter().map(|token| token.0).collect())
        })
    }

    fn on(&mut self, name: &str, requests: &[Token]) -> &mut Self {
        self.enter(name, (CommRank::NONE.0, 0), 0, requests)
    }

    fn status(
        &mut self,
        request: Token,
        outcome: Outcome,
        (source, tag): (i32, i32),
        bytes: u64,
    ) -> &mut Self {
        self.push(|time| {
            Event::Status(Status { time, request, outcome, source: CommRank(source), tag, bytes })
        })
    }

    fn exit(&mut self, made: Token) -> &mut Self {
        self.push(|time| Event::Exit(Exit { time, made, ..Exit::default() }))
    }

    fn wait(&mut self, request: Token, envelope: (i32, i32), bytes: u64) -> &mut Self {
        self.on("MPI_Wait", &[request])
            .status(request, Outcome::Completed, envelope, bytes)
            .exit(Token::NONE)
    }

    fn run(&self) -> (Ledger, Observed) {
        let (mut ledger, mut seen) = (Ledger::default(), Observed::default());
        play(&self.0, &mut ledger.sink(&mut seen));
        ledger.sink(&mut seen).finish(LocalTime(1000));
        (ledger, seen)
    }
}

#[derive(Default)]
struct Observed {
    messages: Vec<Message>,
    endings: Vec<CallEnd>,
}

impl Observer for Observed {
    fn message(&mut self, message: &Message) {
        self.messages.push(*message);
    }

    fn call(&mut self, _: &rankscope_format::definition::Thread, _: &Call, ending: CallEnd) {
        self.endings.push(ending);
    }
}

fn bytes_of(ledger: &Ledger, name: &str) -> (u64, u64) {
    let site = ledger.sites().find(|site| site.function.name == name).unwrap();
    (site.sent, site.received)
}

#[test]
fn a_wildcard_receive_is_credited_with_what_arrived() {
    let request = Token::new(9, 0);
    let (ledger, seen) = Program::default()
        .enter("MPI_Irecv", (CommRank::ANY.0, ANY_TAG), 800, &[])
        .exit(request)
        .wait(request, (3, 7), 24)
        .run();
    assert_eq!(bytes_of(&ledger, "MPI_Irecv"), (0, 24));
    let [
        Message {
            peer: CommRank(3),
            tag: 7,
            bytes: 24,
            posted: CallPoint { call: 0, .. },
            completed: Some(CallPoint { call: 1, .. }),
            ..
        },
    ] = seen.messages[..]
    else {
        panic!("{:?}", seen.messages)
    };
}

#[test]
fn sends_that_share_a_handle_are_told_apart_by_their_variables() {
    let requests = [0x100, 0x108, 0x110].map(|variable| Token::new(9, variable));
    let mut program = Program::default();
    for (tag, request) in (0..).zip(requests) {
        program.enter("MPI_Isend", (1, tag), 8, &[]).exit(request);
    }
    // The last is waited for through a copy of its handle.
    let (_, seen) = program
        .wait(requests[1], (0, 0), 0)
        .wait(requests[0], (0, 0), 0)
        .wait(Token::new(9, 0x200), (0, 0), 0)
        .run();
    let ended = seen.messages.iter().map(|message| (message.tag, message.completed.unwrap().call));
    assert_eq!(Vec::from_iter(ended), [(1, 3), (0, 4), (2, 5)]);
}

#[test]
fn a_persistent_request_counts_once_for_each_start() {
    let request = Token::new(9, 0);
    let mut program = Program::default();
    program.enter("MPI_Send_init", (1, 0), 8, &[]).exit(request).wait(request, (0, 0), 0);
    for _ in 0..3 {
        program.on("MPI_Start", &[request]).exit(Token::NONE).wait(request, (0, 0), 0);
    }
    let (ledger, seen) = program.run();
    assert_eq!(
        (bytes_of(&ledger, "MPI_Send_init"), bytes_of(&ledger, "MPI_Start")),
        ((0, 0), (24, 0))
    );
    assert_eq!(seen.messages.len(), 3);
}

#[test]
fn a_persistent_collective_keeps_its_number_and_counts_its_starts() {
    let (first, second) = (Token::new(8, 0), Token::new(9, 0));
    let mut program = Program::default();
    program.push(|_| Event::Define(Definition::Comm(WORLD, comm_of(&[0, 1]))));
    program.on("MPI_Allreduce_init", &[]).exit(first).on("MPI_Barrier_init", &[]).exit(second);
    program.on("MPI_Start", &[second]).exit(Token::NONE).wait(second, (0, 0), 0);
    program.on("MPI_Startall", &[second, first]).exit(Token::NONE).on("MPI_Barrier", &[]);
    let mut ledger = Ledger::default();
    play(&program.0, &mut ledger.sink(&mut ()));
    let mut open = Vec::from_iter(ledger.open_transfers().map(|it| (it.collective, it.starts)));
    open.sort();
    assert_eq!(open, [(Some(0), 1), (Some(1), 2), (Some(2), 0)]);
    let starts = &ledger.definitions.comms[&WORLD].starts;
    assert_eq!([0, 1, 2].map(|number| starts.of(number)), [Some(1), Some(2), None]);
}

#[test]
fn a_size_that_is_guessed_is_declared() {
    let request = Token::new(9, 0);
    let from_anyone_with_a_blank_status = [CommRank::ANY.0 as u64, 3, 1].map(Token);
    let run = |arguments: &[Token]| {
        let mut program = Program::default();
        program.enter("MPI_Isendrecv", (1, 3), 36, arguments).exit(request);
        let (ledger, _) = program.wait(request, (0, 3), 8).run();
        (bytes_of(&ledger, "MPI_Isendrecv").1, ledger.definitions.notes.len())
    };
    assert_eq!(run(&from_anyone_with_a_blank_status), (36, 1));
    assert_eq!(run(&from_anyone_with_a_blank_status[..2]), (8, 0));
}

#[test]
fn a_cancelled_send_is_no_message() {
    let request = Token::new(9, 0);
    for (function, doubts) in [("MPI_Wait", 0), ("MPI_Request_free", 1)] {
        let mut program = Program::default();
        program.enter("MPI_Isend", (1, 0), 8, &[]).exit(request);
        let (ledger, seen) = program
            .on(function, &[request])
            .status(request, Outcome::Cancelled, (0, 0), 0)
            .exit(Token::NONE)
            .run();
        assert_eq!((bytes_of(&ledger, "MPI_Isend"), seen.messages.len()), ((0, 0), 0));
        assert_eq!(ledger.definitions.notes.len(), doubts);
    }
}

#[test]
fn a_call_without_an_exit_is_abandoned_or_still_open() {
    let (ledger, seen) = Program::default()
        .enter("MPI_Send", (1, 0), 8, &[])
        .enter("MPI_Ssend", (1, 0), 4, &[])
        .run();
    assert_eq!(
        seen.endings,
        [CallEnd::Abandoned { time: LocalTime(0) }, CallEnd::StillOpen { time: LocalTime(1000) }]
    );
    assert_eq!((bytes_of(&ledger, "MPI_Send"), bytes_of(&ledger, "MPI_Ssend")), ((0, 0), (4, 0)));
}

#[test]
fn using_up_tags_and_communicators_takes_bounded_memory() {
    let mut ledger = Ledger::default();
    let members = [4, 6].into_iter().collect();
    let comm = Comm {
        kind: CommKind::Mpi,
        key: 0,
        alias: None,
        rank: CommRank(0),
        size: 2,
        members,
        remote: Default::default(),
        device: None,
    };
    for round in 0..20_000 {
        let mut program = Program::default();
        program.enter("MPI_Send", (1, round), 8, &[]).exit(Token::NONE);
        let id = CommId(2 + round as u32);
        let Event::Enter(on_world, _) = program.0[0].1 else { unreachable!() };
        program.push(|_| Event::Define(Definition::Comm(id, comm.clone())));
        program.push(|_| Event::Enter(Enter { comm: id, ..on_world }, vec![])).exit(Token::NONE);
        program.push(|_| Event::Define(Definition::CommFreed(id)));
        play(&program.0, &mut ledger.sink(&mut ()));
        ledger.compact(Limits::RECORDER);
    }
    assert!(ledger.channels().count() < 5000 && ledger.definitions.comms.len() < 300);
    assert_eq!(ledger.channels().map(|(_, volume)| volume.bytes).sum::<u64>(), 20_000 * 16);
    assert!(
        ledger
            .channels()
            .all(|(channel, _)| channel.peer.0 == if channel.comm == CommId::NONE { 6 } else { 1 })
    );
}

#[test]
fn merged_tags_keep_their_call_only_if_it_is_the_same_for_all() {
    for (last, keeps_it) in [("MPI_Send", true), ("MPI_Ssend", false)] {
        let mut program = Program::default();
        (0..9).for_each(|tag| _ = program.enter("MPI_Send", (1, tag), 8, &[]).exit(Token::NONE));
        let mut traffic = program.enter(last, (1, 9), 8, &[]).exit(Token::NONE).run().0.traffic;
        traffic.merge_tags_beyond(1);
        let kept =
            traffic.channels.entries().iter().map(|(it, totals)| (it.tag, totals.row.is_some()));
        assert_eq!(Vec::from_iter(kept), [(MERGED_TAGS, keeps_it)]);
    }
}

fn through_checkpoint(ledger: &Ledger) -> Ledger {
    let mut bytes = Vec::new();
    log::open_segment(&Default::default(), ledger, &mut bytes);
    let mut scanner = Scanner::new(&bytes);
    scanner.advance();
    let Found::Block(block) = scanner.advance() else { panic!() };
    Ledger::from_checkpoint(&block).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_checkpoint_stands_for_all_before_it(events in any_events(200), at: prop::sample::Index) {
        let (before, after) = events.split_at(at.index(events.len() + 1));
        let mut whole = Ledger::default();
        play(before, &mut whole.sink(&mut ()));
        let resumed = through_checkpoint(&whole);
        let [whole, resumed] = [whole, resumed].map(|mut ledger| {
            play(after, &mut ledger.sink(&mut ()));
            ledger.sink(&mut ()).finish(LocalTime::ZERO);
            summary(&ledger)
        });
        prop_assert_eq!(whole, resumed);
    }
}
