//! The pools in a file, as `kubectl apply` would take them. The API server decides what is valid.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use kube::core::{DynamicObject, GroupVersionKind, Request, TypeMeta};
use kube::{Api, Resource, discovery};
use rollout_api::crd::RolloutPoolSpec;
use rollout_api::settings::is_object_name;
use rollout_api::{RolloutPool, text};
use rollout_plan::words::NAMES_SHOWN;
use serde_json::{Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use crate::cluster::Cluster;

/// The pools, and what a person should know about the file.
pub async fn read(cluster: &Cluster, path: &Path) -> Result<(Vec<DynamicObject>, Vec<String>)> {
    let text = if path == Path::new("-") {
        io::read_to_string(io::stdin())
    } else {
        std::fs::read_to_string(path)
    }?;
    let mut notes = Vec::new();
    let documents = parse(text.trim_start_matches('\u{feff}'), &mut notes)?;
    let may_dry_run = may_create_pools(cluster).await?;
    let mut pools = Vec::new();
    let mut checked_kinds = BTreeSet::new();
    for mut object in documents
        .into_iter()
        .flat_map(objects_in)
        .filter(|object| !object.is_null())
    {
        let types: TypeMeta = serde_json::from_value(object.clone())
            .context("each object needs an apiVersion and a kind")?;
        if checked_kinds.insert((types.api_version.clone(), types.kind.clone())) {
            check_kind(cluster, &types).await?;
        }
        if types.kind != RolloutPool::kind(&()) {
            continue;
        }
        drop_blanks(&mut object, "", &mut notes);
        let name = object["metadata"]["name"]
            .as_str()
            .filter(|name| is_object_name(name) && name.len() <= 63);
        let name =
            name.context("metadata.name: must be up to 63 lower-case letters, digits, - and .")?;
        let verdict = if may_dry_run {
            dry_run(cluster, object.clone()).await
        } else {
            check_fields(&object)
        };
        verdict.with_context(|| format!("the API server would refuse pool {name}"))?;
        pools.push(serde_json::from_value(object)?);
    }
    ensure!(!pools.is_empty(), "holds no RolloutPool");
    if !may_dry_run {
        notes.push("The API server has not checked the file, as you may not create pools".into());
    }
    Ok((pools, notes))
}

/// A document is one object, or a list of them.
fn objects_in(document: Value) -> Vec<Value> {
    match document["items"].as_array() {
        Some(items) => items.clone(),
        None => vec![document],
    }
}

fn parse(text: &str, notes: &mut Vec<String>) -> Result<Vec<Value>> {
    let first_line = |error: serde_saphyr::Error| {
        error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .replace("error: ", "")
    };
    let parse_with = |duplicate_keys| {
        serde_saphyr::from_multiple_with_options(
            text,
            serde_saphyr::options! { duplicate_keys: duplicate_keys },
        )
    };
    let documents = parse_with(DuplicateKeyPolicy::LastWins)
        .map_err(|error| anyhow!("not valid YAML: {}", first_line(error)))?;
    if let Err(error) = parse_with(DuplicateKeyPolicy::Error) {
        // The parser's message ends with advice for programmers.
        let message = first_line(error);
        let duplicate = message.split(", set ").next().unwrap_or(&message);
        notes.push(format!(
            "A key stands twice, and the last one counts: {duplicate}"
        ));
    }
    Ok(documents)
}

/// The API server drops a field that is left blank. In a selector, that selects more nodes.
fn drop_blanks(value: &mut Value, path: &str, notes: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            let path = format!("{path}.{key}");
            if field.is_null() && path.starts_with(".spec.nodeSelector") {
                notes.push(format!(
                    "{} is blank, and so is dropped",
                    text::plain(&path[1..], 400)
                ));
            }
            drop_blanks(field, &path, notes);
            !field.is_null()
        }),
        Value::Array(items) => {
            for item in items {
                drop_blanks(item, path, notes);
            }
        }
        _ => {}
    }
}

async fn check_kind(
    cluster: &Cluster,
    types @ TypeMeta { api_version, kind }: &TypeMeta,
) -> Result<()> {
    // The apiVersion becomes a part of a URL.
    let is_safe_in_url = api_version.split('/').all(is_object_name);
    let lookup = async {
        let wanted = match GroupVersionKind::try_from(types) {
            Ok(wanted) if is_safe_in_url => wanted,
            _ => return Ok(false),
        };
        match discovery::pinned_kind(&cluster.client, &wanted).await {
            Err(kube::Error::Discovery(_)) => Ok(false),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            found => found.map(|_| true),
        }
    };
    if !cluster.call(lookup).await? {
        let ours = format!(
            "a pool is a {} of {}",
            RolloutPool::kind(&()),
            RolloutPool::api_version(&())
        );
        bail!("the cluster has no kind {kind:?} in the apiVersion {api_version:?}; {ours}");
    }
    Ok(())
}

async fn may_create_pools(cluster: &Cluster) -> Result<bool> {
    let right = json!({"group": RolloutPool::group(&()), "resource": RolloutPool::plural(&()), "verb": "create"});
    let review: SelfSubjectAccessReview =
        serde_json::from_value(json!({"metadata": {}, "spec": {"resourceAttributes": right}}))?;
    let answer = cluster
        .call(Api::all(cluster.client.clone()).create(&PostParams::default(), &review))
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// The API server checks an object before it finds that the name is taken. So a dry run of a create
/// also checks a pool that exists.
async fn dry_run(cluster: &Cluster, mut pool: Value) -> Result<()> {
    pool["metadata"]["resourceVersion"].take();
    let parameters = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let mut request = Request::new(cluster.apis.pools.resource_url())
        .create(&parameters, pool.to_string().into())?;
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
    let create = async {
        match cluster.client.request::<Value>(request).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            answer => answer.map(drop),
        }
    };
    cluster.call(create).await
}

/// For a person who may not ask the API server. A misspelt field would be ignored, and the plan
/// would mislead. Other errors show when the pool is assessed.
fn check_fields(pool: &Value) -> Result<()> {
    let mut unknown = Vec::new();
    let note = |path: serde_ignored::Path| unknown.push(format!("spec.{path}").replace(".?", ""));
    let _: Result<RolloutPoolSpec, _> = serde_ignored::deserialize(&pool["spec"], note);
    ensure!(
        unknown.is_empty(),
        "unknown field {}",
        text::some_of(&unknown, NAMES_SHOWN)
    );
    Ok(())
}
