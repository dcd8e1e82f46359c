//! Unpacks a batch, an event at a time.

use super::coding::*;
use super::loops::Unroller;
use super::varint::Reader;
use super::{Malformed, activities, deserialise, unpack};
use crate::event::{Enter, Exit, LaneId, Sink, SiteId, Status, Tally};
use crate::functions::FunctionId;
use crate::time::LocalTime;

#[derive(Default)]
pub struct Decoder {
    shapes: Reader,
    /// Version 1 has them among its shapes.
    values: Option<Reader>,
    times: Reader,
    predictions: Vec<Prediction>,
    activities: activities::Predictions,
    current: usize,
    open_loop: Option<Unroller>,
    lane: LaneId,
    time: u64,
}

impl Decoder {
    pub(super) fn new(mut events: &[u8], version: u32) -> Result<Self, Malformed> {
        if events.is_empty() {
            return Ok(Self::default());
        }
        let mut next_stream = || {
            let (length, rest) = deserialise(events)?;
            events = rest;
            events.split_off(..length).ok_or(Malformed)
        };
        let times = Reader::new(next_stream()?.to_vec());
        let values = if version > 1 { Some(Reader::new(unpack(next_stream()?)?)) } else { None };
        let (shapes, predictions) = (Reader::new(unpack(events)?), vec![Prediction::default()]);
        Ok(Self { shapes, values, times, predictions, ..Self::default() })
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.shapes.rest().is_empty() && self.open_loop.is_none()
    }

    pub fn read_all(&mut self, sink: &mut impl Sink) -> Result<(), Malformed> {
        while !self.is_finished() {
            self.read_one(sink)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn read_one(&mut self, sink: &mut impl Sink) -> Result<(), Malformed> {
        if self.open_loop.is_some() {
            return self.read_in_loop(sink);
        }
        let opening = self.shapes.get()?;
        let (kind, detail) = (opening & KIND_MASK, opening >> KIND_BITS);
        let has_time = match kind {
            EXIT => detail & EXIT_AT_ONCE == 0,
            STATUS => detail & STATUS_AT_ONCE == 0,
            _ => matches!(kind, ENTER | TALLY | ACTIVITY),
        };
        if has_time {
            self.time = self.time.wrapping_add(self.times.get()?);
        }
        if matches!(kind, ENTER | TALLY) {
            self.turn_to_site(detail as usize)?;
        }
        let Self { shapes, values, times, activities, lane, time, .. } = self;
        let prediction = &mut self.predictions[self.current];
        match kind {
            ENTER => {
                let mask = shapes.get()?;
                get_values(values.as_mut().unwrap_or(shapes), mask, &mut prediction.enter)?;
                if mask & ARGUMENTS_CHANGED != 0 {
                    get_arguments(shapes, &mut prediction.arguments)?;
                }
                prediction.ended = 0;
                let enter = Enter::predicted(prediction, LocalTime(*time));
                let exits_at_once =
                    shapes.rest().first().is_some_and(|&next| u64::from(next) & KIND_MASK == EXIT);
                if exits_at_once && prediction.arguments.is_empty() {
                    let mask = shapes.get()? >> KIND_BITS;
                    get_ending(shapes, values, mask, &mut prediction.exit)?;
                    if mask & EXIT_AT_ONCE == 0 {
                        *time = time.wrapping_add(times.get()?);
                    }
                    sink.whole_call(*lane, &enter, &Exit::predicted(prediction, LocalTime(*time)));
                } else {
                    sink.enter(*lane, &enter, &prediction.arguments);
                }
            }
            EXIT => {
                get_ending(shapes, values, detail, &mut prediction.exit)?;
                sink.exit(*lane, &Exit::predicted(prediction, LocalTime(*time)));
            }
            STATUS => {
                // Version 1 expects each status to be like the one before it.
                let status =
                    prediction.next_status(if values.is_some() { STATUS_PLACES } else { 1 });
                get_ending(shapes, values, detail, status)?;
                sink.status(*lane, &Status::from_fields(*status, LocalTime(*time)));
            }
            _ if opening == LOOP => {
                self.open_loop = Some(Unroller::begin(shapes, values.as_mut().ok_or(Malformed)?)?)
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

    #[inline(never)]
    fn read_in_loop(&mut self, sink: &mut impl Sink) -> Result<(), Malformed> {
        if let Some(open) = &mut self.open_loop
            && !open.read_one(&mut self.times, self.lane, &mut self.time, sink)?
        {
            self.open_loop = None;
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
            self.predictions.push(Prediction::new(site, function));
        }
        self.current = number;
        Ok(())
    }
}

#[inline(always)]
fn get_ending<const N: usize>(
    shapes: &mut Reader,
    values: &mut Option<Reader>,
    mask: u64,
    fields: &mut [u64; N],
) -> Result<(), Malformed> {
    if mask & REQUEST_CHANGED != 0 {
        shapes.get_change(&mut fields[0])?;
    }
    get_values(values.as_mut().unwrap_or(shapes), mask & !REQUEST_CHANGED, fields)
}

#[inline(always)]
fn get_values<const N: usize>(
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
