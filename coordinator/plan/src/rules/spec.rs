//! What the pool itself needs before any node may go.

use rollout_api::window::State;

use super::{Closure, Facts, Ruling};
use crate::wait::Wait;
use crate::{Plan, lookups};

pub fn pull_secret<'a>(
    Facts {
        roster,
        pool,
        settings,
        ..
    }: Facts,
) -> Ruling<'a> {
    if settings
        .image
        .as_ref()
        .is_none_or(|image| image.secret.is_none())
    {
        return Ruling::Go;
    }
    match lookups::current(pool, &roster.answers.secret) {
        None => Ruling::Undecided(None),
        Some((_, Err(error))) => {
            Ruling::Close(Closure::Invalid(format!("spec.pullSecretRef: {error}")))
        }
        Some((_, Ok(()))) => Ruling::Go,
    }
}

pub fn may_roll<'a>(Facts { pool, settings, .. }: Facts, is_halted: bool) -> Ruling<'a> {
    if is_halted {
        Ruling::Close(Closure::Halted)
    } else if settings.paused {
        Ruling::Close(Closure::Paused)
    } else if pool.revision().is_none() {
        Ruling::Close(Closure::TagUnresolved)
    } else {
        Ruling::Go
    }
}

pub fn window<'a>(Facts { pool, now, .. }: Facts, plan: &mut Plan) -> Ruling<'a> {
    match pool.window(now) {
        State::Open(None) => Ruling::Go,
        State::Open(Some(shuts)) => {
            plan.wake_at(shuts);
            Ruling::Go
        }
        State::Shut(opens, when) => {
            plan.wake_at(opens);
            Ruling::Close(Closure::WindowShut(when))
        }
    }
}

pub fn min_age<'a>(Facts { pool, now, .. }: Facts<'_, 'a>) -> Ruling<'a> {
    match pool.young_target() {
        Some(target) if pool.expedited_until(now).is_none() => Ruling::Hold(Wait::Age(target)),
        _ => Ruling::Go,
    }
}

/// A failure that cannot be recorded could be forgotten.
pub fn writable_ledger<'a>(Facts { roster, .. }: Facts<'_, 'a>) -> Ruling<'a> {
    match &roster.answers.ledger {
        Some(error) => Ruling::Hold(Wait::Ledger(error)),
        None => Ruling::Go,
    }
}
