//! Posting news to one URL, in order. The URL is a secret, so no message holds it.

use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode, Url};
use rollout_api::Digest;
use rollout_view::cause;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{error, warn};

use super::backlog::Backlog;
use super::{Announcement, WEBHOOK_VARIABLE};

const DEADLINE: Duration = Duration::from_secs(10);
/// Shorter, so that a name server that does not answer is told from a receiver that does not.
const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
/// The pause before the next try doubles from this.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause is this many times the first.
const MOST_GROWTH: u32 = 30;
/// After so many tries that the receiver has had and failed, a post makes way for the next. It may
/// be the post itself that the receiver cannot bear, or each try may be shown to people.
const MOST_FAILURES: u32 = 20;

/// Why a post has not got through.
#[derive(Debug)]
enum Setback {
    /// The receiver has not had it, which says nothing about the post.
    Away(String),
    Failed(String),
    /// Another try would get the same answer.
    Refused(String),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Every field, which Slack and Mattermost take too
    Json,
    GoogleChat,
    Discord,
    /// An Adaptive Card, for a Teams workflow
    Teams,
}

/// `None` turns the webhook off. A wrong URL does not stop the coordinator, which still has halts
/// to enforce.
pub fn url(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    if url.is_none() && !text.trim().is_empty() {
        error!(
            "The webhook is off, as {WEBHOOK_VARIABLE} is not a URL that starts with http:// or https://"
        );
    }
    url
}

pub async fn deliver(url: Url, format: Format, backlog: Arc<Backlog>) {
    let client = match client() {
        Ok(client) => client,
        Err(error) => return error!("The webhook is off: {}", cause(error)),
    };
    loop {
        let announcement = backlog.next().await;
        let body = body(&announcement, format);
        keep_trying(&announcement, FIRST_PAUSE, || post(&client, &url, &body)).await;
    }
}

fn client() -> reqwest::Result<Client> {
    // A redirect would turn the POST into a GET, and pass the URL on as the referrer.
    Client::builder()
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(DEADLINE)
        .redirect(Policy::none())
        .pool_max_idle_per_host(0)
        .build()
}

/// Waits for as long as the receiver is away. The drain or the image that the post is about may be
/// what has taken the cluster's name server.
async fn keep_trying<F: Future<Output = Result<(), Setback>>>(
    announcement: &Announcement,
    first_pause: Duration,
    mut post: impl FnMut() -> F,
) {
    let (reason, pool) = (&announcement.news.reason, &announcement.pool);
    let mut pause = first_pause;
    let mut failures = 0;
    while let Err(setback) = post().await {
        let (why, is_last_try) = match setback {
            Setback::Away(why) => (why, false),
            Setback::Failed(why) => {
                failures += 1;
                (why, failures == MOST_FAILURES)
            }
            Setback::Refused(why) => (why, true),
        };
        if is_last_try {
            return error!("Giving up sending {reason} of pool {pool} to the webhook: {why}");
        }
        warn!("Cannot send {reason} of pool {pool} to the webhook yet: {why}");
        sleep(pause).await;
        pause = (pause * 2).min(first_pause * MOST_GROWTH);
    }
}

async fn post(client: &Client, url: &Url, body: &Value) -> Result<(), Setback> {
    match client.post(url.clone()).json(body).send().await {
        Ok(response) => judge(response.status()),
        Err(error) if error.is_connect() => Err(Setback::Away(cause(error.without_url()))),
        Err(error) => Err(Setback::Failed(cause(error.without_url()))),
    }
}

fn judge(status: StatusCode) -> Result<(), Setback> {
    let why = format!("it answered {status}");
    match status.as_u16() {
        200..=299 => Ok(()),
        // These come from what stands in front of a receiver.
        429 | 502..=504 => Err(Setback::Away(why)),
        408 | 500..=599 => Err(Setback::Failed(why)),
        _ => Err(Setback::Refused(why)),
    }
}

fn body(
    announcement @ Announcement {
        pool,
        digest,
        node,
        at,
        news,
        progress: (updated, members),
    }: &Announcement,
    format: Format,
) -> Value {
    // Chat programs read markup and mentions in this text, so it holds nothing that a node has
    // written.
    let mut text = format!("Pool {pool}: {}", news.reason);
    if let Some(node) = node {
        text += &format!(" on {node}");
    }
    if let Some(Ok(digest)) = digest.as_deref().map(str::parse::<Digest>) {
        text += &format!(" ({})", digest.short());
    }
    if announcement.is_stop() {
        text += &format!(
            ". It has stopped with {updated} of {members} nodes on its target; see `kubectl bootc-rollout status {pool}`"
        );
    }
    match format {
        Format::Json => json!({
            "event": news.reason,
            "pool": pool,
            "digest": digest,
            "node": node,
            "time": format!("{at:.0}"),
            "message": news.message,
            "text": text,
        }),
        Format::GoogleChat => json!({"text": text}),
        Format::Discord => json!({"content": text}),
        Format::Teams => {
            let block = json!({"type": "TextBlock", "text": text, "wrap": true});
            let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": [block]});
            let attachment =
                json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
            json!({"type": "message", "attachments": [attachment]})
        }
    }
}

#[cfg(test)]
mod tests;
