//! Posting news to one URL, in order. The URL is a secret, so no message holds it.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use rollout_api::Digest;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use tokio::time::sleep;
use tracing::{error, warn};

use super::{Item, WEBHOOK_VARIABLE};
use rollout_view::cause;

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

/// A wrong URL does not stop the coordinator, which still has halts to enforce.
pub fn url(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    if url.is_none() && !text.trim().is_empty() {
        error!("The webhook is off, as {WEBHOOK_VARIABLE} is not a URL that starts with http:// or https://");
    }
    url
}

pub async fn deliver(url: Url, format: Format, mut queue: Receiver<Item>) {
    while let Some(item) = queue.recv().await {
        for pause in PAUSES {
            sleep(Duration::from_secs(pause)).await;
            let (error, may_pass) = match post(&url, &body(&item, format)).await {
                Ok(status) if status.is_success() => break,
                Ok(status) => (format!("it answered {status}"), status.is_server_error() || status.as_u16() == 429),
                Err(error) => (cause(error.without_url()), true),
            };
            warn!("Cannot send {} of pool {} to the webhook: {error}", item.news.reason, item.pool);
            if !may_pass {
                break;
            }
        }
    }
}

async fn post(url: &Url, body: &Value) -> reqwest::Result<StatusCode> {
    // A redirect would turn the POST into a GET, and pass the URL on as the referrer.
    let client = reqwest::Client::builder().timeout(DEADLINE).redirect(Policy::none()).build()?;
    Ok(client.post(url.clone()).json(body).send().await?.status())
}

fn body(Item { pool, digest, node, at, news, .. }: &Item, format: Format) -> Value {
    let short = digest.as_ref().and_then(|it| it.parse::<Digest>().ok()).map(|it| format!(" ({})", it.short()));
    let on = node.as_ref().map(|node| format!(" on {node}"));
    // Chat programs read markup and mentions in this, so it holds nothing that a node has written.
    let text = format!("Pool {pool}: {}{}{}", news.reason, on.unwrap_or_default(), short.unwrap_or_default());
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
            let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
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
    let item = Item { pool: "a".into(), pool_uid: String::new(), digest: None, node: None, at: <_>::default(), news };
    assert_eq!(body(&item, Format::GoogleChat), json!({"text": "Pool a: Halted"}));
    assert_eq!(body(&item, Format::Discord), json!({"content": "Pool a: Halted"}));
    let teams = body(&item, Format::Teams);
    assert_eq!(teams["attachments"][0]["content"]["body"][0]["text"], "Pool a: Halted");
    assert!(!teams.to_string().contains('@'), "{teams}");
}
