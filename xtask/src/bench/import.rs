//! How fast other tools' traces are read.

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::table::Table;
use crate::{project, setup};

const PEER: &str = "HolisticTraceAnalysis==0.5.0\npandas<3\npsutil\npyyaml\n";

pub fn run(sh: &Shell) -> Result<Table> {
    let (rankscope, environment) = (project::build_release(sh)?, project::output("hta-env"));
    setup::python_environment(sh, &environment, PEER)?;
    let folder = TempDir::new_in(sh.create_dir(project::output("bench"))?)?;
    let (script, scratch) =
        (project::root().join("xtask/workloads/import_traces.py"), folder.path());
    let printed = cmd!(sh, "{environment}/bin/python {script} {rankscope} {scratch}").read()?;
    let figure = |name: String| {
        let found = printed.split_whitespace().find_map(|word| word.strip_prefix(&name));
        found.map(String::from).with_context(|| format!("no {name} in:\n{printed}"))
    };

    let mut table = Table::new(["PyTorch traces", "Seconds", "MB of memory"]);
    for (title, name) in [
        ("import, 2 GB on one core", "import"),
        ("report, 4 ranks of 100 MB", "ours"),
        ("Holistic Trace Analysis, the same", "hta"),
    ] {
        table.row([title.into(), figure(format!("{name}_s="))?, figure(format!("{name}_mb="))?]);
    }
    Ok(table)
}
