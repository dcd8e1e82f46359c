//! The critical path, as a track of its own.

use super::sheet::Sheet;
use super::{Canvas, Cut, Process, Slice, Source, Value};
use rankscope_analysis::waits::{Leg, Waits};

pub fn find(source: &Source, cut: &Cut) -> Option<Waits> {
    let Source { world, histories, membership, symbols, .. } = *source;
    (world.ranks.len() > 1)
        .then(|| Waits::of(world, histories, membership, symbols, Some(cut.from)))
}

pub fn draw(sheet: &mut Sheet<impl Canvas>, process: u32, waits: &Waits, cut: &Cut) {
    let Waits { parties, sites, legs, .. } = waits;
    let shown = legs.iter().filter(|leg| {
        cut.shows(leg.start, leg.end) && cut.includes(parties[leg.doing.party as usize].rank)
    });
    let slices = shown.map(|&Leg { doing, start, end }| {
        let (party, site) = (parties[doing.party as usize], &sites[doing.site as usize]);
        let mut arguments = vec![
            ("rank", Value::Unsigned(party.rank.into())),
            (if doing.is_transfer { "in" } else { "before" }, Value::Label(site.name)),
            ("where", Value::Label(&site.place)),
        ];
        arguments.extend(party.device.map(|device| ("device", Value::Unsigned(device.into()))));
        let name =
            format!("rank {}{}", party.rank, if doing.is_transfer { " transfer" } else { "" });
        Slice {
            name: name.into(),
            category: "critical path",
            begin: start,
            end,
            arguments,
            ..Slice::default()
        }
    });
    let mut slices = slices.peekable();
    if slices.peek().is_some() {
        sheet.canvas.process(&Process { id: process, name: "critical path", label: "rankscope" });
        sheet.draw_in_order(process, "critical path", slices);
    }
}
