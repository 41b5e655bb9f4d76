//! How the cluster view reads, in a real browser: a stop, a wait for a person, the search, and a
//! coordinator that does not answer.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use e2e::stub::{Response, Stub};
use e2e::{FakeNode, Rules, Scene, mentions, same, stays, text, until};
use jiff::Timestamp;
use rollout_api::{Digest, Phase};
use serde_json::json;

use super::browser::Browser;
use super::{Member, deployed, plugin, refusal, status_says};

const LEADER: &str = "http://127.0.0.1:8080/";
const FOLLOWER: &str = "127.0.0.1:8081";

fn tile(member: &Member) -> String {
    format!("[data-node={}]", member.name)
}

/// It runs image `a`, which is v2, and has `b`, which is v3.
fn runs_v2(scene: &Scene, member: &Member) -> Result<()> {
    let images =
        json!({"booted": FakeNode::image('a'), "imageVersion": "v2", "targetVersion": "v3"});
    member.amend(scene, images)
}

/// A pool of one slot, whose first member has lost its kubelet on v3 and is back.
fn stopped(scene: &Scene) -> Result<[Member; 3]> {
    let members = deployed(scene)?;
    members[0].amend(scene, json!({"imageVersion": "v2", "targetVersion": "v2"}))?;
    until("the version", || {
        same(scene.pool.status()?.image_version.as_deref(), Some("v2"))
    })?;
    let image = FakeNode::image('b');
    let one_slot = json!({"rollout": {"maxUnavailable": 1}});
    scene.pool.roll_with(&image, one_slot)?;
    scene.pool.wait_free_slots(1)?;
    members[0].try_and_fail()?;
    let fault = json!({
        "reason": "HealthCheckFailed", "message": "waited 2m for the kubelet's unit kubelet.service, which is failed",
    });
    let failure = json!({
        "revision": Digest::of_reference(&image), "imageVersion": "v3", "at": Timestamp::now(), "units": ["kubelet.service"], "fault": fault,
    });
    let back = json!({"phase": Phase::RolledBack, "fault": fault, "lastFailure": failure});
    members[0].amend(scene, back)?;
    for member in &members[1..] {
        member.report(Phase::Staged, None)?;
    }
    for member in &members {
        runs_v2(scene, member)?;
    }
    Ok(members)
}

#[test]
fn a_stop_reads_alike_everywhere_and_the_command_that_is_copied_from_the_page_works() -> Result<()>
{
    let scene = Scene::alone(0)?;
    let (pool, members) = (&scene.pool.name, stopped(&scene)?);
    let failed = &members[0];
    let what = format!("v3 broke the kubelet on {}", failed.name);
    let now = format!("{} is back on v2. All 3 nodes run v2", failed.name);
    let undo = format!("kubectl bootc-rollout undo {pool}");
    let stop = [what.as_str(), &now, &undo];

    let said = status_says(&scene, &stop)?;
    println!("{said}");
    assert!(
        said.starts_with(&format!("Pool {pool} has stopped: {what}\n")),
        "{said}"
    );
    assert!(
        said.matches(&undo).count() == 1 && !said.contains("retry"),
        "{said}"
    );
    let explained = plugin(&scene, &["explain", pool])?;
    mentions(
        &explained,
        &[&undo, "bootc-rollout retry", &FakeNode::image('a')],
    )?;
    until("the condition", || mentions(&scene.pool.stall()?, &stop))?;
    mentions(
        &scene.lab.kubectl(&["get", "rolloutpools"])?,
        &["WHY", &what],
    )?;
    mentions(&plugin(&scene, &["history", pool])?, &["Stopped"])?;

    let mut page = Browser::open(&scene.lab, LEADER)?;
    page.shows(".problems", &stop)?;
    page.shows(".badge.bad", &["Stopped"])?;
    page.shows(".history", &["v3", "Stopped"])?;
    page.shows(".pool", &["1 turn in"])?;
    let shown = page.evaluate("document.querySelector('.problems').innerText")?;
    let shown = text(&shown);
    assert!(
        shown.starts_with("Stopped: v3") && !shown.contains("retry"),
        "{shown}"
    );
    assert_eq!(shown.matches(&undo).count(), 1);
    page.screenshot("stopped")?;
    page.screenshot_at(390, "stopped-narrow")?;
    page.holds("document.documentElement.scrollWidth <= innerWidth")?;
    page.holds(
        "[...document.querySelectorAll('.history li > *')].every(part => part.offsetHeight < 50)",
    )?;
    page.holds("[...document.querySelectorAll('.tile > *')].every(part => part.scrollWidth <= part.clientWidth)")?;

    // The details lie over the timeline's red bar, wherever the page is scrolled to.
    page.resize(390, 500)?;
    page.click(&tile(failed))?;
    page.shows("#detail", &["Failed units"])?;
    page.holds(
        "(bar => {
            scrollBy(0, bar.getBoundingClientRect().top - (innerHeight - 100));
            const { left, top } = bar.getBoundingClientRect();
            return detail.contains(document.elementFromPoint(left + 10, top + 5));
        })(document.querySelector('.timeline .bad'))",
    )?;
    page.click("#detail .close")?;
    assert_eq!(
        page.evaluate("document.activeElement.dataset.node")?,
        *failed.name
    );

    page.click(".next .copy")?;
    page.shows(".next .copy", &["Copied"])?;
    let copied = page.clipboard()?;
    assert_eq!(copied, undo);
    scene
        .lab
        .kubectl(&Vec::from_iter(copied.split(' ').skip(1)))?;
    page.shows(".facts", &["Target v2", "Undone v3"])?;
    let undone = [
        "a person has undone v3",
        "Undone    v3, which the spec",
        "Target    v2",
    ];
    println!("{explained}\n{}", status_says(&scene, &undone)?);
    drop(page);
    scene.finish(Rules::untouched())
}

#[test]
fn the_search_counts_its_matches_and_leads_to_them_among_nodes_in_the_order_of_their_numbers()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let members = stopped(&scene)?;
    plugin(&scene, &["hold", &members[1].name, "--reason=a backup"])?;
    let down = FakeNode::join(&scene.api, &scene.pool, "n10")?;
    down.report(Phase::Staged, None)?;
    let mut page = Browser::open(&scene.lab, LEADER)?;
    page.resize(390, 500)?;
    page.shows(&tile(&members[1]), &["On hold"])?;
    page.shows(&format!("[data-node={}]", down.name), &["Staged"])?;
    let last_two =
        "[...document.querySelectorAll('[data-node]')].slice(2).map(tile => tile.dataset.node)";
    assert_eq!(
        page.evaluate(last_two)?,
        json!([members[2].name, down.name])
    );

    for (words, node) in [
        ("rolled back", &members[0].name),
        ("NotReady", &down.name),
        ("held", &members[1].name),
    ] {
        page.type_in("#filter", words)?;
        page.shows("#found", &["1 of 4 nodes"])?;
        page.press_enter()?;
        page.shows("#detail", &[node])?;
        page.is_in_view(&format!("[data-node={node}]"))?;
    }
    page.type_in("#filter", "v2")?;
    page.press_enter()?;
    page.shows("#detail", &[&members[2].name])?;
    page.screenshot_window("search-narrow")?;
    page.type_in("#filter", "nothing of the kind")?;
    page.shows("#found", &["No match"])?;
    drop(page);
    scene.finish(Rules::untouched())
}

#[test]
fn a_pause_and_a_hold_say_so_with_the_command_that_ends_them_and_no_pool_shows_the_first_steps()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, [node]) = (&scene.pool.name, deployed(&scene)?);
    let mut page = Browser::open(&scene.lab, LEADER)?;
    plugin(&scene, &["pause", pool])?;
    page.shows(".badge.warn", &["Paused"])?;
    page.shows(
        ".note.warn",
        &[&format!("kubectl bootc-rollout resume {pool}")],
    )?;
    page.holds("!document.querySelector('.badge.good')")?;
    plugin(&scene, &["resume", pool])?;

    scene.pool.edit(json!({"rollout": {"paused": true}}))?;
    page.shows(".next code", &["kubectl patch"])?;
    let command = page.evaluate("document.querySelector('.next code').textContent")?;
    let words = text(&command).split(' ').skip(1);
    scene
        .lab
        .kubectl(&Vec::from_iter(words.map(|word| word.trim_matches('\''))))?;
    page.shows(".badge.good", &["AllUpdated"])?;

    for reason in ["false", "a backup until 2001-01-01T00:00:00Z"] {
        mentions(
            &refusal(&scene, &["hold", &node.name, "--reason", reason])?,
            &["--reason"],
        )?;
    }
    plugin(&scene, &["hold", &node.name, "--reason=a backup"])?;
    scene.pool.roll_to(&FakeNode::image('b'))?;
    scene.pool.wait_state("RolloutInProgress")?;
    node.report(Phase::Staged, None)?;
    let unhold = format!("kubectl bootc-rollout unhold {}", node.name);
    page.shows(".badge.warn", &["On hold"])?;
    page.shows(".note.warn", &[&unhold])?;
    status_says(&scene, &[": On hold", &unhold])?;
    page.screenshot("on-hold")?;

    scene.pool.delete()?;
    page.shows(
        "#none",
        &["no RolloutPool", "kind: RolloutPool", "plan -f pool.yaml"],
    )?;
    page.screenshot("empty")?;
    page.screenshot_at(390, "empty-narrow")?;
    page.holds(
        "(list => list.scrollWidth <= list.clientWidth)(document.querySelector('#none ol'))",
    )?;
    page.holds("document.documentElement.scrollWidth <= innerWidth")?;
    let manifest = page.evaluate("document.querySelector('#none pre').textContent")?;
    scene
        .lab
        .kubectl_stdin(&["apply", "--dry-run=server", "-f", "-"], text(&manifest))?;
    drop(page);
    scene.finish(Rules::untouched())
}

#[test]
fn a_coordinator_that_is_down_or_hangs_gets_a_warning_that_stays_in_view_and_the_clocks_stop()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let members: [Member; 6] = deployed(&scene)?;
    members[5].amend(&scene, json!({"since": Timestamp::now()}))?;
    let follower = scene.lab.second_coordinator();
    follower.start().and_then(|()| follower.wait_ready())?;
    let mut page = Browser::open(&scene.lab, &format!("http://{FOLLOWER}/"))?;
    page.resize(390, 400)?;
    page.shows("time", &["s"])?;
    page.holds("scrollTo(0, document.body.scrollHeight), scrollY > 100")?;

    follower.stop()?;
    page.shows("#warning", &["does not answer"])?;
    page.is_in_view("#warning")?;
    let clock = "document.querySelector('time').textContent";
    let stopped_at = page.evaluate(clock)?;
    // A child that another test is just starting has a copy of each socket, so a port is not free at once.
    let hanging = until("the follower's port", || {
        scene.lab.with_network(|| Ok(TcpListener::bind(FOLLOWER)?))
    })?;
    page.shows("#warning", &["no answer for"])?;
    drop(hanging);
    let proxy = until("that port again", || {
        Stub::start_at(&scene.lab, FOLLOWER, |_| Response::text(502, ""))
    })?;
    page.shows("#warning", &["does not answer", "HTTP 502"])?;
    stays("the clock stands", || {
        same(&page.evaluate(clock)?, &stopped_at)
    })?;

    drop(proxy);
    until("the port to be free", || {
        scene
            .lab
            .with_network(|| same(TcpStream::connect(FOLLOWER).is_err(), true))
    })?;
    follower.start()?;
    page.holds(&format!("warning.hidden && {clock} !== {stopped_at}"))?;
    drop(page);
    scene.finish(Rules::untouched())
}
