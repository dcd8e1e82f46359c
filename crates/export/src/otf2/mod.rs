//! A world as an OTF2 archive, for Vampir and Scalasca. It is written through libotf2.

mod definitions;
mod events;
#[allow(unsafe_code)]
mod sys;

pub use sys::{Abort, Otf2};

use crate::Cut;
use definitions::Otf2Definitions;
use rankscope_format::members::MOST_MEMBERS;
use rankscope_model::Model;
use std::io;
use std::path::Path;

/// Writes `traces.otf2` and what belongs to it. Returns the number of events.
pub fn write(library: Otf2, model: &Model, cut: &Cut, folder: &Path) -> io::Result<u64> {
    let recorded = model.ranks.last().map_or(0, |last| last.id.0.saturating_add(1));
    let size = recorded.max(model.world.size.unwrap_or(0));
    if size > MOST_MEMBERS {
        let why = format!(
            "the job claims {size} ranks, and OTF2 has a file for each; try --format parquet"
        );
        return Err(io::Error::other(why));
    }

    let archive = library.create(folder, size)?;
    let mut definitions = Otf2Definitions::new(model, size);
    for rank in cut.ranks_of(model) {
        events::write(&archive, &mut definitions, rank, cut)?;
    }
    let events = definitions.write(&archive)?;
    archive.close().map(|()| events)
}

/// Whether a file in `traces/` is one that an export has made.
pub fn is_of_location(file: &str) -> bool {
    let number = file.strip_suffix(".evt").or(file.strip_suffix(".def"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}
