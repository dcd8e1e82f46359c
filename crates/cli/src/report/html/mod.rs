//! `report --html`: one file, whose script draws the data that is in it.

mod data;
mod excerpts;

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use rankscope_analysis::Depth;
use rankscope_trace::End;

use crate::export::destination::{Destination, explain};
use crate::recording::{Choice, read_model};
use crate::status::Status;
use crate::{complain, text};

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 7] = [
    include_str!("basics.js"),
    include_str!("grids.js"),
    include_str!("bandwidth.js"),
    include_str!("tables.js"),
    include_str!("timeline.js"),
    include_str!("graph.js"),
    include_str!("page.js"),
];

pub fn write(choice: &Choice, window: &crate::window::Options, path: &Path) -> Result<()> {
    let failed = |error| explain(path, "--html", error);
    let destination = Destination::open(path).map_err(failed)?;
    let model = read_model(window.narrow(choice.pick()?)?);
    let is_over =
        model.ranks.iter().all(|rank| rank.log.end == End::Finished) && !model.world.is_dump();
    let is_past = model.is_cut_short();
    let status = (!is_over && !is_past)
        .then(|| choice.pick())
        .transpose()?
        .map(|world| Status::of(world, None));
    let graph = status.filter(Status::is_in_trouble).map(|status| status.graph());
    let report = super::analyse(&model, Depth::Sizes);
    let data = data::of(&choice.name(&model.world.dir), &model, &report, graph);

    let page = page(&data.to_string());
    destination.file().write_all(page.as_bytes()).map_err(failed)?;
    destination.keep().map_err(failed)?;
    complain(format_args!("wrote {} to {}", text::bytes(page.len() as u64), path.display()));
    Ok(())
}

/// The job's text is only ever inside the JSON, where no `<` is left to end the element. The policy
/// keeps the page off the network, whatever else goes wrong.
fn page(json: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>rankscope</title>
<style>{STYLE}</style>
<body>
<noscript>This report needs JavaScript.</noscript>
<script type="application/json" id="data">{}</script>
<script>"use strict";
{}</script>
</html>
"#,
        json.replace('<', r"\u003c"),
        SCRIPTS.concat(),
    )
}
