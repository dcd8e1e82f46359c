//! A timeline as Perfetto's own processor reads it.

use std::collections::BTreeMap;
use std::path::Path;

use rankscope_rig::job::{Job, Outcome, RECORDING};
use rankscope_testkit::tools;
use serde::Deserialize;
use serde_json::Value;

pub fn export(job: &Job, options: &[&str]) -> Outcome {
    job.execute(&[&[env!("CARGO_BIN_EXE_rankscope"), "export", RECORDING], options].concat())
}

#[derive(Deserialize)]
pub struct Timeline {
    problems: Vec<Value>,
    pub slices: Vec<Slice>,
    flows: Vec<Flow>,
    pub counters: Vec<Sample>,
    /// These are not among `slices`.
    #[serde(skip)]
    pub critical_path: Vec<Slice>,
    #[serde(skip)]
    pub stderr: String,
}

#[derive(Debug, Deserialize)]
pub struct Slice {
    pub id: u64,
    pub parent: Option<u64>,
    pub name: String,
    pub category: String,
    pub ts: u64,
    pub dur: u64,
    pub thread: String,
    pub process: String,
    pub args: Value,
}

#[derive(Deserialize)]
struct Flow {
    from: u64,
    to: u64,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Sample {
    pub process: String,
    pub name: String,
    pub ts: u64,
    pub value: f64,
}

fn rank_in(process: &str) -> Option<u32> {
    process.strip_prefix("rank ")?.split(' ').next()?.parse().ok()
}

impl Slice {
    pub fn rank(&self) -> u32 {
        rank_in(&self.process).unwrap()
    }

    pub fn number(&self, argument: &str) -> u64 {
        self.args[argument].as_u64().unwrap_or_else(|| panic!("no {argument} in {self:?}"))
    }
}

impl Timeline {
    /// Exports both formats, which must read cleanly and alike. None if there is no processor.
    pub fn of(job: &Job, options: &[&str]) -> Option<Timeline> {
        let (python, _) = (tools::python()?, tools::require("node")?);
        let [perfetto, chrome] = ["perfetto", "chrome"].map(|format| {
            let options = [&["--format", format, "-o", format], options].concat();
            let stderr = export(job, &options).expect_success().stderr;
            let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/export/tables.py");
            let tables = job.execute(&[&python, &script, &job.path(format)]).expect_success();
            let mut timeline = Timeline { stderr, ..serde_json::from_str(&tables.stdout).unwrap() };
            let on_path = timeline.slices.extract_if(.., |slice| slice.category == "critical path");
            timeline.critical_path = on_path.collect();
            timeline.assert_whole();
            timeline
        });
        let (ours, theirs) = (perfetto.contents(), chrome.contents());
        assert_eq!(ours.len(), theirs.len());
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
        assert_eq!(perfetto.counters.len(), chrome.counters.len());
        for (ours, theirs) in perfetto.counters.iter().zip(&chrome.counters) {
            assert_eq!(
                (&ours.process, &ours.name, ours.ts),
                (&theirs.process, &theirs.name, theirs.ts)
            );
            // A fraction's last digit does not survive being read as text.
            assert!(
                (ours.value - theirs.value).abs() <= 1e-14 * ours.value.abs(),
                "{ours:?} {theirs:?}"
            );
        }
        Some(perfetto)
    }

    /// The processor must have kept every slice and arrow that the command says it wrote.
    fn assert_whole(&self) {
        assert!(self.problems.is_empty(), "{:?}", self.problems);
        let words: Vec<_> = self.stderr.lines().last().unwrap().split(' ').collect();
        let written = |noun| {
            let count = words.windows(2).find(|pair| pair[1].starts_with(noun)).unwrap()[0];
            count.replace(',', "").parse::<usize>().unwrap()
        };
        assert_eq!(self.slices.len() - self.warnings().len(), written("slice"));
        assert_eq!(self.flows.len(), written("arrow"));
    }

    fn contents(&self) -> Vec<String> {
        let place = |slice: &Slice| format!("{} {} {}", slice.process, slice.thread, slice.ts);
        let slices = self.slices.iter().map(|slice| {
            let Slice { name, category, dur, args, parent, .. } = slice;
            format!("{} {dur} {name} {category} {args} {}", place(slice), parent.is_some())
        });
        let arrows = self.arrows().into_iter().map(|(from, to)| place(from) + &place(to));
        let mut lines: Vec<_> = slices.chain(arrows).collect();
        lines.sort();
        lines
    }

    /// Each from a send to the call that it ends on or inside, else to its mark.
    pub fn arrows(&self) -> Vec<(&Slice, &Slice)> {
        let by_id: BTreeMap<_, _> = self.slices.iter().map(|slice| (slice.id, slice)).collect();
        let call = |id| match by_id[id] {
            Slice { category, parent: Some(call), .. } if category == "arrival" => by_id[call],
            slice => slice,
        };
        self.flows.iter().map(|flow| (by_id[&flow.from], call(&flow.to))).collect()
    }

    pub fn arrows_by_ranks(&self) -> BTreeMap<(u32, u32), u64> {
        let mut counts = BTreeMap::new();
        for (from, to) in self.arrows() {
            *counts.entry((from.rank(), to.rank())).or_default() += 1;
        }
        counts
    }

    pub fn named(&self, rank: u32, name: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.name == name && slice.rank() == rank).collect()
    }

    pub fn of_category(&self, category: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.category == category).collect()
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.of_category("warning").into_iter().map(|slice| slice.name.as_str()).collect()
    }

    pub fn last_sample(&self, rank: u32, name: &str) -> u64 {
        let is_wanted =
            |sample: &&Sample| sample.name == name && rank_in(&sample.process) == Some(rank);
        self.counters.iter().rfind(is_wanted).unwrap().value as u64
    }
}
