//! The manual says what the commands do.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rankscope_export::tables::Table;
use rankscope_rig::job::{Job, RECORDING, binary, in_project};
use serde_json::Value;

/// A real run of `examples/solver` on two ranks.
pub fn demo() -> Job {
    let (job, archive) = (Job::new(), in_project("crates/cli/tests/report/demo.tar.gz"));
    job.execute(&["tar", "-xf", archive.to_str().unwrap()]).expect_success();
    job
}

fn page(path: &str) -> String {
    fs::read_to_string(in_project(path)).unwrap()
}

#[test]
fn the_readmes_example_is_the_demos_report() {
    let report = demo().report_text(&[]);
    let (answer, _) = report.split_once("\nMore: ").unwrap();
    let block = textwrap::indent(answer, "    ");
    assert!(page("README.md").contains(&block), "the README must show:\n{block}");
}

fn add_keys(value: &Value, keys: &mut BTreeSet<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        keys.insert(key.clone());
        add_keys(inner, keys);
    }
    value.as_array().into_iter().flatten().for_each(|inner| add_keys(inner, keys));
}

#[test]
fn each_key_of_the_json_is_explained() {
    let (job, mut keys) = (demo(), BTreeSet::new());
    add_keys(&crate::terminal::training(4).json(), &mut keys);
    for words in
        [&["report"][..], &["status", "--stacks"], &["whatif", "--balance"], &["diff", RECORDING]]
    {
        let answer = job.execute(&[&[binary()], words, &[RECORDING, "--json"]].concat());
        add_keys(&answer.expect_success().stdout.parse().unwrap(), &mut keys);
    }
    let text = page("docs/reference/json.md");
    keys.retain(|key| !text.contains(&format!("`{key}`")));
    assert!(keys.is_empty(), "docs/reference/json.md lacks {keys:?}");
}

#[test]
fn each_table_is_listed_with_its_columns() {
    let text = page("docs/reference/exports.md");
    for table in Table::ALL {
        let columns = Vec::from_iter(table.columns().iter().map(|(name, _)| *name)).join(", ");
        let line = format!("{}({columns})", table.name());
        assert!(text.contains(&line), "docs/reference/exports.md lacks {line}");
    }
}

fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let titles = text
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| line.trim_start_matches(['#', ' ']));
    titles
        .map(|title| {
            title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
        })
        .collect()
}

#[test]
fn each_link_leads_somewhere() {
    let files = ["", "docs", "docs/reference"]
        .into_iter()
        .flat_map(|it| in_project(it).read_dir().unwrap());
    let pages =
        files.map(|it| it.unwrap().path()).filter(|it| it.extension().is_some_and(|it| it == "md"));
    let mut broken = Vec::<(PathBuf, String)>::new();
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists()
                || !anchor.is_empty() && !anchors(&target).iter().any(|it| it == anchor)
            {
                broken.push((page.clone(), link.into()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
