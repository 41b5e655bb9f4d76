//! The posts that wait for the webhook, in order and in bounded memory.

use std::collections::VecDeque;

use parking_lot::Mutex;
use rollout_api::status::{HALTED, IN_DOUBT, NO_PROGRESS, UNDONE};
use tokio::sync::Notify;

use super::{Announcement, QUEUE_LENGTH};

#[derive(Default)]
pub struct Backlog {
    waiting: Mutex<VecDeque<Announcement>>,
    arrival: Notify,
}

/// From the least to the greatest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Progress,
    Trouble,
    Stop,
}

fn weight(announcement: &Announcement) -> Weight {
    match announcement.news.reason.as_str() {
        HALTED | UNDONE => Weight::Stop,
        IN_DOUBT | NO_PROGRESS => Weight::Trouble,
        _ if announcement.is_stop() => Weight::Trouble,
        _ => Weight::Progress,
    }
}

impl Backlog {
    /// If there is no room, the oldest of the posts that matter least is dropped. So the rollbacks
    /// of a thousand nodes do not push out the halt that they caused.
    pub fn push(&self, announcement: Announcement) {
        let mut waiting = self.waiting.lock();
        waiting.push_back(announcement);
        if waiting.len() > QUEUE_LENGTH
            && let Some(least) = (0..waiting.len()).min_by_key(|index| weight(&waiting[*index]))
            && let Some(dropped) = waiting.remove(least)
        {
            dropped.log_as_dropped();
        }
        self.arrival.notify_one();
    }

    pub async fn next(&self) -> Announcement {
        loop {
            if let Some(announcement) = self.waiting.lock().pop_front() {
                return announcement;
            }
            self.arrival.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use rollout_plan::news::ROLLED_BACK;

    use super::*;

    #[test]
    fn a_full_backlog_keeps_each_halt_and_the_newest_of_the_rest_in_order() {
        let backlog = Backlog::default();
        backlog.push(Announcement::of("early", HALTED));
        for number in 0..1000 {
            backlog.push(Announcement::of(&number.to_string(), ROLLED_BACK));
        }
        backlog.push(Announcement::of("late", HALTED));

        let posts = std::iter::from_fn(|| backlog.next().now_or_never());
        let pools: Vec<String> = posts.map(|post| post.pool).collect();
        let mut expected = vec!["early".to_owned()];
        expected.extend((1002 - QUEUE_LENGTH..1000).map(|number| number.to_string()));
        expected.push("late".into());
        assert_eq!(pools, expected);
    }
}
