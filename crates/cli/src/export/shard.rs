//! The model for one shard of an export. Shards exchange their digests through the output folder.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_export::Cut;
use rankscope_export::parquet::Shard;
use rankscope_model::Model;
use rankscope_model::shard::{self, Digest, DigestStore};
use rankscope_trace::World;

use super::destination::{Destination, explain};
use crate::progress::Progress;

const DIGESTS: &str = ".digests";

struct DigestFiles {
    folder: PathBuf,
    /// Keeps apart the digests of different recordings.
    stamp: u64,
    shards: usize,
}

/// Narrows `cut` to the shard's ranks.
pub fn open(world: World, shard: Shard, cut: &mut Cut, output: &Path) -> Result<Model> {
    let stamp = world.stamp().context(
        "the job is still running, so its shards would not agree\n  try: --shard 0/1, or wait for its end",
    )?;
    let (own, shards) = (shard.index as usize, shard.count as usize);
    let logs = &world.ranks[shard::share(own, shards, world.ranks.len())];
    cut.ranks = Some(logs.iter().map(|log| log.rank).filter(|&rank| cut.includes(rank)).collect());
    let files = DigestFiles { folder: output.join(DIGESTS), stamp, shards };
    let model = Progress::new("reading", logs, 1).during(|| {
        fs::create_dir_all(&files.folder)?;
        shard::model(world, own, shards, &files)
    });
    model.map_err(|error| explain(output, "-o", error))
}

impl DigestFiles {
    fn path(&self, shard: usize) -> PathBuf {
        self.folder.join(format!("{:016x}-{shard}-of-{}", self.stamp, self.shards))
    }
}

impl DigestStore for DigestFiles {
    fn load(&self, shard: usize) -> Option<Vec<Digest>> {
        postcard::from_bytes(&fs::read(self.path(shard)).ok()?).ok()
    }

    fn save(&self, shard: usize, digests: &[Digest]) -> io::Result<()> {
        let file = Destination::open(&self.path(shard))?;
        file.file().write_all(&postcard::to_stdvec(digests).map_err(io::Error::other)?)?;
        file.keep()
    }
}
