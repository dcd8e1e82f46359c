//! In words, what decided the verdict beyond who waits for whom.

use rankscope_analysis::hang::{
    CommName, Divergence, DivergencePoint, Fact, HeldLock, Naming, NearMiss, Side,
    StalledConnection, capitalized,
};
use rankscope_format::event::ANY_TAG;
use rankscope_format::rank::WorldRank;

use super::mentions::Mentions;
use super::prose::listed;
use super::{Status, names};
use crate::text;

const MOST_ORIGINS: usize = 3;

impl Status {
    pub(super) fn facts(&self) -> Vec<String> {
        let facts = self.diagnosis.facts.iter().flat_map(|fact| match fact {
            Fact::NearMiss(miss) => vec![self.near_miss(miss)],
            &Fact::Unbuffered(rank, bytes) => vec![format!(
                "{}'s send of {} is over MPI's eager limit, or its buffers are full, so it waits for its receive.",
                capitalized(&self.rank(rank)),
                text::counted(bytes, "byte")
            )],
            Fact::Lock(waiter, window, lock) => vec![self.lock(*waiter, *window, lock)],
            &Fact::Connection(StalledConnection { from, to, sent, arrived }) => vec![format!(
                "The connection from {} to {} does not move: of {} handed to the network, {} arrived.",
                self.with_hosts(&[from]),
                self.with_hosts(&[to]),
                text::counted(sent, "piece"),
                text::count(arrived)
            )],
            Fact::Mismatch(mismatch) => {
                let line = format!("Its results may be wrong, since ranks differed {}.", self.point(mismatch));
                [line].into_iter().chain(listed(&self.sides(mismatch), String::clone)).collect()
            }
            Fact::Divergence(divergence) => {
                let mut lines = self.divergence(divergence);
                lines[0].insert_str(0, "This may matter too: ");
                lines
            }
        });
        let comms = Mentions::of(&self.diagnosis).comms;
        facts
            .chain(comms.into_iter().filter_map(|comm| self.made_by(comm)).take(MOST_ORIGINS))
            .collect()
    }

    /// `Rank 0 did send to rank 1 with tag 7, but on communicator 2 (MPI_Send at a.c:9).`
    fn near_miss(
        &self,
        NearMiss { receiver, awaited, from, to, comm, tag, send, .. }: &NearMiss,
    ) -> String {
        let is_tag_right = awaited.tag.is_none_or(|asked| asked == ANY_TAG || *tag == Some(asked));
        let parts = [
            (to == receiver, Some(format!("to {}", self.rank(*to)))),
            (
                is_tag_right,
                tag.map(|tag| format!("with tag {tag}"))
                    .or((!is_tag_right).then(|| "with another tag".into())),
            ),
            (
                awaited.comm.is_some_and(|it| it.key == comm.key),
                Some(format!("on {}", self.comm(*comm))),
            ),
        ];
        let words = |are_right: bool| {
            let chosen = parts.iter().filter(|(is_right, _)| *is_right == are_right);
            String::from_iter(chosen.filter_map(|(_, words)| Some(format!(" {}", words.as_ref()?))))
        };
        let but = match (words(false), awaited.peer.and_then(|peer| peer.rank)) {
            (wrong, Some(source)) if wrong.is_empty() => {
                format!(" {} waits for {}", self.rank(*receiver), self.rank(source))
            }
            (wrong, _) => wrong,
        };
        let call = send.map(|it| format!(" That was {}.", self.call(&it))).unwrap_or_default();
        format!("{} did send{}, but{but}.{call}", capitalized(&self.rank(*from)), words(true))
    }

    fn lock(&self, waiter: WorldRank, window: Option<CommName>, lock: &HeldLock) -> String {
        let owner = lock.target.map_or("every rank".into(), |target| self.rank(target));
        format!(
            "{} holds {} lock on {owner}'s part of {}, which {} waits for. It has had it for {}, since {}.",
            capitalized(&self.rank(lock.holder.rank)),
            if lock.is_shared { "a shared" } else { "the exclusive" },
            window.map_or("the window".into(), |window| self.comm(window)),
            self.rank(waiter),
            names::span(lock.age_ns),
            self.call(&lock.holder),
        )
    }

    pub(super) fn divergence(
        &self,
        Divergence { comm, point, minority, majority, behind, may_be_by_design, .. }: &Divergence,
    ) -> Vec<String> {
        let (when, number, verb) = match *point {
            DivergencePoint::At(number) => ("at", number, "entered"),
            DivergencePoint::Before(number) => ("before", number, "more often entered"),
        };
        let when = format!("{when} collective {}", self.ordinal(*comm, number));
        let (few, comm) = (self.with_hosts(&minority.ranks), self.comm(*comm));
        let headline = format!(
            "{} diverged from {} {when} on {comm}.",
            capitalized(&few),
            self.ranks(&majority.ranks)
        );
        let calls =
            Vec::from_iter([minority, majority].into_iter().filter_map(|side| side.call.as_ref()));
        let side = |Side { ranks, call }: &Side| {
            Some(format!(
                "  {} {verb} {}.",
                capitalized(&self.ranks(ranks)),
                self.variant(call.as_ref()?, &calls)
            ))
        };
        let shift = behind.map(|behind| {
            let (has, its) =
                if minority.ranks.len() == 1 { ("has", "its") } else { ("have", "their") };
            format!(
                "{} {has} been {} {} since, so {its} calls were paired with the wrong ones.",
                capitalized(&self.ranks(&minority.ranks)),
                text::counted(behind.unsigned_abs(), "collective"),
                if behind > 0 { "behind" } else { "ahead" },
            )
        });
        let is_trimmed = calls.len() < 2 || matches!(point, DivergencePoint::Before(_));
        let trimmed = is_trimmed.then(|| {
            "That point is no longer in the logs. To keep it, run with a larger --keep-last.".into()
        });
        let doubt = may_be_by_design.then(|| {
            "If those calls are meant for each other, then the ranks are in step, and the fault lies \
             in the calls that they are stuck in."
                .into()
        });
        [headline]
            .into_iter()
            .chain([minority, majority].into_iter().filter_map(side))
            .chain(shift)
            .chain(doubt)
            .chain(trimmed)
            .collect()
    }
}
