//! `--on-slow`: a child of `run` that reads the job's last steps again and again.

use std::collections::HashMap;
use std::{io, thread};

use nix::unistd::Pid;
use rankscope_analysis::Report;
use rankscope_analysis::recent::Slowdowns;
use rankscope_model::Model;
use rankscope_trace::{Part, Recording};

use crate::watched_job::{PAUSE_PER_CPU_TIME, WatchedJob, cpu_time};
use crate::{Frontend, alert, sys};

/// It watches for as long as this lives.
pub struct SlowdownWatchdog(Pid);

impl SlowdownWatchdog {
    pub fn start(job: &WatchedJob<impl Frontend>, command: &str) -> io::Result<Self> {
        sys::fork_dying_with_us(|| watch(job, command)).map(Self)
    }
}

impl Drop for SlowdownWatchdog {
    fn drop(&mut self) {
        sys::send(self.0, libc::SIGKILL);
    }
}

fn watch(job: &WatchedJob<impl Frontend>, command: &str) -> ! {
    let mut worlds = HashMap::<usize, Slowdowns>::new();
    let mut pause = Slowdowns::default().pause();
    loop {
        thread::sleep(pause);
        let began = cpu_time();
        let live = Recording::open(job.dir).map(|it| job.live_worlds(&it)).unwrap_or_default();
        worlds.retain(|number, _| live.contains(number));
        for number in live {
            look(job, command, number, worlds.entry(number).or_default());
        }
        let wanted = worlds.values().map(Slowdowns::pause).min();
        let wanted = wanted.unwrap_or_else(|| Slowdowns::default().pause());
        pause = wanted.max((cpu_time() - began) * PAUSE_PER_CPU_TIME);
    }
}

fn look(job: &WatchedJob<impl Frontend>, command: &str, number: usize, slowdowns: &mut Slowdowns) {
    let Ok(mut world) = Recording::open(job.dir).and_then(|it| it.into_world(Some(number))) else {
        return;
    };
    if world.info.is_helper || world.narrow(Part::Last(slowdowns.length.get())).is_err() {
        return;
    }
    let model = Model::of(world);
    let report = Report::of(&model);
    let ranks = slowdowns.add(&report);
    if !ranks.is_empty() {
        let json = job.frontend.announce_slowdown(&report, &ranks);
        alert::send("--on-slow", command, &json, job.dir, job.frontend);
    }
}
