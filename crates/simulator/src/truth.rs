//! What really happened, in true nanoseconds.

#[derive(Clone, Debug, Default)]
pub struct Truth {
    pub ranks: Vec<RankTruth>,
    /// From the first rank's leaving `MPI_Init` to the last rank's end.
    pub runtime: u64,
    /// Entries, statuses, exits, tallies and GPU records.
    pub events: u64,
    /// Without the polls that found nothing.
    pub calls: u64,
}

#[derive(Clone, Debug, Default)]
pub struct RankTruth {
    pub host: Waiting,
    pub gpu: Waiting,
    /// The host's time outside calls and polling loops, between `MPI_Init` and `MPI_Finalize`.
    pub useful: u64,
    pub has_finished: bool,
}

/// Time in a call or a GPU operation before the last partner that it needed had arrived. None of
/// `MPI_Init` counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waiting {
    pub late_sender: u64,
    pub late_receiver: u64,
    pub collective: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Send,
    Receive,
    Collective,
}

impl Truth {
    /// On hosts and GPUs, summed over all ranks but this one.
    pub fn waiting_beside(&self, rank: u32) -> u64 {
        let others = (0..).zip(&self.ranks).filter(|&(other, _)| other != rank);
        others.map(|(_, other)| other.host.total() + other.gpu.total()).sum()
    }
}

impl Waiting {
    pub fn total(&self) -> u64 {
        self.late_sender + self.late_receiver + self.collective
    }

    pub(crate) fn add(&mut self, kind: Kind, time: u64) {
        *match kind {
            Kind::Send => &mut self.late_receiver,
            Kind::Receive => &mut self.late_sender,
            Kind::Collective => &mut self.collective,
        } += time;
    }
}
