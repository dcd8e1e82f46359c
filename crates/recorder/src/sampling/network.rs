//! The bytes that the host has sent and received. No descriptor is kept: the job may close them all.

use rankscope_format::activity::Metric;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// An RDMA port counts its data in words.
const RDMA_WORD: u64 = 4;

pub struct Network {
    counters: Vec<Counter>,
}

struct Counter {
    metric: Metric,
    path: PathBuf,
    unit: u64,
    last: Option<u64>,
    /// Since the first reading. It never falls, though the counter be reset or its card removed.
    bytes: u64,
}

impl Network {
    pub fn find() -> Self {
        let counter = |metric, path, unit| Counter { metric, path, unit, last: None, bytes: 0 };
        let of_interfaces = outer_interfaces().into_iter().flat_map(|interface| {
            [(Metric::NetworkSent, "tx_bytes"), (Metric::NetworkReceived, "rx_bytes")]
                .map(|(metric, file)| counter(metric, interface.join("statistics").join(file), 1))
        });
        let ports = entries("/sys/class/infiniband").flat_map(|card| entries(card.join("ports")));
        let of_ports = ports.flat_map(|port| {
            [(Metric::RdmaSent, "port_xmit_data"), (Metric::RdmaReceived, "port_rcv_data")]
                .map(|(metric, file)| counter(metric, port.join("counters").join(file), RDMA_WORD))
        });
        Self { counters: of_interfaces.chain(of_ports).collect() }
    }

    /// A metric that has no counter here is left out.
    pub fn read(&mut self) -> BTreeMap<Metric, u64> {
        let mut totals = BTreeMap::new();
        for counter in &mut self.counters {
            if let Some(now) = number_in(&counter.path) {
                let before = counter.last.replace(now).unwrap_or(now);
                counter.bytes += now.saturating_sub(before) * counter.unit;
            }
            if counter.last.is_some() {
                *totals.entry(counter.metric).or_default() += counter.bytes;
            }
        }
        totals
    }
}

/// Those through which each byte passes once: the cards or, in a container that has none, its own
/// interfaces. Bonds, bridges and VLANs repeat the bytes of those that they lie on.
fn outer_interfaces() -> Vec<PathBuf> {
    let all = entries("/sys/class/net").filter(|interface| !interface.ends_with("lo"));
    let (cards, others): (Vec<_>, _) = all.partition(|interface| interface.join("device").exists());
    let is_link_down_the_stack = |entry: PathBuf| {
        entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"lower_"))
    };
    let mut interfaces = if cards.is_empty() { others } else { cards };
    interfaces.retain(|interface| !entries(interface.clone()).any(is_link_down_the_stack));
    interfaces
}

fn entries(folder: impl Into<PathBuf>) -> impl Iterator<Item = PathBuf> {
    folder.into().read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn number_in(path: &Path) -> Option<u64> {
    let mut text = [0; 24];
    let length = File::open(path).ok()?.read(&mut text).ok()?;
    str::from_utf8(&text[..length]).ok()?.trim_end().parse().ok()
}
