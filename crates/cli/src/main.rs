mod export;
mod recording;
mod report;
fn main() {}
