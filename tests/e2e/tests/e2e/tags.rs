//! Tags, and the registries and secrets behind them.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use e2e::secrets::{docker_config, encoded_login};
use e2e::stub::{Response, Stub};
use e2e::{FakeNode, Node, Pool, Rules, Scene, mentions, same, stays, until};
use lab::{Entry, PASSWORD_REPOSITORY, REPOSITORY, SPARE_REGISTRY, TLS_REPOSITORY};
use rollout_api::status::DEGRADED;
use rollout_api::{Phase, Reason, names};
use serde_json::json;

const USER: &str = "robot";
const OWN_AUTH: &str = r#"{"auths":{"other.invalid":{"auth":"aG9zdDpvd24="}}}"#;

pub fn digest(image: &str) -> Result<&str> {
    Ok(image.split_once('@').context("the image has no digest")?.1)
}

fn wait_target(pool: &Pool, image: &str) -> Result<()> {
    until("the target", || {
        same(
            pool.status()?.target_digest.as_deref(),
            Some(digest(image)?),
        )
    })
}

fn wait_error(pool: &Pool, parts: &[&str]) -> Result<()> {
    until("the look-up to fail", || {
        mentions(&pool.message(DEGRADED, "TagResolutionError")?, parts)
    })
}

/// Lets a slow download go on once it has both logins, and returns what it leaves in `/run`.
fn download_with(node: &Node, login: &str) -> Result<String> {
    until("the merged file", || {
        mentions(
            &node.host.sh("cat /run/ostree/auth.json")?,
            &[login, "aG9zdDpvd24="],
        )
    })?;
    assert_eq!(
        node.host.sh("stat -c %a /run/ostree/auth.json")?.trim(),
        "600"
    );
    node.mend_bootc("slow-pull")?;
    node.wait_blocked_on(&["resumed"])?;
    node.host
        .sh("find /run/ostree /run/bootc-rollout -name 'auth*' -exec cat {} +")
}

#[test]
fn a_moved_tag_behind_a_password_only_shows_under_pin_and_rolls_out_under_follow() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let push = |release: &str| {
        scene
            .lab
            .image(&pool.name, &[Entry::file("/usr/share/release", release)])
    };
    let passwords = ["first-password", "second-password"];
    let logins = passwords.map(|password| encoded_login(USER, password));
    let first = push("first")?;
    scene.lab.start_password_registry(USER, passwords[0])?;
    node.host.write("/etc/ostree/auth.json", OWN_AUTH)?;
    node.break_bootc("slow-pull", "")?;

    let spec = json!({"image": {"pollInterval": "1s"}, "rollout": {"paused": true}});
    pool.roll_with(&format!("{PASSWORD_REPOSITORY}:{}", pool.name), spec)?;
    mentions(
        &pool.wait_state("TagResolutionError")?,
        &["nothing reboots", "set spec.pullSecretRef"],
    )?;
    scene.put_secret(
        names::NAMESPACE,
        docker_config(PASSWORD_REPOSITORY, USER, passwords[0]),
    )?;
    pool.edit(json!({"pullSecretRef": {"name": pool.name}}))?;
    assert_eq!(download_with(&node, &logins[0])?, "");
    pool.pause(false)?;
    pool.wait_updated(1)?;

    let second = push("second")?;
    until("the move to show", || {
        same(
            pool.status()?.available_digest.as_deref(),
            Some(digest(&second)?),
        )
    })?;
    stays("the pin holds", || {
        same(node.report()?.phase, Phase::UpToDate)
    })?;
    wait_target(pool, &first)?;
    assert_eq!(node.host.sh("cat /usr/share/release")?, "first");

    scene.lab.start_password_registry(USER, passwords[1])?;
    wait_error(pool, &["the last target stays", "refused the credentials"])?;
    scene.put_secret(
        names::NAMESPACE,
        docker_config(PASSWORD_REPOSITORY, USER, passwords[1]),
    )?;
    pool.wait_health("Healthy")?;

    // This time the host's own file is in the very place that the pool's credentials need.
    node.host
        .sh("install -D /etc/ostree/auth.json /run/ostree/auth.json; rm /etc/ostree/auth.json")?;
    node.break_bootc("slow-pull", "")?;
    pool.edit(json!({"image": {"tagPolicy": "Follow"}, "rollout": {"paused": true}}))?;
    assert_eq!(download_with(&node, &logins[1])?, OWN_AUTH);
    pool.pause(false)?;
    pool.wait_updated(1)?;
    assert_eq!(node.host.sh("cat /usr/share/release")?, "second");

    let third = push("third")?;
    wait_target(pool, &third)?;
    pool.wait_updated(1)?;
    assert_eq!(node.host.sh("cat /usr/share/release")?, "third");

    scene.lab.stop_password_registry()?;
    wait_error(pool, &["the last target stays", "refused"])?;
    wait_target(pool, &third)?;
    scene.kept_secret(&[passwords[0], passwords[1], &logins[0], &logins[1]])?;
    scene.finish_updated(Rules::reboots(3))
}

/// The registry answers as ECR does once a password's hours are over.
#[test]
fn an_expired_password_is_named_by_coordinator_and_agent_and_a_fresh_one_is_picked_up() -> Result<()>
{
    let scene = Scene::alone(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let put = |repository: &str, password| {
        scene.put_secret(names::NAMESPACE, docker_config(repository, USER, password))
    };
    let _registry = Stub::start_at(&scene.lab, SPARE_REGISTRY, |request| {
        if request.authorization.is_empty() {
            return Response::text(401, "")
                .with_header(r#"WWW-Authenticate: Basic realm="a""#.into());
        }
        let error = json!({"code": "DENIED", "message": "Your authorization token has expired."});
        Response::text(403, json!({"errors": [error]}))
    })?;
    put(SPARE_REGISTRY, "stale-password")?;
    let spec = json!({"pullSecretRef": {"name": pool.name}, "rollout": {"paused": true}});
    pool.roll_with(&format!("{SPARE_REGISTRY}/os:stable"), spec)?;
    wait_error(
        pool,
        &[&format!("Secret {}", pool.name), "may have expired"],
    )?;

    // With a digest, only the host asks the registry.
    let image = scene.image("v2")?;
    scene.lab.start_password_registry(USER, "fresh-password")?;
    put(PASSWORD_REPOSITORY, "stale-password")?;
    pool.roll_to(&format!("{PASSWORD_REPOSITORY}@{}", digest(&image)?))?;
    mentions(
        &node.wait_fault(Reason::StagingFailed)?,
        &["authentication required"],
    )?;
    put(PASSWORD_REPOSITORY, "fresh-password")?;
    node.wait_blocked_on(&["resumed"])?;
    scene.kept_secret(&["stale-password", "fresh-password"])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_tag_is_resolved_with_a_token_and_a_refusal_is_not_quoted() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, image, repository) = (
        &scene.pool,
        FakeNode::image('a'),
        format!("{SPARE_REGISTRY}/os"),
    );
    let found = format!(
        "Docker-Content-Digest: {}\r\nContent-Type: application/vnd.oci.image.index.v1+json",
        digest(&image)?
    );
    let _registry = Stub::start_at(&scene.lab, SPARE_REGISTRY, move |request| {
        let challenge = format!(
            r#"WWW-Authenticate: Bearer realm="http://{SPARE_REGISTRY}/token",service="lab""#
        );
        match (request.path.starts_with("/token"), request.authorization) {
            (true, login)
                if login == format!("Basic {}", encoded_login(USER, "right-password")) =>
            {
                Response::text(200, json!({"token": "issued-token"}))
            }
            (true, login) => Response::text(401, format!("{login} is wrong")),
            (false, token) if token == "Bearer issued-token" => {
                Response::text(200, "{}").with_header(found.clone())
            }
            (false, _) => Response::text(401, "").with_header(challenge),
        }
    })?;
    scene.put_secret(
        names::NAMESPACE,
        docker_config(&repository, USER, "wrong-password"),
    )?;
    let spec = json!({"image": {"pollInterval": "1s"}, "pullSecretRef": {"name": pool.name}});
    pool.roll_with(&format!("{repository}:stable"), spec)?;
    wait_error(
        pool,
        &["refused the credentials of the Secret", "may have expired"],
    )?;
    scene.kept_secret(&["wrong-password", &encoded_login(USER, "wrong-password")])?;

    scene.put_secret(
        names::NAMESPACE,
        docker_config(&repository, USER, "right-password"),
    )?;
    wait_target(pool, &image)?;
    scene.kept_secret(&["right-password", "issued-token"])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_private_authority_comes_from_the_secret_and_an_index_keeps_its_own_digest() -> Result<()> {
    let scene = Scene::shared(0)?;
    let pool = &scene.pool;
    let index = scene.lab.index(&pool.name, &scene.lab.first_image()?)?;
    scene.lab.start_tls_registry()?;
    pool.roll_with(
        &format!("{TLS_REPOSITORY}:{}", pool.name),
        json!({"image": {"pollInterval": "1s"}}),
    )?;
    wait_error(pool, &["certificate", "ca.crt"])?;
    scene.put_secret(names::NAMESPACE, json!({"ca.crt": "no certificate"}))?;
    pool.edit(json!({"pullSecretRef": {"name": pool.name}}))?;
    mentions(
        &pool.wait_health("InvalidSpec")?,
        &["spec.pullSecretRef", "ca.crt", "not PEM"],
    )?;
    scene.put_secret(names::NAMESPACE, json!({"ca.crt": scene.lab.authority()?}))?;
    wait_target(pool, &index)?;

    // The coordinator's own port is a server without TLS that it has not been told of.
    pool.roll_to("10.77.0.1:8080/os:1")?;
    wait_error(pool, &["does not speak TLS", "insecureRegistries"])?;

    pool.roll_to(&format!("{REPOSITORY}:never-pushed"))?;
    wait_error(pool, &["nothing reboots", "no such tag"])?;
    pool.wait_free_slots(0)?;
    scene.finish(Rules::untouched())
}

#[test]
fn an_answer_that_is_no_manifest_or_too_large_is_an_error_and_the_last_target_stays() -> Result<()>
{
    let scene = Scene::alone(0)?;
    let (pool, manifest) = (&scene.pool, r#"{"schemaVersion":2,"manifests":[]}"#);
    let answer = Arc::new(Mutex::new(manifest.to_owned()));
    let served = answer.clone();
    let _proxy = Stub::start_at(&scene.lab, SPARE_REGISTRY, move |_| {
        Response::text(200, served.lock().unwrap())
    })?;
    let spec = json!({"image": {"pollInterval": "1s", "tagPolicy": "Follow"}});
    pool.roll_with(&format!("{SPARE_REGISTRY}/os:stable"), spec)?;
    let target = "os@sha256:bc5857ac9458293d5111ab85c952172cd7f56bceb4e3014ddc4cafac8927b313";
    wait_target(pool, target)?;
    for (body, cause) in [
        ("<html>Sign in</html>".into(), "not a manifest"),
        (" ".repeat(5 << 20) + manifest, "4 MiB"),
    ] {
        *answer.lock().unwrap() = body;
        wait_error(pool, &["the last target stays", cause])?;
        wait_target(pool, target)?;
    }
    scene.finish(Rules::untouched())
}

#[test]
fn a_mirror_is_asked_with_an_identity_token_under_a_wildcard_and_is_left_alone_when_it_is_busy()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, image, refusals) = (
        &scene.pool,
        FakeNode::image('a'),
        Arc::new(Mutex::new(None)),
    );
    let found = format!(
        "Docker-Content-Digest: {}\r\nContent-Type: application/vnd.oci.image.index.v1+json",
        digest(&image)?
    );
    let counted = refusals.clone();
    let _mirror = Stub::start_at(&scene.lab, SPARE_REGISTRY, move |request| {
        let challenge = format!(
            r#"WWW-Authenticate: Bearer realm="http://{SPARE_REGISTRY}/token",service="lab""#
        );
        match (counted.lock().unwrap().as_mut(), request.path.as_str()) {
            (Some(count), _) => {
                *count += 1;
                Response::text(429, json!({"errors": [{"code": "DENIED"}]}))
                    .with_header("Retry-After: 600".into())
            }
            (_, "/token")
                if request
                    .body
                    .contains("grant_type=refresh_token&refresh_token=long-lived") =>
            {
                Response::text(200, json!({"access_token": "issued"}))
            }
            (_, "/v2/copy/os/manifests/stable") if request.authorization == "Bearer issued" => {
                Response::text(200, "{}").with_header(found.clone())
            }
            _ => Response::text(401, "").with_header(challenge),
        }
    })?;
    let coordinator = scene.lab.coordinator();
    coordinator.stop()?;
    coordinator.start_with(&[&format!(
        "--registry-mirror=lab.invalid={SPARE_REGISTRY}/copy"
    )])?;
    let wildcard = format!(
        "*.{}",
        SPARE_REGISTRY
            .split_once('.')
            .context("the address has no dot")?
            .1
    );
    let logins = json!({"auths": {wildcard: {"identitytoken": "long-lived"}}});
    scene.put_secret(
        names::NAMESPACE,
        json!({".dockerconfigjson": logins.to_string()}),
    )?;
    pool.roll_with(
        "lab.invalid/os:stable",
        json!({"image": {"pollInterval": "1s"}, "pullSecretRef": {"name": pool.name}}),
    )?;
    wait_target(pool, &image)?;

    *refusals.lock().unwrap() = Some(0);
    wait_error(
        pool,
        &["the last target stays", "limits its requests (429)"],
    )?;
    stays("it is asked no more", || {
        same(*refusals.lock().unwrap(), Some(1))
    })?;
    scene.kept_secret(&["long-lived"])?;
    scene.finish(Rules::untouched())
}
