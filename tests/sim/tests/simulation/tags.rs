use rollout_api::crd::{SecretRef, TagPolicy};
use rollout_api::{Phase, PoolStatus, Reason};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, with_spec};

fn tagged(policy: TagPolicy, poll_interval: &str) -> World {
    let mut image = Setup::image(Image::Good);
    (image.reference, image.tag_policy, image.poll_interval) =
        (Image::tag(), policy, poll_interval.into());
    with_spec(2, 2, |spec| spec.image = Some(image)).start()
}

fn status(world: &World) -> &PoolStatus {
    &world.api.pools[POOL].status
}

#[test]
fn a_pinned_tag_that_moves_is_only_shown_even_to_a_new_coordinator() {
    let mut world = tagged(TagPolicy::Pin, "5m");
    world.finish();
    world.edit(Edit::MoveTag(Image::Fixed));
    world.inject(Fault::StopCoordinator(0, secs(1)));
    world.stand_still(mins(20));
    assert_eq!(
        status(&world).target_digest,
        Some(Image::Good.digest().to_string())
    );
    assert_eq!(
        status(&world).available_digest,
        Some(Image::Fixed.digest().to_string())
    );
}

#[test]
fn a_pool_that_is_made_anew_keeps_its_pin() {
    let mut world = tagged(TagPolicy::Pin, "5m");
    world.finish();
    world.edit(Edit::MoveTag(Image::Fixed));
    world.edit(Edit::DeletePool(POOL));
    world.pass(mins(1));
    world.edit(Edit::CreatePool {
        name: POOL,
        selects: POOL,
        image: None,
    });
    world.stand_still(mins(20));
    assert_eq!(
        status(&world).target_digest,
        Some(Image::Good.digest().to_string())
    );
    assert_eq!(
        status(&world).available_digest,
        Some(Image::Fixed.digest().to_string())
    );
}

#[test]
fn the_pin_of_an_earlier_pool_takes_no_node_back() {
    let mut world = tagged(TagPolicy::Pin, "5m");
    world.finish();
    world.edit(Edit::DeletePool(POOL));
    world.edit(Edit::CreatePool {
        name: "others",
        selects: POOL,
        image: Some(Image::Fixed),
    });
    world.pass(mins(20));
    world.edit(Edit::DeletePool("others"));
    world.edit(Edit::MoveTag(Image::Fixed));
    world.pass(mins(1));
    world.edit(Edit::CreatePool {
        name: POOL,
        selects: POOL,
        image: None,
    });
    world.stand_still(mins(20));
    assert_eq!(
        status(&world).target_digest,
        Some(Image::Fixed.digest().to_string())
    );
}

#[test]
fn a_followed_tag_that_moves_rolls_out_at_the_next_poll() {
    let mut world = tagged(TagPolicy::Follow, "20m");
    world.finish();
    world.edit(Edit::MoveTag(Image::Fixed));
    world.stand_still(mins(21) - world.now);
    world.pass(mins(5));
    assert!(
        world
            .machines
            .iter()
            .all(|machine| machine.runs(Image::Fixed))
    );
}

#[test]
fn a_registry_that_is_away_keeps_the_last_target_and_without_one_starts_nothing() {
    let mut world = tagged(TagPolicy::Follow, "5s");
    world.inject(Fault::SilenceLookups(mins(10)));
    world.until_it_says("ResolvingTag", &Image::tag());
    world.until_it_says("TagResolutionError", "nothing reboots");
    world.stand_still(mins(9));
    world.first_in(Phase::Staging);
    world.inject(Fault::SilenceLookups(mins(60)));
    world.until_it_says("AllUpdated", "2/2");
    assert!(
        world.degraded().starts_with("TagResolutionError")
            && world.degraded().contains("the last target stays")
    );
}

#[test]
fn a_missing_pull_secret_names_its_field_and_starts_no_reboot() {
    let mut world = with_spec(1, 1, |spec| {
        spec.pull_secret_ref = Some(SecretRef {
            name: "os-pull".into(),
        })
    })
    .start();
    world.edit(Edit::SetPullSecret(false));
    world.until_it_says("InvalidSpec", "spec.pullSecretRef");
    world.stand_still(mins(10));
    world.edit(Edit::SetPullSecret(true));
    world.finish();
}

#[test]
fn an_image_that_was_staged_without_its_signature_is_pulled_again_once_that_is_required() {
    let mut world = with_spec(1, 1, |spec| spec.rollout.paused = true).start();
    world.first_in(Phase::Staged);
    assert!(!world.machines[0].bootc.signed);
    world.edit(Edit::SetSignatureRequired(POOL, true));
    world.edit(Edit::SetPaused(POOL, false));
    world.first_in(Phase::Rebooting);
    assert!(world.machines[0].bootc.signed);
    world.finish();
}

#[test]
fn a_host_pulls_only_from_the_repositories_that_it_allows() {
    let allowing = |repository: &str| {
        let mut setup = Setup::new(1, 1, Image::Good);
        setup.policy.allowed_repositories = Some(vec![repository.into()]);
        setup.start()
    };
    allowing("registry.example/os").finish();
    let mut world = allowing("registry.example/o");
    world.stand_still(mins(10));
    assert_eq!(
        (world.fault(0), world.machines[0].bootc.staged),
        (Some(Reason::NotAllowed), None)
    );
}

#[test]
fn an_undo_that_comes_with_a_new_operation_keeps_the_pin() {
    let mut world = tagged(TagPolicy::Pin, "5m");
    world.finish();
    world.inject(Fault::StopCoordinator(0, secs(10)));
    world.edit(Edit::Undo(POOL));
    world.edit(Edit::SetOperation(POOL, Some("run-1")));
    world.until(|world| status(world).undone.is_some());
    let left = status(&world).undone.as_ref().map(|undone| &undone.from);
    assert_eq!(left, Some(&Image::Good.digest().to_string()));
}
