//! Unpacks a batch, an event at a time.

use super::coding::*;
use super::varint::Reader;
use super::{Malformed, activities, deserialise, unpack};
use crate::event::{Enter, Exit, LaneId, Sink, SiteId, Status, Tally};
use crate::functions::FunctionId;
use crate::time::LocalTime;

#[derive(Default)]
pub struct Decoder {
    shapes: Reader,
    times: Reader,
    predictions: Vec<Prediction>,
    activities: activities::Predictions,
    current: usize,
    lane: LaneId,
    time: u64,
}

impl Decoder {
    pub(super) fn new(events: &[u8]) -> Result<Self, Malformed> {
        if events.is_empty() {
            return Ok(Self::default());
        }
        let (length, streams) = deserialise(events)?;
        let (times, shapes) = streams.split_at_checked(length).ok_or(Malformed)?;
        let (shapes, times) = (Reader::new(unpack(shapes)?), Reader::new(times.to_vec()));
        Ok(Self { shapes, times, predictions: vec![Prediction::default()], ..Self::default() })
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.shapes.rest().is_empty()
    }

    pub fn read_all(&mut self, sink: &mut impl Sink) -> Result<(), Malformed> {
        while !self.is_finished() {
            self.read_one(sink)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn read_one(&mut self, sink: &mut impl Sink) -> Result<(), Malformed> {
        let opening = self.shapes.get()?;
        let (kind, detail) = (opening & KIND_MASK, opening >> KIND_BITS);
        if matches!(kind, ENTER | EXIT | STATUS | TALLY | ACTIVITY) {
            self.time = self.time.wrapping_add(self.times.get()?);
        }
        if matches!(kind, ENTER | TALLY) {
            self.turn_to_site(detail as usize)?;
        }
        let Self { shapes, times, activities, lane, time, .. } = self;
        let prediction = &mut self.predictions[self.current];
        match kind {
            ENTER => {
                let mask = shapes.get()?;
                get_fields(shapes, mask, &mut prediction.enter)?;
                if mask & ARGUMENTS_CHANGED != 0 {
                    get_arguments(shapes, &mut prediction.arguments)?;
                }
                prediction.ended = 0;
                let enter = Enter::predicted(prediction, LocalTime(*time));
                let exits_at_once =
                    shapes.rest().first().is_some_and(|&next| u64::from(next) & KIND_MASK == EXIT);
                if exits_at_once && prediction.arguments.is_empty() {
                    let mask = shapes.get()? >> KIND_BITS;
                    get_fields(shapes, mask, &mut prediction.exit)?;
                    *time = time.wrapping_add(times.get()?);
                    sink.whole_call(*lane, &enter, &Exit::predicted(prediction, LocalTime(*time)));
                } else {
                    sink.enter(*lane, &enter, &prediction.arguments);
                }
            }
            EXIT => {
                get_fields(shapes, detail, &mut prediction.exit)?;
                sink.exit(*lane, &Exit::predicted(prediction, LocalTime(*time)));
            }
            STATUS => {
                prediction.expect_next_request();
                get_fields(shapes, detail, &mut prediction.status)?;
                sink.status(*lane, &Status::predicted(prediction, LocalTime(*time)));
            }
            ARGUMENTS => {
                get_arguments(shapes, &mut prediction.arguments)?;
                sink.arguments(*lane, &prediction.arguments);
            }
            TALLY => {
                let tally = Tally {
                    site: prediction.site,
                    function: prediction.function,
                    first: LocalTime(time.wrapping_sub(times.get()?)),
                    last: LocalTime(*time),
                    time: times.get()?,
                    calls: times.get()?,
                    sent: shapes.get()?,
                    received: shapes.get()?,
                    lost: shapes.get()?,
                };
                sink.tally(*lane, &tally);
            }
            DEFINITION => {
                let (definition, rest) = deserialise(shapes.rest())?;
                shapes.skip(shapes.rest().len() - rest.len());
                sink.define(*lane, &definition);
            }
            SWITCH => (*lane, *time) = (LaneId(detail as u32), time.wrapping_sub(times.get()?)),
            ACTIVITY => {
                sink.activity(*lane, LocalTime(*time), &activities.decode(detail, shapes, times)?)
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    #[inline(always)]
    fn turn_to_site(&mut self, number: usize) -> Result<(), Malformed> {
        if number >= self.predictions.len() {
            if number > self.predictions.len() {
                return Err(Malformed);
            }
            let site = SiteId(self.shapes.get()? as u32);
            let function = FunctionId(self.shapes.get()? as u32);
            self.predictions.push(Prediction { site, function, ..Prediction::default() });
        }
        self.current = number;
        Ok(())
    }
}

#[inline(always)]
fn get_fields<const N: usize>(
    from: &mut Reader,
    mask: u64,
    fields: &mut [u64; N],
) -> Result<(), Malformed> {
    for field in set_bits::<N>(mask) {
        from.get_change(&mut fields[field])?;
    }
    Ok(())
}

fn get_arguments(from: &mut Reader, arguments: &mut Vec<u64>) -> Result<(), Malformed> {
    let length = from.get()? as usize;
    if length > from.rest().len() {
        return Err(Malformed);
    }
    arguments.resize(length, 0);
    arguments.iter_mut().try_for_each(|argument| from.get_change(argument))
}
