//! How a pool's ledger is stored: in a ConfigMap of the coordinator's own namespace, which has no owner.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use rollout_plan::ledger::{Ledger, Stored};

const PREFIX: &str = "ledger-";
const KEY: &str = "ledger.json";
/// Holds a ledger that could not be read, until the next change.
const DAMAGED: &str = "damaged.json";

pub fn read(map: ConfigMap) -> Stored {
    let text = map.data.as_ref().and_then(|data| data.get(KEY)).map_or("", String::as_str);
    Stored {
        pool: map.name_any().strip_prefix(PREFIX).unwrap_or_default().into(),
        version: rollout_api::version(map.metadata.resource_version.as_deref()),
        ledger: serde_json::from_str(text).map_err(|_| text.into()),
    }
}

pub async fn write(
    api: &Api<ConfigMap>,
    pool: &str,
    ledger: &Ledger,
    over: Option<&Stored>,
) -> kube::Result<ConfigMap> {
    let name = format!("{PREFIX}{pool}");
    let mut data = BTreeMap::from([(KEY.into(), serde_json::to_string(ledger).map_err(kube::Error::SerdeError)?)]);
    data.extend(over.and_then(|it| it.ledger.clone().err()).map(|text| (DAMAGED.into(), text)));
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        resource_version: over.map(|it| it.version.max(1).to_string()),
        ..ObjectMeta::default()
    };
    let (map, parameters) = (ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }, PostParams::default());
    if over.is_some() { api.replace(&name, &parameters, &map).await } else { api.create(&parameters, &map).await }
}
