//! The domains and operations that tools choose from. Those of MPI and NCCL are the function table.

use rankscope_format::functions::{self, Api, FunctionId, Slot};
use rankscope_sdk::abi::*;
use std::ffi::{CStr, CString};
use std::sync::LazyLock;

/// In the order of their numbers, from 1.
const DOMAINS: [&CStr; 5] = [c"mpi", c"ccl", c"annotation", c"kernel", c"copy"];

const OTHERS: [(u32, &[&str]); 3] = [
    (DOMAIN_ANNOTATION, &["region", "mark", "counter", "step", "pause", "resume"]),
    (DOMAIN_KERNEL, &["kernel", "graph"]),
    (DOMAIN_COPY, &["copy", "memset"]),
];

pub struct Entry {
    pub domain: u32,
    pub id: u32,
    pub name: &'static CStr,
    pub parameters: Vec<(&'static CStr, Option<Slot>)>,
}

static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let lasting =
        |name: &str| &*Box::leak(CString::new(name).unwrap_or_default().into_boxed_c_str());
    let entry = |domain, name: &str, parameters| {
        let id = id_of(name.as_bytes());
        Entry { domain, id, name: lasting(name), parameters }
    };
    let of_functions = functions::all().iter().filter_map(|function| {
        let parameters = function.parameters().map(|it| (lasting(it.name), it.slot)).collect();
        Some(entry(domain_of(function.api)?, &function.name, parameters))
    });
    let others = OTHERS
        .iter()
        .flat_map(|&(domain, names)| names.iter().map(move |name| entry(domain, name, Vec::new())));
    of_functions.chain(others).collect()
});

pub fn id_of(name: &[u8]) -> u32 {
    FunctionId::of(name).0
}

/// None if tools are not told of its calls.
pub fn domain_of(api: Api) -> Option<u32> {
    match api {
        Api::Mpi => Some(DOMAIN_MPI),
        Api::Ccl => Some(DOMAIN_CCL),
        Api::Torch | Api::Shmem => None,
    }
}

pub fn domain_name(domain: u32) -> Option<&'static CStr> {
    DOMAINS.get((domain as usize).wrapping_sub(1)).copied()
}

pub fn of_domain(domain: u32) -> impl Iterator<Item = &'static Entry> {
    ALL.iter().filter(move |entry| entry.domain == domain)
}

pub fn find(domain: u32, id: u32) -> Option<&'static Entry> {
    of_domain(domain).find(|entry| entry.id == id)
}
