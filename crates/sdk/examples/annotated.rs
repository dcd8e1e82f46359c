//! A program with annotations: `rankscope run -- annotated`.

fn main() {
    for iteration in 1..=3 {
        rankscope_sdk::step();
        let _region = rankscope_sdk::region("solve");
        rankscope_sdk::counter("residual", 1.0 / f64::from(iteration));
    }
    rankscope_sdk::mark("done");
    let _pause = rankscope_sdk::pause();
    let _region = rankscope_sdk::region("clean up");
}
