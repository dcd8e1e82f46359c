//! The critical path, as a track of its own.

use super::canvas::{Canvas, Slice, Value, if_known};
use super::drawing::Drawing;
use crate::Cut;
use rankscope_analysis::waits::PathSegment;
use rankscope_model::stream::GlobalDefs;
use rankscope_model::{JobTime, Model};

pub fn draw(
    drawing: &mut Drawing<impl Canvas>,
    process: u32,
    model: &Model,
    segments: &[PathSegment<JobTime>],
    cut: &Cut,
) {
    let GlobalDefs { groups, sites, .. } = model.global_defs();
    let shown = segments.iter().filter(|segment| {
        cut.shows(segment.start, segment.end)
            && cut.includes(groups[segment.activity.group as usize].rank)
    });
    let slices = shown.map(|&PathSegment { activity, start, end }| {
        let (group, site) = (groups[activity.group as usize], &sites[activity.site as usize]);
        let mut arguments = vec![
            ("rank", Value::Unsigned(group.rank.0.into())),
            (if activity.is_transfer { "in" } else { "before" }, Value::Label(site.name)),
            ("where", Value::Label(&site.place)),
        ];
        arguments.extend(if_known("device", group.device));
        let suffix = if activity.is_transfer { " transfer" } else { "" };
        let name = format!("rank {}{suffix}", group.rank);
        Slice::new(name, "critical path", arguments).during(start.0, end.0)
    });
    let mut slices = slices.peekable();
    if slices.peek().is_some() {
        drawing.begin_process(process, "critical path", "rankscope");
        drawing.draw_track("critical path", slices);
    }
}
