//! One thread's stack in words: all of it for the JSON, and the frames that matter for people.

use std::collections::BTreeSet;

use rankscope_format::definition::{CodeLocation, Frame, SavedThread};
use rankscope_format::layout::RECORDER_NAME;
use rankscope_format::python_files;
use rankscope_ledger::Definitions;
use rankscope_trace::{Place, Service, Symbols, as_called, is_interpreter, is_systems};
use serde::Serialize;

/// All lists have the innermost first.
#[derive(Default, Serialize)]
pub struct ThreadFrames {
    pub main_thread: bool,
    pub thread_name: String,
    /// None inside a traced call, where threads that poll would all differ.
    pub kernel: Option<String>,
    /// It is asleep, in none of the program's own code, and in no traced call.
    pub idle_helper: bool,
    python: Vec<String>,
    /// From the outermost traced call outwards, and what lies inside that.
    native: Vec<String>,
    inner: Vec<String>,
    #[serde(skip)]
    pub shown: Vec<String>,
}

struct NativeFrame<'a> {
    function: Option<String>,
    text: String,
    module: &'a str,
}

impl ThreadFrames {
    /// Of one rank. `calling` has the ids of those that are in a traced call.
    pub fn of_all(
        symbols: &Symbols,
        definitions: &Definitions,
        threads: &[SavedThread],
        calling: &[u32],
    ) -> Vec<Self> {
        let locations = |thread: &SavedThread| locations_of(definitions, thread);
        let is_main = |it: &&SavedThread| symbols.stack(definitions, it.innermost).is_main;
        let of_main = threads.iter().filter(is_main).flat_map(locations);
        let own = of_main
            .filter(|it| symbols.is_programs_own(definitions, it))
            .map(|it| symbols.functions_at(definitions, it).1);
        let own_modules = BTreeSet::from_iter(own.filter(|module| !is_interpreter(module)));
        let is_own = |location: &CodeLocation| match location {
            CodeLocation::Source { file, .. } => !python_files::is_library(file),
            _ => own_modules.contains(symbols.functions_at(definitions, location).1),
        };
        let each = threads.iter().map(|thread| {
            let mut frames = Self::of(symbols, definitions, thread);
            let is_in_call = calling.contains(&thread.id);
            let is_locked_out = symbols.path(definitions, thread.innermost).service
                == Some(Service::Lock)
                && frames.python.is_empty();
            frames.kernel.take_if(|_| is_in_call);
            frames.idle_helper = !(frames.main_thread
                || is_in_call
                || is_locked_out
                || locations(thread).any(is_own))
                && thread.kernel.state == 'S';
            frames
        });
        each.collect()
    }

    fn of(symbols: &Symbols, definitions: &Definitions, thread: &SavedThread) -> Self {
        let mut frames = Self { kernel: Some(thread.kernel.to_string()), ..Self::default() };
        let (mut native, mut call, mut is_cut_off) = (Vec::new(), None, false);
        for (_, frame) in definitions.stack(thread.innermost) {
            match frame {
                Frame::Thread { name, is_main } => {
                    (frames.thread_name, frames.main_thread) = (name.clone(), *is_main)
                }
                Frame::Missing { .. } => is_cut_off = true,
                Frame::Code { location: location @ CodeLocation::Source { .. }, .. } => {
                    frames.python.push(symbols.place_at(definitions, location).to_string())
                }
                Frame::Code { location, .. } => {
                    let (functions, module) = symbols.functions_at(definitions, location);
                    if module.starts_with(RECORDER_NAME) {
                        call = Some(native.len());
                        continue;
                    }
                    let place = symbols.place_at(definitions, location);
                    let function = place.function.as_deref().map(|name| as_called(name).to_owned());
                    let text = Place { function: function.clone(), ..place }.to_string();
                    native.push(NativeFrame { function, text, module });
                    native.extend(functions.skip(1).map(|outer| NativeFrame {
                        function: None,
                        text: outer.into(),
                        module,
                    }));
                }
            }
        }
        let callers = native.split_off(call.unwrap_or(0));
        // The function that was called is the outermost of those inside.
        let called = native.pop().map(|it| it.function.unwrap_or(it.text));
        frames.inner = native.into_iter().map(|frame| frame.text).collect();
        frames.shown = called
            .iter()
            .cloned()
            .chain(that_matter(&callers, call.is_some(), !frames.python.is_empty()))
            .collect();
        frames.shown.extend(frames.python.iter().map(|frame| format!("Python: {frame}")));
        frames.native = called
            .into_iter()
            .chain(callers.into_iter().map(|it| it.text))
            .chain(is_cut_off.then(|| "...".into()))
            .collect();
        frames
    }

    /// Equal for threads that are shown as one.
    pub fn key(&self) -> (bool, bool, Vec<String>, Option<String>, String) {
        let name = self.thread_name.trim_end_matches(|it: char| it.is_ascii_digit());
        (self.main_thread, self.idle_helper, self.shown.clone(), self.kernel.clone(), name.into())
    }
}

/// Without the interpreter, and without the system's libraries but for the function that the program called.
fn that_matter(frames: &[NativeFrame], is_in_call: bool, runs_python: bool) -> Vec<String> {
    let end = frames
        .iter()
        .position(|it| runs_python && is_interpreter(it.module))
        .unwrap_or(frames.len());
    let in_system = frames[..end].iter().take_while(|it| is_systems(it.module)).count();
    let (system, rest) = frames[..end].split_at(in_system);
    let called = system.iter().rev().find_map(|it| it.function.clone()).filter(|_| !is_in_call);
    let is_telling = |it: &&NativeFrame| {
        !is_systems(it.module)
            && it.function.as_deref() != Some("_start")
            && !(runs_python && it.module.contains(".cpython-"))
    };
    called.into_iter().chain(rest.iter().filter(is_telling).map(|it| it.text.clone())).collect()
}

fn locations_of<'a>(
    definitions: &'a Definitions,
    thread: &SavedThread,
) -> impl Iterator<Item = &'a CodeLocation> + use<'a> {
    definitions.stack(thread.innermost).filter_map(|(_, frame)| frame.location())
}
