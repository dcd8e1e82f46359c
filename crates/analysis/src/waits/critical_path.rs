//! The critical path, found going forward.
//!
//! Each group holds the longest [`Path`] of work that leads up to its present. A group that has waited
//! gives up its own for that of the one that it waited for.

use super::account::GRAIN_NS;
use super::path::{Path, PathActivity, PathSegment, Totals};
use crate::slots::{BySlot, SlotId};
use rankscope_model::stream::GroupIndex;
use rankscope_model::{JobSuspensions, JobTime, Model, RunningTime};

/// What the accounts report. A time is the end of the activity beside it.
pub enum PathInput {
    Begin(GroupIndex, RunningTime),
    Extend(PathActivity, RunningTime),
    /// The same, but a short stretch goes with the next.
    Follow(PathActivity, RunningTime),
    /// The same, and the group's path is then to be kept under this mark.
    Arrive(PathActivity, RunningTime, SlotId),
    Mark(GroupIndex, SlotId),
    /// The group has waited for the posting with this mark, to which the activity led.
    Adopt(GroupIndex, SlotId, PathActivity, RunningTime),
    End(GroupIndex, RunningTime),
}

pub struct CriticalPaths<'a> {
    suspensions: &'a JobSuspensions,
    /// The path is kept segment by segment from then on.
    keep_from: RunningTime,
    groups: Vec<Path>,
    marks: BySlot<Option<Path>>,
    ends: Vec<(GroupIndex, RunningTime)>,
}

impl<'a> CriticalPaths<'a> {
    pub fn new(model: &'a Model, keep_from: Option<JobTime>) -> Self {
        let (suspensions, groups) =
            (&model.suspensions, model.global_defs().groups.len() as GroupIndex);
        Self {
            suspensions,
            keep_from: keep_from.map_or(RunningTime::MAX, |time| suspensions.running_time(time)),
            groups: (0..groups).map(|group| Path::begin(group, RunningTime::ZERO)).collect(),
            marks: BySlot::default(),
            ends: Vec::new(),
        }
    }

    #[inline]
    pub fn take(&mut self, input: PathInput) {
        match input {
            PathInput::Begin(group, time) => self.groups[group as usize] = Path::begin(group, time),
            PathInput::Extend(activity, end) => {
                self.groups[activity.group as usize].extend(activity, end, self.keep_from)
            }
            PathInput::Follow(activity, end) => self.follow(activity, end),
            PathInput::Arrive(activity, end, mark) => {
                self.follow(activity, end);
                self.mark(activity.group, mark);
            }
            PathInput::Mark(group, mark) => self.mark(group, mark),
            PathInput::Adopt(group, mark, activity, end) => {
                let Some(mut path) = self.marks[mark].clone() else { return };
                path.extend(activity, end, self.keep_from);
                self.groups[group as usize] = path;
            }
            PathInput::End(group, time) => self.ends.push((group, time)),
        }
    }

    #[inline]
    fn follow(&mut self, activity: PathActivity, end: RunningTime) {
        let path = &mut self.groups[activity.group as usize];
        if end >= path.end() + GRAIN_NS {
            path.extend(activity, end, self.keep_from);
        }
    }

    #[inline]
    fn mark(&mut self, group: GroupIndex, mark: SlotId) {
        *self.marks.entry(mark) = Some(self.groups[group as usize].clone());
    }

    /// That of the group which ended last: its totals, and the segments that were asked for.
    pub fn finish(self) -> (Totals, Vec<PathSegment<JobTime>>) {
        let paths = self.ends.iter().map(|&(group, end)| (end, &self.groups[group as usize]));
        let Some((_, last)) = paths.max_by_key(|&(end, path)| (end, path.end())) else {
            return Default::default();
        };
        let mut totals = last.totals();
        totals.retain(|activity, _| activity.site != PathActivity::PAUSED);
        let is_kept = self.keep_from != RunningTime::MAX;
        (totals, if is_kept { last.in_job_time(self.suspensions) } else { Vec::new() })
    }
}
