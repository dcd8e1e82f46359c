//! Where an arrow ends.
//!
//! Perfetto points every arrow from the slice that began first to the other, whichever way the
//! file says. So an arrow can end on the call that completed the receive only if that call began
//! after the send. Otherwise it ends on a mark.

use super::canvas::{Slice, Value};
use super::notes::Arrival;

/// An arrow's end begins at least this long after its start, which leaves room for nesting to
/// part slices that begin together.
pub const HEAD_START_NS: u64 = 32;

/// Attaches the arrows of the receives that `call` completed. Returns the mark that belongs inside
/// it, if it was already waiting for a send. Marks that belong inside no call go to `strays`.
pub fn attach_arrivals<'a>(
    arrivals: &[Arrival],
    call: &mut Slice,
    strays: &mut Vec<Slice<'a>>,
) -> Option<Slice<'a>> {
    let mut inside = None;
    for &Arrival { arrow, sent, completed } in arrivals {
        let earliest = sent + HEAD_START_NS;
        // NCCL's receives only enqueue, clocks differ between hosts, and `--skip` hides waits.
        if call.end <= earliest || call.end < completed {
            let mut stray = mark(completed.max(earliest));
            stray.arguments.push(("receive", Value::Text(call.name.to_string())));
            stray.arrows_in.push(arrow);
            strays.push(stray);
        } else if earliest <= call.begin {
            call.arrows_in.push(arrow);
        } else {
            inside.get_or_insert_with(|| mark(call.end - 1)).arrows_in.push(arrow);
        }
    }
    inside
}

fn mark<'a>(time: u64) -> Slice<'a> {
    Slice::new("arrival", "arrival", Vec::new()).during(time, time + 1)
}
