//! The format is the only bridge between the library in the job and everything that reads.

#[test]
fn the_recorder_knows_no_reader() {
    let manifests = [include_str!("../Cargo.toml"), include_str!("../../recorder/Cargo.toml")];
    let ours = manifests.iter().flat_map(|manifest| manifest.lines());
    let mut ours: Vec<_> = ours.filter(|line| line.starts_with("rankscope")).collect();
    ours.dedup();
    assert_eq!(ours, ["rankscope-format.workspace = true"]);
}
