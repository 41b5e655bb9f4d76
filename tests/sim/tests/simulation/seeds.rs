use sim::chaos;

/// Too rare to count on in these seeds, so `halting.rs` reaches it on purpose.
const BY_A_DIRECTED_TEST: &str = "HaltOutlastedRelease";

#[test]
fn two_thousand_seeds_keep_the_promises_and_reach_the_milestones() {
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    let summary = chaos::run_all(0..2000, 1, jobs);
    if let Some((seed, violation)) = summary.failures.first() {
        let (trace, count) = (chaos::run(*seed, true).0.trace(), summary.failures.len());
        panic!(
            "{trace}seed {seed}: {violation}\n{count} seeds failed; replay with `cargo run -p sim -- --seed {seed}`"
        );
    }
    let missed: Vec<_> = summary
        .reached
        .iter()
        .filter(|(milestone, runs)| **runs == 0 && *milestone != BY_A_DIRECTED_TEST)
        .collect();
    assert!(missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn a_seed_replays_exactly_with_or_without_its_trace() {
    for seed in 0..10 {
        let [first, second, untraced] =
            [true, true, false].map(|traced| chaos::run(seed, traced).0);
        assert_eq!(first.trace(), second.trace());
        assert_eq!(
            (first.now, first.api.version),
            (untraced.now, untraced.api.version)
        );
    }
}
