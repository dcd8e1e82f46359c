//! One share of a world, with the ids and clocks that the whole world gives it.
//!
//! Those take a digest of every rank. Each shard publishes its own ranks' and reads the others'. One
//! that is missing it makes itself, so no shard ever waits, and they may as well run one by one.

use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_analysis::survey::{self, Digest, Survey};
use rankscope_analysis::{RankSet, clocks};
use rankscope_export::parquet::Shard;
use rankscope_export::timeline::Cut;
use rankscope_trace::{History, Membership, Symbols, World};

use super::destination::{Destination, explain};
use crate::progress;
use crate::recording::{Opened, Picked};

const DIGESTS: &str = ".digests";

struct Shares<'a> {
    world: &'a World,
    count: usize,
    folder: PathBuf,
    stamp: u64,
}

/// Returns the shard's ranks too. The histories of all others are stand-ins.
pub fn open(picked: Picked, shard: Shard, cut: &Cut, output: &Path) -> Result<(Opened, RankSet)> {
    let Picked { dir, mut world, number, worlds, mut warnings } = picked;
    let stamp = world.stamp().context(
        "the job is still running, so its shards would not agree\n  try: --shard 0/1, or wait for its end",
    )?;
    let shares =
        Shares { world: &world, count: shard.count as usize, folder: output.join(DIGESTS), stamp };
    let own = shares.ranks(shard.index as usize);
    let gather = || shares.gather(shard.index as usize);
    let (histories, mut surveys) =
        progress::during("reading", &world.ranks[own.clone()], 1, gather)
            .map_err(|error| explain(output, "-o", error))?;

    let clocks = clocks::align(&mut world, &histories, &mut surveys);
    let membership = Membership::new(&world, &histories);
    let symbols =
        Symbols::resolve(&dir, histories[own.clone()].iter().map(|it| &it.ledger.definitions));
    let ranks = world.ranks[own.clone()].iter().map(|rank| rank.rank);
    let with_gaps =
        ranks.clone().zip(&histories[own]).filter(|(_, history)| !history.gaps.is_empty());
    let with_gaps = RankSet::from_iter(with_gaps.map(|(rank, _)| rank));
    if !with_gaps.is_empty() {
        warnings.push(format!(
            "the logs of ranks {} have gaps; rankscope report says which",
            with_gaps.describe()
        ));
    }
    warnings.extend(symbols.warnings.iter().cloned());
    let (ranks, traffic) = (ranks.filter(|&rank| cut.includes(rank)).collect(), Default::default());
    Ok((
        Opened {
            dir,
            world,
            number,
            worlds,
            histories,
            surveys,
            clocks,
            membership,
            symbols,
            traffic,
            warnings,
        },
        ranks,
    ))
}

impl Shares<'_> {
    /// Places among the world's ranks.
    fn ranks(&self, share: usize) -> Range<usize> {
        let bound = |share| share * self.world.ranks.len() / self.count;
        bound(share)..bound(share + 1)
    }

    /// It goes round from its own share, so shards that start together make different digests.
    fn gather(&self, own: usize) -> io::Result<(Vec<History>, Vec<Survey>)> {
        fs::create_dir_all(&self.folder)?;
        let shares = (own..self.count).chain(0..own).filter(|&share| !self.ranks(share).is_empty());
        let mut all = Vec::new();
        for share in shares {
            let published = (share != own).then(|| self.published(share)).flatten();
            let digests =
                published.map(|digests| digests.into_iter().map(Digest::unpack).collect());
            all.extend(digests.map_or_else(|| self.publish(share), Ok)?);
        }
        all.rotate_right(self.ranks(own).start);
        Ok(all.into_iter().unzip())
    }

    fn path(&self, share: usize) -> PathBuf {
        self.folder.join(format!("{:016x}-{share}-of-{}", self.stamp, self.count))
    }

    fn published(&self, share: usize) -> Option<Vec<Digest>> {
        postcard::from_bytes(&fs::read(self.path(share)).ok()?).ok()
    }

    fn publish(&self, share: usize) -> io::Result<Vec<(History, Survey)>> {
        let (histories, surveys) =
            survey::read_some(self.world, &self.world.ranks[self.ranks(share)]);
        let read = Vec::from_iter(histories.into_iter().zip(surveys));
        let digests =
            Vec::from_iter(read.iter().map(|(history, survey)| Digest::of(history, survey)));
        let file = Destination::open(&self.path(share))?;
        file.file().write_all(&postcard::to_stdvec(&digests).map_err(io::Error::other)?)?;
        file.keep().map(|()| read)
    }
}
