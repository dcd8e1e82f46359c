//! Gives each collective its call path, so that ranks can be compared at every one of them.
//!
//! The return addresses that a thread has seen form a tree, from the innermost outwards. Each node has
//! the rule for its frame, so a known path costs a few loads for each frame.

use crate::arch::Registers;
use crate::process::{Process, lock};
use crate::sites::Rule;
use crate::stretches::{MOST_NATIVE_FRAMES, Paths};
use crate::{loader, slow_path};
use rankscope_format::definition::{Context, Definition};
use rankscope_format::event::ContextId;
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::sync::Mutex;

/// Beyond these, new paths are not told apart. Every checkpoint holds all contexts.
const MOST_NODES: usize = 1 << 15;
const MOST_CONTEXTS: usize = 1 << 12;

const ROOT: usize = 0;
/// No return address has it.
const LEAF: u64 = 1 << 63;

/// The process's ids.
#[derive(Default)]
pub struct Contexts(Mutex<FxHashMap<Context, ContextId>>);

/// One thread's, for as long as no library is unloaded.
pub struct ContextCache {
    nodes: Vec<Node>,
    children: FxHashMap<(usize, u64), usize>,
    unloads: u64,
    paths: Paths,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// A return address or, for a leaf, a hash of Python's frames and the rest of the context.
    key: u64,
    rule: Option<Rule>,
    is_interpreter: bool,
    last_child: usize,
    /// A leaf's.
    context: ContextId,
}

impl Contexts {
    /// The definition is written under the lock, so no thread can use the id before it.
    fn define(&self, process: &Process, mut context: Context) -> ContextId {
        let mut ids = lock(&self.0);
        if ids.len() >= MOST_CONTEXTS && !ids.contains_key(&context) {
            context.path = Default::default();
        }
        let next = ContextId(ids.len() as u32 + 1);
        *ids.entry(context).or_insert_with(|| {
            process.define(&Definition::Context(next, context));
            next
        })
    }
}

/// The id of `context`, once that has the path that leads to `caller`.
///
/// # Safety
/// `caller` must describe the function that is making a traced call on this thread.
#[inline(never)]
pub unsafe fn identify(
    cache: &mut Option<Box<ContextCache>>,
    process: &Process,
    caller: Registers,
    context: Context,
) -> ContextId {
    let cache = match cache {
        Some(cache) if cache.unloads == loader::unloads() => cache,
        _ => slow_path(|| cache.insert(ContextCache::new(process))),
    };
    // SAFETY: here and below, the caller's promise.
    let outermost = unsafe { cache.walk(process, caller) };
    let mut hasher = FxHasher::default();
    context.hash(&mut hasher);
    let runs_python = outermost.is_some_and(|node| cache.nodes[node].is_interpreter);
    if let Some(python) = runs_python.then(|| process.python()).flatten() {
        // SAFETY: they are used only here.
        unsafe { python.own_frames() }.for_each(|frame| frame.hash(&mut hasher));
    }
    let key = hasher.finish() | LEAF;
    let leaf = outermost.and_then(|parent| {
        cache.child(parent, key, |paths| {
            // SAFETY: the caller's promise.
            let path = unsafe { paths.of(process, caller) };
            let context = process.contexts.define(process, Context { path, ..context });
            Node { context, ..Node::default() }
        })
    });
    leaf.map_or_else(
        || slow_path(|| process.contexts.define(process, context)),
        |it| cache.nodes[it].context,
    )
}

impl ContextCache {
    fn new(process: &Process) -> Box<Self> {
        let (nodes, children) = (vec![Node::default()], FxHashMap::default());
        Box::new(Self { nodes, children, unloads: loader::unloads(), paths: Paths::new(process) })
    }

    /// Returns the node of the outermost native frame that counts. None if the tree has no room.
    ///
    /// # Safety
    /// As for [`identify`].
    #[inline(always)]
    unsafe fn walk(&mut self, process: &Process, mut frame: Registers) -> Option<usize> {
        let mut node = ROOT;
        for _ in 0..MOST_NATIVE_FRAMES {
            let pc = frame.pc;
            node = self.child(node, pc as u64, |paths| {
                let is_interpreter = process.python().is_some_and(|it| it.home.contains(&pc));
                // SAFETY: it is a live frame's.
                let rule = unsafe { paths.rule_at(pc) }.filter(|_| !is_interpreter);
                Node { rule, is_interpreter, ..Node::default() }
            })?;
            // SAFETY: the frame is live, and the rule is for this very address.
            match self.nodes[node].rule.and_then(|rule| unsafe { rule.step(frame) }) {
                Some(caller) if caller.pc != 0 => frame = caller,
                _ => break,
            }
        }
        Some(node)
    }

    #[inline(always)]
    fn child(
        &mut self,
        parent: usize,
        key: u64,
        make: impl FnOnce(&mut Paths) -> Node,
    ) -> Option<usize> {
        let mut child = self.nodes[parent].last_child;
        if self.nodes[child].key != key {
            child = match self.children.get(&(parent, key)) {
                Some(&known) => known,
                None if self.nodes.len() >= MOST_NODES => return None,
                None => slow_path(|| {
                    self.nodes.push(Node { key, ..make(&mut self.paths) });
                    *self.children.entry((parent, key)).or_insert(self.nodes.len() - 1)
                }),
            };
            self.nodes[parent].last_child = child;
        }
        Some(child)
    }
}
