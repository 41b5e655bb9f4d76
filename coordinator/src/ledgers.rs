//! How a pool's ledger is stored: in a ConfigMap of the coordinator's own namespace, which has no
//! owner.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::core::Status;
use kube::{Api, ResourceExt};
use rollout_api::names;
use rollout_plan::ledger::{Ledger, Stored};
use tracing::warn;

const PREFIX: &str = "ledger-";
const KEY: &str = "ledger.json";
/// The key that keeps as much as fits of a ledger that could not be read, until the next write.
const DAMAGED: &str = "damaged.json";
/// The API server's limit on the bytes in all the values of a ConfigMap.
const CAPACITY: usize = 1024 * 1024;
/// A larger ledger would soon have no room to change. Only long retry annotations can make one, or
/// thousands of turns in the steps.
const LARGEST_LEDGER: usize = 900 * 1024;

pub fn read(map: ConfigMap) -> Stored {
    let pool = map
        .name_any()
        .strip_prefix(PREFIX)
        .unwrap_or_default()
        .into();
    let version = rollout_api::version(map.metadata.resource_version.as_deref());
    let text = ledger_text(&map).unwrap_or_default();
    Stored {
        pool,
        version,
        ledger: parse(&text).ok_or(text),
    }
}

fn ledger_text(map: &ConfigMap) -> Option<String> {
    if let Some(text) = map.data.as_ref().and_then(|data| data.get(KEY)) {
        return Some(text.clone());
    }
    // kubectl puts a file that is not UTF-8 in `binaryData`.
    let bytes = map.binary_data.as_ref()?.get(KEY)?;
    Some(String::from_utf8_lossy(&bytes.0).into_owned())
}

/// `None` if the ledger is damaged.
fn parse(text: &str) -> Option<Ledger> {
    let ledger: Ledger = serde_json::from_str(text).ok()?;
    // Every field has a default, so any object would read as a ledger with no halt in it.
    let names_its_pool = !ledger.pool_uid.is_empty();
    let fits = serde_json::to_string(&ledger).ok()?.len() <= LARGEST_LEDGER;
    if names_its_pool && fits {
        Some(ledger)
    } else {
        None
    }
}

/// Past every cache. `None` if the pool has no ledger.
pub async fn version(
    api: &Api<ConfigMap>,
    pool: &str,
) -> kube::Result<Option<rollout_api::Version>> {
    let metadata = api.get_metadata_opt(&format!("{PREFIX}{pool}")).await?;
    Ok(metadata.map(|map| rollout_api::version(map.metadata.resource_version.as_deref())))
}

/// Replaces the whole ConfigMap, so that nothing else in it can take the ledger's room.
pub async fn write(
    api: &Api<ConfigMap>,
    pool: &str,
    ledger: &Ledger,
    over: Option<&Stored>,
) -> kube::Result<ConfigMap> {
    let name = format!("{PREFIX}{pool}");
    let damaged = over.and_then(|stored| stored.ledger.as_ref().err());
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        resource_version: over.map(|stored| stored.version.max(1).to_string()),
        ..ObjectMeta::default()
    };
    let map = ConfigMap {
        metadata,
        data: Some(data(ledger, damaged.map(String::as_str))?),
        ..ConfigMap::default()
    };
    let written = match over {
        Some(_) => api.replace(&name, &PostParams::default(), &map).await,
        None => api.create(&PostParams::default(), &map).await,
    };
    if written.is_ok() && damaged.is_some() {
        warn!(
            "The ledger of pool {pool} was damaged, and starts from the status; see {DAMAGED} in ConfigMap {name}"
        );
    }
    written.map_err(|error| with_remedy(error, &name))
}

fn data(ledger: &Ledger, damaged: Option<&str>) -> kube::Result<BTreeMap<String, String>> {
    let text = serde_json::to_string(ledger).map_err(kube::Error::SerdeError)?;
    // A ledger of this size would be read back as damaged, and be written again for ever.
    if text.len() > LARGEST_LEDGER {
        let why = format!(
            "it has {} bytes; shorten the annotation {} of the pool and its Nodes, or take the largest step out of the spec",
            text.len(),
            names::RETRY
        );
        return Err(kube::Error::Api(
            Status::failure(&why, "RequestEntityTooLarge").boxed(),
        ));
    }
    let mut data = BTreeMap::new();
    if let Some(damaged) = damaged {
        data.insert(
            DAMAGED.into(),
            fitting_start(damaged, CAPACITY - text.len()).into(),
        );
    }
    data.insert(KEY.into(), text);
    Ok(data)
}

/// The longest start of `text` that fits in `room` bytes of the ConfigMap.
///
/// The request that writes the ConfigMap has a limit too, of 3 MiB. Its JSON takes six bytes for a
/// control character, and at most two for any other byte. So a control character counts as three.
fn fitting_start(text: &str, room: usize) -> &str {
    let mut used = 0;
    for (index, character) in text.char_indices() {
        used += if character.is_ascii_control() {
            3
        } else {
            character.len_utf8()
        };
        if used > room {
            return &text[..index];
        }
    }
    text
}

/// Says what to do about a ConfigMap that is marked immutable. Only deleting it helps, and the
/// coordinator may not do that.
fn with_remedy(error: kube::Error, name: &str) -> kube::Error {
    match error {
        kube::Error::Api(mut status)
            if status.code == 422 && status.message.contains("`immutable`") =>
        {
            status.message = format!(
                "its ConfigMap is marked immutable; run `kubectl delete configmap -n {} {name}`, and it starts from \
                 the status",
                names::SYSTEM_NAMESPACE
            );
            kube::Error::Api(status)
        }
        other => other,
    }
}

#[cfg(test)]
#[path = "../../api/tests/formats/kept.rs"]
mod kept;

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const LARGEST_REQUEST: usize = 3 * 1024 * 1024;

    fn stored(map: Value) -> Result<Ledger, String> {
        read(serde_json::from_value(map).unwrap()).ledger
    }

    fn ledger() -> Ledger {
        stored(json!({"data": {KEY: r#"{"poolUid": "p1"}"#}})).unwrap()
    }

    /// The code of commit 35b0606 wrote the sample, with every field set. It is frozen.
    #[test]
    fn a_released_ledger_loses_nothing() {
        let sample = include_str!("../tests/35b0606/ledger.json");
        let written = data(&stored(json!({"data": {KEY: sample}})).unwrap(), None).unwrap();
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(kept::lost(&parse(sample), &parse(&written[KEY])), [""; 0]);
    }

    #[test]
    fn damaged_text_is_kept_whole_if_it_fits_and_else_fills_the_room_that_is_left() {
        assert_eq!(
            data(&ledger(), Some("{\"hist")).unwrap()[DAMAGED],
            "{\"hist"
        );
        let data = data(&ledger(), Some(&"x".repeat(CAPACITY))).unwrap();
        assert_eq!(data[KEY].len() + data[DAMAGED].len(), CAPACITY);
        assert_eq!(stored(json!({"data": data})), Ok(ledger()));
    }

    #[test]
    fn no_damaged_text_overflows_the_config_map_or_the_request() {
        for unit in ["\0", "\"", "\n", "ü", "\u{10348}"] {
            let data = data(&ledger(), Some(&unit.repeat(CAPACITY))).unwrap();
            assert!(
                data[DAMAGED].starts_with(unit)
                    && data[KEY].len() + data[DAMAGED].len() <= CAPACITY,
                "{unit:?}"
            );
            assert!(json!(data).to_string().len() < LARGEST_REQUEST, "{unit:?}");
        }
    }

    #[test]
    fn json_that_is_no_ledger_or_leaves_it_no_room_is_damage() {
        let swollen = json!({"poolUid": "p1", "retry": "x".repeat(LARGEST_LEDGER)}).to_string();
        for text in ["{}", "[]", r#"{"kind": "Other"}"#, &swollen] {
            assert!(stored(json!({"data": {KEY: text}})).is_err_and(|kept| kept == text));
        }
        assert_eq!(
            stored(json!({"binaryData": {KEY: "e/8="}})),
            Err("{\u{fffd}".into())
        );
        assert_eq!(stored(json!({})), Err(String::new()));
    }

    #[test]
    fn a_ledger_that_would_be_read_as_damage_is_not_written() {
        let mut swollen = ledger();
        swollen.retry = Some("x".repeat(LARGEST_LEDGER));
        assert!(data(&swollen, None).is_err_and(|error| error.to_string().contains(names::RETRY)));
    }
}
