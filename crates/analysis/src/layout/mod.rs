//! How a job is laid out: its pipeline stages, its tensor- and data-parallel groups, and its hosts.
//! Where the evidence leaves a doubt, nothing is said.

mod communicators;
mod groups;
mod hosts;
mod pipeline;

pub use communicators::{CommunicatorRow, CommunicatorRows, Role};

use groups::Groups;
use pipeline::Pipeline;
use rankscope_format::rank::WorldRank;
use rankscope_model::{Model, RankSet};

/// Such as `the last pipeline stage` or `host node03`. None if they are nothing in particular.
pub fn describe(model: &Model, ranks: &RankSet) -> Option<String> {
    if ranks.is_empty() || ranks.len() >= model.ranks.len() as u64 {
        return None;
    }
    let pipeline = Pipeline::of(model);
    let stage = pipeline.as_ref().and_then(|pipeline| pipeline.name_stage(ranks));
    stage.or_else(|| hosts::name(model, ranks)).or_else(|| {
        let Groups { tensor, data } = Groups::of(model, pipeline.as_ref());
        let tensor = tensor.contains(ranks).then_some("a tensor-parallel group");
        tensor.or(data.contains(ranks).then_some("a data-parallel group")).map(String::from)
    })
}

/// The job's replicas, each of which holds the whole model.
pub struct Grid {
    /// What a replica's ranks are, such as `pipeline stage`.
    pub part: &'static str,
    pub replicas: Vec<Vec<WorldRank>>,
}

impl Grid {
    pub fn of(model: &Model) -> Option<Self> {
        if let Some(pipeline) = Pipeline::of(model) {
            return Some(Self { part: "pipeline stage", replicas: pipeline.chains });
        }
        let tensor = Groups::of(model, None).tensor;
        let replicas = Vec::from_iter(tensor.iter().map(|group| group.iter().collect()));
        (!replicas.is_empty()).then_some(Self { part: "tensor shard", replicas })
    }
}
