use rollout_api::{Pool, PoolStatus, Slot};

use super::*;
use crate::record::Claim;
use crate::{Action, Agent, Outcome};

fn slot(name: &str, version: u64) -> Slot {
    Slot {
        name: name.into(),
        version,
        ..Slot::default()
    }
}

fn seeing(slots: Vec<Slot>) -> Memory {
    let mut memory = Memory::new(0, &Record::default());
    (memory.view.slots, memory.view.versions.slots) = (slots, Some(1));
    memory
}

#[test]
fn a_held_slot_whose_hint_moves_on_is_still_counted() {
    let held = Slot {
        next: Some("us".into()),
        ..slot("other", 1).taken("rival", "2")
    };
    let mut memory = seeing(vec![held.clone()]);
    memory.queue.last_sleep.scope = Scope::Next("us".into());
    memory.notice(
        Event::Slot(Change {
            object: Slot {
                version: 2,
                ..held.clone()
            },
            deleted: true,
        }),
        Uptime::ZERO,
    );
    assert_eq!(memory.view.slots, [Slot { next: None, ..held }]);
}

#[test]
fn a_read_from_before_a_lost_race_is_not_fresh() {
    let mut memory = seeing(vec![slot("own", 1)]);
    memory.fresh.cluster_asked_at = Some(Uptime::ZERO);
    memory.note_outcome(
        Action::WriteSlot(slot("own", 1).taken("us", "1")),
        Outcome::Conflict,
        Uptime::ZERO,
    );
    assert_eq!(memory.fresh.cluster_asked_at, None);
}

/// When each of a hundred agents of a cluster of 5,000 tries again, after the same failure.
fn retries(claim: Option<Claim>, asked: u64) -> Vec<u64> {
    let status = PoolStatus {
        node_count: 5000,
        ..PoolStatus::default()
    };
    let pool = Pool::new(&Default::default(), Err(String::new()), status);
    let retry = |seed| {
        let mut record = Record::default();
        record.claim.clone_from(&claim);
        let mut agent = Agent::new(Ok(record), seed);
        agent.memory.view.pools = vec![pool.clone()];
        agent.notice(Event::Lost("too many requests".into()), Uptime::ZERO);
        agent.hold_off(Duration::from_secs(asked), Uptime::ZERO);
        let LinkState::Down { retry_at, .. } = agent.memory.link.state else {
            panic!("the link is up")
        };
        retry_at.as_secs()
    };
    (0..100).map(retry).collect()
}

#[test]
fn holders_come_back_first_waiters_over_a_round_and_nobody_before_retry_after() {
    let claim = Some(Claim {
        slot: "own".into(),
        tried_at: None,
    });
    assert_eq!(retries(claim.clone(), 0), [0; 100]);
    let asked = retries(claim, 8);
    assert_eq!(
        (asked.iter().min(), asked.iter().max()),
        (Some(&8), Some(&15))
    );
    let waiters = retries(None, 0);
    assert!(
        (0..4).all(|quarter| waiters.iter().filter(|at| **at / 30 == quarter).count() > 10),
        "{waiters:?}"
    );
}
