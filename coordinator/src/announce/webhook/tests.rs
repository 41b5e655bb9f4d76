use std::future::ready;

use super::*;

/// How often a post is tried if the receiver answers `code` to the first 200 tries.
async fn tries(code: u16) -> u32 {
    let mut tries = 0;
    let post = || {
        tries += 1;
        let code = if tries <= 200 { code } else { 200 };
        ready(judge(StatusCode::from_u16(code).unwrap()))
    };
    keep_trying(&Announcement::of("a", "Halted"), Duration::ZERO, post).await;
    tries
}

#[tokio::test]
async fn a_post_outlasts_any_absence_of_its_receiver() {
    for code in [429, 502, 503, 504] {
        assert_eq!(tries(code).await, 201, "{code}");
    }
}

#[tokio::test]
async fn a_post_that_the_receiver_cannot_bear_makes_way_for_the_next() {
    assert_eq!(tries(500).await, MOST_FAILURES);
    assert_eq!(tries(400).await, 1);
    assert_eq!(tries(302).await, 1);
}

struct NoNameServer;

impl reqwest::dns::Resolve for NoNameServer {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        match name.as_str() {
            "refused.invalid" => Box::pin(ready(Err("no such name".into()))),
            _ => Box::pin(std::future::pending()),
        }
    }
}

#[tokio::test]
async fn a_receiver_whose_name_cannot_be_looked_up_is_away() {
    #[allow(deprecated, reason = "as in main")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .no_proxy()
        .dns_resolver(Arc::new(NoNameServer))
        .connect_timeout(Duration::from_millis(50))
        .build()
        .unwrap();
    for url in ["http://refused.invalid/", "http://silent.invalid/"] {
        let result = post(&client, &url.parse().unwrap(), &json!({})).await;
        assert!(matches!(result, Err(Setback::Away(_))), "{url}: {result:?}");
    }
}

#[test]
fn a_chat_gets_only_the_fields_that_it_knows_and_no_words_of_a_node() {
    let mut announcement = Announcement::of("a", "Halted");
    announcement.news.message = "@everyone".into();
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

#[test]
fn a_chat_is_told_of_a_stop_and_where_to_look() {
    let mut announcement = Announcement::of("a", "SlotsDegraded");
    announcement.news.is_stop = true;
    announcement.news.message = "Stopped: @everyone broke the kubelet".into();
    assert_eq!(
        body(&announcement, Format::GoogleChat)["text"],
        "Pool a: SlotsDegraded. It has stopped with 1 of 4 nodes on its target; see `kubectl bootc-rollout status a`"
    );
}
