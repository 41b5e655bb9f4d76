//! A year of weekly releases under one tag, through staging to production, with no command from a person.

use std::collections::BTreeMap;

use rollout_api::crd::OnHalt;
use sim::{Edit, Fault, Image, POOL, Time, World, clock, mins, secs};

use crate::aging::{following, freeze, hours, set_min_age, set_soak};
use crate::script::expect;

const PRODUCTION: usize = 3;
const MIN_AGE_HOURS: u64 = 72;
const BAD: [Image; 8] = [
    Image::NoKubelet,
    Image::BadApp,
    Image::NoNetwork,
    Image::LateCrash,
    Image::BadDaemonSet,
    Image::NoPulls,
    Image::Pressure,
    Image::Silent,
];
const FREEZES: [(&str, &str); 2] = [("2027-07-10", "2027-07-25"), ("2027-12-20", "2028-01-03")];

#[derive(Clone, Copy)]
enum Release {
    Stays(Image),
    /// After so many hours the tag points to the release before again.
    TakenBack(Image, u64),
}

/// The last release but one is good, so that production has something to end on after the second freeze.
fn releases(rng: &mut fastrand::Rng) -> Vec<Release> {
    let mut weeks = Vec::from_iter((1..50).chain([51]));
    rng.shuffle(&mut weeks);
    let mut releases = Vec::from_iter((0..52).map(|week| Release::Stays(Image::Release(week))));
    for (week, image) in weeks.iter().zip(BAD) {
        releases[*week] = Release::Stays(image);
    }
    // Staging passes these two, and a person finds the flaw.
    for (week, after) in weeks[BAD.len()..].iter().zip([5, 60]) {
        releases[*week] = Release::TakenBack(
            Image::Release(u8::try_from(*week).expect("a year has 52 weeks")),
            after,
        );
    }
    releases
}

/// What production does, checked at each of its reboots.
#[derive(Default)]
struct Watch {
    pushed_at: BTreeMap<Image, Time>,
    taken_back: Vec<Image>,
    reboots: u32,
}

impl Watch {
    fn pass(&mut self, world: &mut World, time: Time) {
        let reboots = |world: &World| {
            world.machines[..PRODUCTION]
                .iter()
                .map(|machine| machine.reboots)
                .sum::<u32>()
        };
        let end = world.now + time;
        while world.now < end {
            let result = world.run_until(end - world.now, |world| reboots(world) != self.reboots);
            let has_rebooted = result.clone().unwrap_or_default();
            expect(world, result, has_rebooted, "");
            if has_rebooted {
                self.reboots = reboots(world);
                self.check_reboot(world);
            }
        }
    }

    fn check_reboot(&self, world: &World) {
        let image = world.api.pools[POOL]
            .digest()
            .and_then(Image::of)
            .expect("a pool that reboots has a target");
        let today = clock(world.now, Default::default())
            .strftime("%F")
            .to_string();
        assert!(
            image.is_good() && !self.taken_back.contains(&image),
            "{today}: {image:?}"
        );
        assert!(
            world.now >= self.pushed_at[&image] + hours(MIN_AGE_HOURS),
            "{today}: {image:?} is young"
        );
        let is_frozen = FREEZES
            .iter()
            .any(|(from, until)| (*from..=*until).contains(&today.as_str()));
        assert!(!is_frozen, "{today} is in a freeze");
    }
}

fn a_year(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut setup = following(PRODUCTION, 2);
    (setup.seed, setup.traced) = (Some(seed), false);
    setup.spec.rollout.on_halt = Some(OnHalt::Undo);
    setup
        .spec
        .image
        .as_mut()
        .expect("it names an image")
        .poll_interval = "1h".into();
    let mut world = setup.start();
    set_min_age(&mut world, &format!("{MIN_AGE_HOURS}h"));
    set_soak(&mut world, "24h");
    let freezes = FREEZES.map(|(from, until)| freeze(from, until));
    world.change_spec(POOL, |spec| spec.rollout.freezes = freezes.into());

    let mut watch = Watch::default();
    watch.pass(&mut world, hours(1));
    let mut newest_good = Image::Old;
    for release in releases(&mut rng) {
        let (week_ends, before) = (world.now + hours(7 * 24), world.outside.tag);
        let (Release::Stays(image) | Release::TakenBack(image, _)) = release;
        world.edit(Edit::MoveTag(image));
        watch.pushed_at.insert(image, world.now);
        let mut events = Vec::from_iter((0..3).map(|_| {
            // Half of the restarts fall near the rollouts, in staging and in production.
            let near = [
                hours(0),
                hours(MIN_AGE_HOURS),
                mins(rng.u64(..6 * 24 * 60)),
                mins(rng.u64(..6 * 24 * 60)),
            ];
            (
                world.now + near[rng.usize(..4)] + secs(rng.u64(..5400)),
                None,
            )
        }));
        match release {
            Release::TakenBack(_, after) => {
                watch.taken_back.push(image);
                events.push((world.now + hours(after), Some(before)));
            }
            Release::Stays(_) if image.is_good() => newest_good = image,
            Release::Stays(_) => {}
        }
        events.sort();
        for (at, tag) in events {
            let wait = at - world.now;
            watch.pass(&mut world, wait);
            match tag {
                Some(tag) => world.edit(Edit::MoveTag(tag)),
                None => world.inject(Fault::StopCoordinator(0, secs(rng.u64(1..600)))),
            }
        }
        let rest = week_ends - world.now;
        watch.pass(&mut world, rest);
    }
    for machine in &world.machines {
        assert!(
            machine.runs(newest_good),
            "seed {seed}: {} runs {:?}",
            machine.name,
            machine.bootc.booted
        );
    }
    // Of the 42 good releases that stayed, a freeze can pass over three at most.
    let rollouts = watch.reboots as usize / PRODUCTION;
    assert!(
        (36..=42).contains(&rollouts),
        "seed {seed}: {rollouts} rollouts"
    );
}

#[test]
fn production_boots_only_good_images_that_are_old_enough_and_never_in_a_freeze() {
    (0..2).for_each(a_year);
}
