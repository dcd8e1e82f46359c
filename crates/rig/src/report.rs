//! `report --json` as a script would read it, with none of the product's own types.

use serde::Deserialize;

use crate::ledger::{Calls, Ledger, Traffic, assert_none, differences};

#[derive(Deserialize)]
pub struct Report {
    schema: u32,
    pub world: u32,
    pub worlds: u32,
    pub ranks: Vec<Rank>,
    pub calls: Vec<CallRow>,
    pub sites: Vec<SiteRow>,
    pub traffic: Vec<TrafficRow>,
    pub unmatched_messages: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub pid: u32,
    pub wall_ns: u64,
    pub lost_events: u64,
    pub end: String,
}

#[derive(Deserialize)]
pub struct CallRow {
    pub rank: u32,
    pub name: String,
    pub count: u64,
    pub time_ns: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

#[derive(Deserialize)]
pub struct SiteRow {
    pub rank: u32,
    pub name: String,
    #[serde(rename = "where")]
    pub place: String,
    pub count: u64,
    pub time_ns: u64,
}

#[derive(Deserialize)]
pub struct TrafficRow {
    from: u32,
    to: u32,
    messages: u64,
    bytes: u64,
}

impl Report {
    pub fn parse(json: &str) -> Report {
        let report: Report = serde_json::from_str(json).unwrap_or_else(|e| panic!("{e}: {json}"));
        assert_eq!(report.schema, 1);
        report
    }

    pub fn ledger(&self) -> Ledger {
        let mut ledger = Ledger::default();
        for row in &self.calls {
            let calls =
                Calls { count: row.count, sent: row.bytes_sent, received: row.bytes_received };
            ledger.add_calls(row.rank, &row.name, calls);
        }
        for row in &self.sites {
            ledger.add_site(row.rank, &row.name, &row.place, row.count);
        }
        for &TrafficRow { from, to, messages, bytes } in &self.traffic {
            ledger.traffic.insert((from, to), Traffic { messages, bytes });
        }
        ledger
    }

    #[track_caller]
    pub fn assert_exact(&self, expected: &Ledger) {
        let reported = self.ledger();
        let mut faults = expected.call_differences(&reported);
        faults.extend(differences(&expected.traffic, &reported.traffic));
        if !self.ranks.iter().map(|rank| rank.rank).eq(expected.ranks()) {
            faults.push(format!("expected ranks {:?}: {:?}", expected.ranks(), self.ranks));
        }
        faults.extend(self.blemishes());
        assert_none(&faults);
    }

    /// Whatever the report of a job that went well should not have.
    pub fn blemishes(&self) -> Vec<String> {
        let unwell =
            self.ranks.iter().filter(|rank| rank.end != "finished" || rank.lost_events > 0);
        let mut faults: Vec<_> = unwell.map(|rank| format!("{rank:?}")).collect();
        if self.unmatched_messages > 0 {
            faults.push(format!("{} unmatched messages", self.unmatched_messages));
        }
        faults.extend(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        faults
    }

    #[track_caller]
    pub fn assert_warns_of(&self, words: &str) {
        let warns = self.warnings.iter().any(|warning| warning.contains(words));
        assert!(warns, "no warning has {words:?}: {:#?}", self.warnings);
    }
}

/// Each row's values of these keys, as JSON with spaces between them.
pub fn columns(rows: &serde_json::Value, keys: &str) -> Vec<String> {
    let line = |row: &serde_json::Value| {
        Vec::from_iter(keys.split(' ').map(|key| row[key].to_string())).join(" ").replace('"', "")
    };
    rows.as_array().unwrap().iter().map(line).collect()
}
