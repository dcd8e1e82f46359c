//! Learns from PyTorch's functions that are no calls of the program's.

use super::objects::{Strings, word};
use super::regions::{self, Part};
use super::symbols::{Kind, Observation, SYMBOLS};
use super::{OnUnwind, STACK_WORDS, nccl, real};
use crate::arch::{Frame, Returned};
use crate::process::{Process, lock};
use crate::{isolated, sites, slow_path, thread};

/// # Safety
/// Only the entry point of `symbol` may call it, with its own frame.
pub unsafe extern "C-unwind" fn observe(frame: Frame, symbol: u32) -> Returned {
    use Observation::*;
    let (name, kind) = SYMBOLS[symbol as usize];
    // SAFETY: `real` is the function that was called, and its mangled name says what its arguments
    // are. The first is the object, or the place for the result.
    unsafe {
        let real = real(frame, symbol);
        let forward = || frame.forward(real, STACK_WORDS);
        let [first, second, third] =
            frame.first_arguments(matches!(kind, Kind::Observed(GetBackend | BeginRecord)));
        let text = || Strings::of(name).read(second);
        let with_groups = |work: &mut dyn FnMut(&Process, &mut super::Groups)| {
            isolated(|| slow_path(|| work(Process::get(), &mut lock(&Process::get().torch.groups))))
        };
        let with_regions = |work: &dyn Fn(&mut regions::Regions, &regions::Shared)| {
            isolated(|| regions::with(work))
        };
        let Kind::Observed(observation) = kind else { return forward() };
        match observation {
            NewPrefixStore => {
                // The constructor moves both its arguments away.
                let mut prefixes = Vec::new();
                with_groups(&mut |_, groups| {
                    prefixes = [groups.prefixes_of(word(third)), vec![text().into()]].concat()
                });
                let returned = forward();
                with_groups(&mut |_, groups| groups.add_prefix_store(first, prefixes.clone()));
                return returned;
            }
            SetGroupName => _ = with_groups(&mut |_, groups| groups.set_name(first, text())),
            SetGroupDescription => {
                with_groups(&mut |process, groups| groups.describe(process, first, text()));
            }
            GetBackend => {
                let returned = forward();
                thread::with_state(|state| {
                    state.ccl.pytorch.begin(second, third as u8, word(first))
                });
                return returned;
            }
            DestroyBackend => nccl::backend_destroyed(),
            GlooWorker => _ = thread::with_state(|state| state.torch.is_gloo_worker = true),
            DestroyWork => {
                let process = Process::current();
                isolated(|| process.inspect(|it| lock(&it.torch.works).destroy(first)));
            }
            ReduceBucket => {
                let set = |reducer| thread::with_existing_state(|it| it.torch.reducer = reducer);
                thread::with_state(|state| state.torch.reducer = Some(first));
                return OnUnwind::finally(forward, || _ = set(None));
            }
            Backward => {
                let pass = frame.address();
                with_regions(&|regions, shared| regions.begin(shared, Part::Backward, pass));
                let has_line = isolated(|| slow_path(set_backward_line)) == Some(true);
                let end = || {
                    with_regions(&|regions, shared| regions.end(shared, pass));
                    isolated(|| has_line.then(|| lock(&Process::get().torch.backward_line).take()));
                };
                return OnUnwind::finally(forward, end);
            }
            BeginRecord => {
                let returned = forward();
                with_regions(&|regions, shared| regions.begin_record(shared, text(), word(first)));
                return returned;
            }
            // Every operator of a backward pass ends one.
            EndRecord if regions::has_open() => {
                with_regions(&|regions, shared| regions.end_record(shared, first));
            }
            EndRecord => {}
            BeginArchive => {
                let returned = forward();
                with_regions(&|regions, shared| regions.begin(shared, Part::Checkpoint, first));
                return returned;
            }
            EndArchive => {
                let end = || _ = with_regions(&|regions, shared| regions.end(shared, first));
                return OnUnwind::finally(forward, end);
            }
        }
        forward()
    }
}

/// Returns whether it has. A pass inside another keeps the outer one's.
fn set_backward_line() -> bool {
    let Some(process) = Process::current().filter(|it| it.ccl.has_communicator()) else {
        return false;
    };
    let own = sites::users_line(process);
    let mut line = lock(&process.torch.backward_line);
    line.is_none() && own.map(|own| line.insert(own)).is_some()
}
