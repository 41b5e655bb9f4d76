//! Where a tag points, for `plan`. The coordinator's crate has the code that asks a registry and
//! depends on this one, so the program hands that code in.

use std::pin::Pin;

use anyhow::{Result, bail};
use rollout_api::settings::Image;
use rollout_api::text::plain;
use rollout_api::{Digest, Pool};

use crate::LONGEST_ERROR;
use crate::cluster::Cluster;
use crate::forecast::with_tag_at;

/// Asks the registry that the image names. The client is for the image's pull secret.
pub type AskRegistry = fn(kube::Client, Image) -> Pin<Box<dyn Future<Output = TagAnswer>>>;

pub enum TagAnswer {
    Found(Digest),
    /// The registry has no such tag or repository, in these words.
    Missing(String),
    /// Why there is no answer. The coordinator may get one, from a mirror or with other rights.
    Unknown(String),
}

/// Gives the pool the digest that its tag points to, if it has none yet. Returns a note on that.
pub async fn resolve(
    cluster: &Cluster,
    ask: AskRegistry,
    pool: &mut Pool,
) -> Result<Option<String>> {
    let unresolved = pool.settings.as_ref().ok();
    let unresolved = unresolved.filter(|settings| settings.target.is_none());
    let Some(image) = unresolved.and_then(|settings| settings.image.clone()) else {
        return Ok(None);
    };
    let tag = image.text.clone();
    let note = match ask(cluster.client.clone(), image).await {
        TagAnswer::Found(digest) => {
            let note = format!("The registry says that {tag} is {}", digest.short());
            *pool = with_tag_at(pool.clone(), &tag, digest.to_string());
            note
        }
        TagAnswer::Missing(why) => bail!(
            "pool {} would reboot nothing, unless the coordinator asks a mirror: {tag}: {why}",
            pool.name
        ),
        TagAnswer::Unknown(why) => {
            format!(
                "The registry could not be asked for {tag} from here. If the coordinator is set up for that registry, ignore this: {why}"
            )
        }
    };
    Ok(Some(plain(&note, LONGEST_ERROR)))
}
