//! What a job did, in one shape whether the program tells it or the report does.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

#[derive(Default)]
pub struct Ledger {
    /// By rank and function.
    pub calls: BTreeMap<(u32, String), Calls>,
    /// A count by rank, function and `file:line`.
    pub sites: BTreeMap<(u32, String, String), u64>,
    /// By sender and receiver.
    pub traffic: BTreeMap<(u32, u32), Traffic>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Calls {
    pub count: u64,
    pub sent: u64,
    pub received: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

impl Ledger {
    /// Reads what `programs/ledger.h` writes.
    pub fn parse(text: &str) -> Ledger {
        let mut ledger = Ledger::default();
        let number = |word: &str| word.parse::<u64>().unwrap();
        let rank = |word: &str| word.parse::<u32>().unwrap();
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["call", by, name, ref site @ .., count, sent, received] => {
                    let (count, sent, received) = (number(count), number(sent), number(received));
                    ledger.add_calls(rank(by), name, Calls { count, sent, received });
                    ledger.add_site(rank(by), name, &site.join(" "), count);
                }
                ["message", from, to, bytes] => {
                    let traffic = ledger.traffic.entry((rank(from), rank(to))).or_default();
                    traffic.messages += 1;
                    traffic.bytes += number(bytes);
                }
                _ => panic!("not a ledger line: {line}"),
            }
        }
        assert!(!ledger.calls.is_empty(), "the program wrote no ledger");
        ledger
    }

    pub fn add_calls(&mut self, rank: u32, name: &str, more: Calls) {
        let calls = self.calls.entry((rank, name.into())).or_default();
        calls.count += more.count;
        calls.sent += more.sent;
        calls.received += more.received;
    }

    /// Keeps only the `file:line` that `place` ends in.
    pub fn add_site(&mut self, rank: u32, name: &str, place: &str, count: u64) {
        let line = place.trim_end_matches(')').rsplit(['/', '(']).next().unwrap();
        *self.sites.entry((rank, name.into(), line.into())).or_default() += count;
    }

    pub fn ranks(&self) -> BTreeSet<u32> {
        self.calls.keys().map(|&(rank, _)| rank).collect()
    }

    pub fn keeping(mut self, keep: impl Fn(u32, &str) -> bool) -> Ledger {
        self.calls.retain(|(rank, name), _| keep(*rank, name));
        self.sites.retain(|(rank, name, _), _| keep(*rank, name));
        self
    }

    /// How the calls and their sites in `reported` differ from these, a line for each.
    pub fn call_differences(&self, reported: &Ledger) -> Vec<String> {
        [differences(&self.calls, &reported.calls), differences(&self.sites, &reported.sites)]
            .concat()
    }
}

pub fn differences<K: Ord + Debug, V: PartialEq + Debug>(
    expected: &BTreeMap<K, V>,
    reported: &BTreeMap<K, V>,
) -> Vec<String> {
    let show = |value: Option<&V>| value.map_or("nothing".into(), |value| format!("{value:?}"));
    let keys: BTreeSet<_> = expected.keys().chain(reported.keys()).collect();
    keys.into_iter()
        .map(|key| (key, expected.get(key), reported.get(key)))
        .filter(|(_, expected, reported)| expected != reported)
        .map(|(key, expected, reported)| {
            format!("{key:?}: expected {}, reported {}", show(expected), show(reported))
        })
        .collect()
}

#[track_caller]
pub fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "the report is wrong:\n  {}", faults.join("\n  "));
}
