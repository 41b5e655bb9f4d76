//! Posting news to one URL, in order. The URL is a secret, so no message holds it.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use rollout_api::Digest;
use rollout_view::cause;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use tokio::time::sleep;
use tracing::{error, warn};

use super::{Announcement, WEBHOOK_VARIABLE};

const DEADLINE: Duration = Duration::from_secs(10);
/// The seconds to wait before each try.
const PAUSES: [u64; 4] = [0, 1, 5, 25];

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

pub async fn deliver(url: Url, format: Format, mut queue: Receiver<Announcement>) {
    while let Some(announcement) = queue.recv().await {
        post_with_retries(&url, format, &announcement).await;
    }
}

async fn post_with_retries(url: &Url, format: Format, announcement: &Announcement) {
    let body = body(announcement, format);
    let log_failure = |error: String| {
        warn!(
            "Cannot send {} of pool {} to the webhook: {error}",
            announcement.news.reason, announcement.pool
        )
    };
    for pause in PAUSES {
        sleep(Duration::from_secs(pause)).await;
        match post(url, &body).await {
            Ok(status) if status.is_success() => return,
            Ok(status) => {
                log_failure(format!("it answered {status}"));
                let is_temporary =
                    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                if !is_temporary {
                    return;
                }
            }
            Err(error) => log_failure(cause(error.without_url())),
        }
    }
}

async fn post(url: &Url, body: &Value) -> reqwest::Result<StatusCode> {
    // A redirect would turn the POST into a GET, and pass the URL on as the referrer.
    let client = reqwest::Client::builder()
        .timeout(DEADLINE)
        .redirect(Policy::none())
        .build()?;
    Ok(client.post(url.clone()).json(body).send().await?.status())
}

fn body(
    Announcement {
        pool,
        digest,
        node,
        at,
        news,
        ..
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

#[test]
fn a_chat_gets_only_the_fields_that_it_knows_and_no_words_of_a_node() {
    let news = rollout_plan::news::News {
        reason: "Halted".into(),
        message: "@everyone".into(),
        is_warning: true,
        is_routine: false,
    };
    let announcement = Announcement {
        pool: "a".into(),
        pool_uid: String::new(),
        digest: None,
        node: None,
        at: Default::default(),
        news,
    };
    assert_eq!(
        body(&announcement, Format::GoogleChat),
        json!({"text": "Pool a: Halted"})
    );
    assert_eq!(
        body(&announcement, Format::Discord),
        json!({"content": "Pool a: Halted"})
    );
    let teams = body(&announcement, Format::Teams);
    assert_eq!(
        teams["attachments"][0]["content"]["body"][0]["text"],
        "Pool a: Halted"
    );
    assert!(!teams.to_string().contains('@'), "{teams}");
}
