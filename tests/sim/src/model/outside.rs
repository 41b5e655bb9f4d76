//! What the coordinator has to ask for: the registry's one tag, the pull secret and Prometheus.

use rollout_api::Digest;
use rollout_plan::lookups::Question;

use crate::{Image, Time, World, secs};

const DEADLINE: Time = secs(10);

#[derive(Clone, Debug)]
pub struct Outside {
    pub tag: Image,
    pub has_secret: bool,
    pub is_gate_firing: bool,
    /// Neither the registry nor Prometheus answers the coordinator until then.
    pub silent_until: Time,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Tag(Result<Digest, String>),
    Secret(Result<(), String>),
    Gates(Vec<String>),
}

impl World {
    /// What is true now, and how long it takes the coordinator to learn it.
    pub(crate) fn look_up(&mut self, pool_uid: &str, question: &Question) -> (Answer, Time) {
        let Outside { tag, has_secret, is_gate_firing, silent_until } = self.outside;
        let is_silent = self.now < silent_until;
        let answer = match question {
            Question::Tag(_) if is_silent => Answer::Tag(Err("timed out".into())),
            Question::Tag(_) if tag == Image::NotInRegistry => Answer::Tag(Err("manifest unknown".into())),
            Question::Tag(_) => Answer::Tag(Ok(tag.digest().clone())),
            Question::Secret(_) if has_secret => Answer::Secret(Ok(())),
            Question::Secret(name) => Answer::Secret(Err(format!("there is no Secret {name}"))),
            Question::Gates(gates) if is_silent || is_gate_firing => {
                let why = if is_silent { "cannot be answered" } else { "returns a series" };
                Answer::Gates(gates.iter().map(|gate| format!("The gate {} {why}", gate.name)).collect())
            }
            Question::Gates(_) => {
                self.history.gates_open_at.insert(pool_uid.into(), self.now);
                Answer::Gates(Vec::new())
            }
        };
        (answer, if is_silent { DEADLINE } else { self.dice.latency() })
    }
}
