//! The critical path, as a track of its own.

use super::drawing::Drawing;
use super::{Canvas, Process, Slice, Value};
use crate::Cut;
use rankscope_analysis::waits::{PathSegment, Waits};

pub fn draw(drawing: &mut Drawing<impl Canvas>, process: u32, waits: &Waits, cut: &Cut) {
    let Waits { groups, sites, segments, .. } = waits;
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
        arguments.extend(group.device.map(|device| ("device", Value::Unsigned(device.into()))));
        let name =
            format!("rank {}{}", group.rank, if activity.is_transfer { " transfer" } else { "" });
        Slice {
            name: name.into(),
            category: "critical path",
            begin: start.0,
            end: end.0,
            arguments,
            ..Slice::default()
        }
    });
    let mut slices = slices.peekable();
    if slices.peek().is_some() {
        drawing.canvas.process(&Process { id: process, name: "critical path", label: "rankscope" });
        drawing.draw_in_order(process, "critical path", slices);
    }
}
