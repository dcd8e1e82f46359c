//! The library in the job shares only the format and the ledger with everything that reads.

#[test]
fn the_recorder_knows_no_reader() {
    let manifests = [
        include_str!("../Cargo.toml"),
        include_str!("../../ledger/Cargo.toml"),
        include_str!("../../vendor/Cargo.toml"),
        include_str!("../../recorder/Cargo.toml"),
        include_str!("../../sdk/Cargo.toml"),
        include_str!("../../stacks/Cargo.toml"),
    ];
    let ours = manifests
        .iter()
        .flat_map(|manifest| manifest.lines().take_while(|&line| line != "[dev-dependencies]"));
    let ours = ours.filter_map(|line| line.strip_prefix("rankscope-")?.split(['.', ' ']).next());
    let mut ours = Vec::from_iter(ours);
    ours.sort();
    ours.dedup();
    assert_eq!(ours, ["format", "ledger", "sdk", "stacks", "vendor"]);
}
