//! The pools in a file, as `kubectl apply` would take them. The API server has the say on what is valid.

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
    let text = if path == Path::new("-") { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(path) }?;
    let mut notes = Vec::new();
    let documents = parse(text.trim_start_matches('\u{feff}'), &mut notes)?;
    let objects = documents.into_iter().flat_map(|it| it["items"].as_array().cloned().unwrap_or_else(|| vec![it]));
    let (mut pools, mut kinds, may_ask) = (Vec::new(), BTreeSet::new(), may_create_pools(cluster).await?);
    for mut object in objects.filter(|object| !object.is_null()) {
        let types: TypeMeta =
            serde_json::from_value(object.clone()).context("each object needs an apiVersion and a kind")?;
        if kinds.insert((types.api_version.clone(), types.kind.clone())) {
            check_kind(cluster, &types).await?;
        }
        if types.kind != RolloutPool::kind(&()) {
            continue;
        }
        drop_blanks(&mut object, "", &mut notes);
        let name = object["metadata"]["name"].as_str().filter(|name| is_object_name(name) && name.len() <= 63);
        let name = name.context("metadata.name: must be up to 63 lower-case letters, digits, - and .")?;
        let verdict = if may_ask { dry_run(cluster, object.clone()).await } else { check_fields(&object) };
        verdict.with_context(|| format!("the API server would refuse pool {name}"))?;
        pools.push(serde_json::from_value(object)?);
    }
    ensure!(!pools.is_empty(), "holds no RolloutPool");
    notes.extend((!may_ask).then(|| "The API server has not checked the file, as you may not create pools".into()));
    Ok((pools, notes))
}

fn parse(text: &str, notes: &mut Vec<String>) -> Result<Vec<Value>> {
    let first_line =
        |error: serde_saphyr::Error| error.to_string().lines().next().unwrap_or_default().replace("error: ", "");
    let with = |duplicate_keys| {
        serde_saphyr::from_multiple_with_options(text, serde_saphyr::options! { duplicate_keys: duplicate_keys })
    };
    let documents = with(DuplicateKeyPolicy::LastWins).map_err(|it| anyhow!("not valid YAML: {}", first_line(it)))?;
    let twice = with(DuplicateKeyPolicy::Error).err().map(first_line);
    notes.extend(twice.map(|it| {
        format!("A key stands twice, and the last one counts: {}", it.split(", set ").next().unwrap_or(&it))
    }));
    Ok(documents)
}

/// The API server drops a field that is left blank. In a selector, that selects more nodes.
fn drop_blanks(value: &mut Value, path: &str, notes: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            let path = format!("{path}.{key}");
            if field.is_null() && path.starts_with(".spec.nodeSelector") {
                notes.push(format!("{} is blank, and so is dropped", text::plain(&path[1..], 400)));
            }
            drop_blanks(field, &path, notes);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| drop_blanks(item, path, notes)),
        _ => {}
    }
}

async fn check_kind(cluster: &Cluster, types @ TypeMeta { api_version, kind }: &TypeMeta) -> Result<()> {
    let is_plain = api_version.split('/').all(is_object_name);
    let lookup = async {
        let Some(wanted) = GroupVersionKind::try_from(types).ok().filter(|_| is_plain) else { return Ok(false) };
        match discovery::pinned_kind(&cluster.client, &wanted).await {
            Err(kube::Error::Discovery(_)) => Ok(false),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            found => found.map(|_| true),
        }
    };
    if !cluster.call(lookup).await? {
        let ours = format!("a pool is a {} of {}", RolloutPool::kind(&()), RolloutPool::api_version(&()));
        bail!("the cluster has no kind {kind:?} in the apiVersion {api_version:?}; {ours}");
    }
    Ok(())
}

async fn may_create_pools(cluster: &Cluster) -> Result<bool> {
    let right = json!({"group": RolloutPool::group(&()), "resource": RolloutPool::plural(&()), "verb": "create"});
    let review: SelfSubjectAccessReview =
        serde_json::from_value(json!({"metadata": {}, "spec": {"resourceAttributes": right}}))?;
    let answer = cluster.call(Api::all(cluster.client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// An object is checked before its name is found to be taken, so a create serves for a pool that exists too.
async fn dry_run(cluster: &Cluster, mut pool: Value) -> Result<()> {
    pool["metadata"]["resourceVersion"].take();
    let parameters = PostParams { dry_run: true, ..PostParams::default() };
    let mut request = Request::new(cluster.apis.pools.resource_url()).create(&parameters, pool.to_string().into())?;
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
    let create = async {
        match cluster.client.request::<Value>(request).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            answer => answer.map(drop),
        }
    };
    cluster.call(create).await
}

/// A plan without a misspelt field would mislead. Other errors show later.
fn check_fields(pool: &Value) -> Result<()> {
    let mut unknown = Vec::new();
    let note = |path: serde_ignored::Path| unknown.push(format!("spec.{path}").replace(".?", ""));
    let _: Result<RolloutPoolSpec, _> = serde_ignored::deserialize(&pool["spec"], note);
    ensure!(unknown.is_empty(), "unknown field {}", text::some_of(&unknown, NAMES_SHOWN));
    Ok(())
}
