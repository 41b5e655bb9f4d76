//! What has been read since the agent last slept. Only such a read counts as a check, as a watch
//! can lag unnoticed.

use crate::host::Clues;
use crate::{Read, Uptime};

#[derive(Clone, Debug, Default)]
pub struct Fresh {
    pub bootc_status: bool,
    pub clues: Option<Clues>,
    /// When the whole view was last asked for, with or without an answer. A take or an eviction
    /// clears this, since the next check has to come after it.
    pub cluster_asked_at: Option<Uptime>,
    /// The same for the Node and its pods alone. The agent's own writes do not clear this.
    pub node_asked_at: Option<Uptime>,
    pub slots: bool,
    /// Whether the pods were listed after the Node was seen cordoned.
    pub pods_after_cordon: bool,
}

impl Fresh {
    pub(super) fn note_asked(&mut self, read: Read, now: Uptime) {
        match read {
            Read::All { .. } => {
                self.cluster_asked_at = Some(now);
                self.node_asked_at = Some(now);
            }
            Read::NodeAndPods => self.node_asked_at = Some(now),
            Read::Pods | Read::Slots | Read::SlotsVersion | Read::ServerVersion => {}
        }
    }
}
