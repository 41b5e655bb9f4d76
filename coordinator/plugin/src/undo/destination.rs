//! The image to which an undo goes, and the reasons to refuse it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use rollout_api::settings::Image;
use rollout_api::{Digest, Pool, Target};
use rollout_plan::Assessment;
use rollout_plan::ledger::Ledger;

/// `image` is the one in the pool's spec, and `to` the value of `--to`.
pub fn choose(
    assessment: &Assessment,
    pool: &Pool,
    image: &Image,
    to: Option<&str>,
) -> Result<Target> {
    let digest = match to {
        Some(given) => named(&assessment.ledger, &pool.name, given)?,
        None => last_good(assessment, pool)?,
    };
    let back = image.at(digest);
    ensure_is_a_change(pool, &back.digest)?;
    ensure_same_repository(assessment, &back)?;
    Ok(back)
}

fn named(ledger: &Ledger, pool_name: &str, given: &str) -> Result<Digest> {
    let digest = given
        .parse()
        .ok()
        .or_else(|| only_digest_starting_with(ledger, given));
    let digest = digest.with_context(|| {
        format!("{given:?} is neither a digest nor the start of exactly one in the history of pool {pool_name}")
    })?;
    ensure!(
        !ledger.is_halted(Some(&digest)),
        "pool {pool_name} has halted on {}, and would again",
        digest.short()
    );
    Ok(digest)
}

/// `None` if the ledger knows no such digest, or several.
fn only_digest_starting_with(ledger: &Ledger, start: &str) -> Option<Digest> {
    let start = format!("sha256:{}", start.trim_start_matches("sha256:"));
    let in_history = ledger
        .history
        .iter()
        .filter_map(|rollout| rollout.digest.as_ref()?.parse().ok());
    let known = in_history.chain(ledger.good.iter().cloned());
    let mut fitting: BTreeSet<Digest> = known
        .filter(|digest| digest.to_string().starts_with(&start))
        .collect();
    if fitting.len() == 1 {
        fitting.pop_first()
    } else {
        None
    }
}

fn last_good(assessment: &Assessment, pool: &Pool) -> Result<Digest> {
    let name = &pool.name;
    let back = assessment.ledger.last_good(pool).with_context(|| match pool.digest() {
        Some(digest) => format!(
            "pool {name} has had no image before {} that all its Ready nodes ran; name one with --to",
            digest.short()
        ),
        None => format!("pool {name} has had no image that all its Ready nodes ran; name one with --to"),
    })?;
    // If a person has set an earlier image by hand, an undo would return to the image that they
    // have left, or go two images back.
    let is_stalled = assessment.stall(&assessment.up_to_date(pool)).is_some();
    if let Some(digest) = pool.digest()
        && assessment.ledger.is_going_back(pool, is_stalled)
    {
        bail!(
            "pool {name} is still on its way to {}; to go elsewhere, name a digest with --to",
            digest.short()
        );
    }
    Ok(back.clone())
}

/// Refuses the pool's target, and the image that an earlier undo has left.
fn ensure_is_a_change(pool: &Pool, back: &Digest) -> Result<()> {
    let name = &pool.name;
    let short = back.short();
    let is_target = pool.digest() == Some(back);
    match pool.undone() {
        Some(undone) if undone.from == back.to_string() => {
            bail!(
                "pool {name} has left {short}; to have it again, run `kubectl bootc-rollout retry pool/{name}`"
            )
        }
        Some(_) if is_target => bail!("pool {name} has been undone to {short} already"),
        None if is_target => bail!("{short} is the target of pool {name} already"),
        _ => Ok(()),
    }
}

/// An undo stays within the spec's repository. This refuses a digest that the members have only
/// from other repositories.
fn ensure_same_repository(assessment: &Assessment, back: &Target) -> Result<()> {
    if let Some(elsewhere) = assessment.only_elsewhere(back) {
        let short = back.digest.short();
        bail!(
            "{short} is from another repository than the pool's image; set spec.image.ref to {elsewhere}"
        );
    }
    Ok(())
}
