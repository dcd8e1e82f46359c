//! How often `run --on-slow` names a slow rank in time, and how often it raises a false alert.
//!
//! `cargo bench -p rankscope-analysis --bench alerts -- [FIRST_SEED]`

#[path = "../tests/recordings/alerts/trials.rs"]
mod trials;

const SLOWDOWNS: u64 = 200;
const HEALTHY_HOURS: u64 = 20;

fn main() {
    let first = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1000);
    let trial =
        |seed| trials::is_named_in_time(seed).inspect_err(|it| println!("seed {seed}: {it}"));
    let outcomes = Vec::from_iter((first..first + SLOWDOWNS).map(trial));
    let in_time = outcomes.iter().filter(|it| **it == Ok(true)).count();
    let wrong = outcomes.iter().filter(|it| it.is_err()).count();
    println!(
        "Of {SLOWDOWNS} slowdowns, {in_time} were named in time, and {wrong} had a wrong alert."
    );

    let hour =
        |seed| trials::alerts_of_a_healthy_job(seed, 60).into_iter().map(move |it| (seed, it));
    let alerts = Vec::from_iter((first..first + HEALTHY_HOURS).flat_map(hour));
    println!("{HEALTHY_HOURS} healthy hours raised {} alerts {alerts:?}.", alerts.len());
}
