//! Lists that can be long. The client library would hold the answer three times, and every object in full.

use futures::AsyncReadExt;
use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use kube::{Client, Resource};
use rollout_api::Version;
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct List<T> {
    metadata: ListMeta,
    /// It may be null. An answer without it is no list, and must not pass for a drained node.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
}

/// The objects of kind `K` in all namespaces, each read as a `T`, and the version of the list.
pub async fn lean<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
    client: &Client,
    params: &ListParams,
) -> kube::Result<(Vec<T>, Version)> {
    let request = Request::new(K::url_path(&(), None)).list(params).map_err(kube::Error::BuildRequest)?;
    let mut body = String::new();
    std::pin::pin!(client.request_stream(request).await?)
        .read_to_string(&mut body)
        .await
        .map_err(kube::Error::ReadEvents)?;
    let List { metadata, items } = serde_json::from_str(&body).map_err(kube::Error::SerdeError)?;
    Ok((items.unwrap_or_default(), rollout_api::version(metadata.resource_version.as_deref())))
}

#[cfg(test)]
mod tests {
    use super::List;

    #[test]
    fn an_answer_without_items_is_not_an_empty_list() {
        assert!(serde_json::from_str::<List<u8>>(r#"{"kind": "Status", "metadata": {}}"#).is_err());
        assert!(serde_json::from_str::<List<u8>>(r#"{"metadata": {}, "items": null}"#).is_ok());
    }
}
