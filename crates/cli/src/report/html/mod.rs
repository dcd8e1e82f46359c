//! `report --html`: one file, whose script draws the data that is in it.

mod charts;
mod data;
mod flames;
mod timelines;

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::export::destination::{Destination, explain};
use crate::recording::{Choice, read_model};
use crate::{complain, text};

const STYLE: &str = include_str!("page/page.css");
/// They share one scope, in this order.
const SCRIPTS: [&str; 11] = [
    include_str!("page/basics.js"),
    include_str!("page/chart.js"),
    include_str!("page/ranks.js"),
    include_str!("page/cells.js"),
    include_str!("page/steps.js"),
    include_str!("page/flames.js"),
    include_str!("page/bandwidth.js"),
    include_str!("page/tables.js"),
    include_str!("page/timeline.js"),
    include_str!("page/graph.js"),
    include_str!("page/page.js"),
];

pub fn write(choice: &Choice, window: &crate::window::Options, path: &Path) -> Result<()> {
    let failed = |error| explain(path, "--html", error);
    let destination = Destination::open(path).map_err(failed)?;
    let model = read_model(window.narrow(choice.pick()?)?);
    let (report, trouble) = (super::analyse(&model), super::trouble(choice, &model)?);
    let data = data::of(&choice.name(&model.world.dir), &report, trouble.as_ref())?;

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
