//! What the coordinator has to ask for: the registry's one tag, the pull secret, Prometheus and the servers' pods.

use rollout_api::Digest;
use rollout_api::crd::Gate;
use rollout_api::status::UnwellMember;

use rollout_plan::lookups::{ClosedGate, Question};
use rollout_plan::quorum::{self, ETCD, Server, ServerPod};

use crate::{Image, Time, World, secs};

const DEADLINE: Time = secs(10);

#[derive(Clone, Debug)]
pub struct Outside {
    pub tag: Image,
    pub has_secret: bool,
    pub is_gate_firing: bool,
    /// Neither the registry nor Prometheus answers the coordinator until then.
    pub silent_until: Time,
    /// The host whose etcd pod is not Ready.
    pub dead_etcd: Option<usize>,
    /// Whether the coordinator has the right to watch all pods.
    pub may_list_pods: bool,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Tag(Result<Digest, String>),
    Secret(Result<(), String>),
    Gates(Vec<ClosedGate>),

    ControlPlane(Vec<UnwellMember>),
}

impl World {
    /// What is true now, and how long it takes the coordinator to learn it.
    pub(crate) fn look_up(&mut self, pool_uid: &str, question: &Question) -> (Answer, Time) {
        let Outside {
            tag,
            has_secret,
            is_gate_firing,
            silent_until,
            dead_etcd,
            ..
        } = self.outside;
        let is_silent = self.now < silent_until;
        let answer = match question {
            Question::Tag(_) if is_silent => Answer::Tag(Err("timed out".into())),
            Question::Tag(_) if tag == Image::NotInRegistry => {
                Answer::Tag(Err("manifest unknown".into()))
            }
            Question::Tag(_) => Answer::Tag(Ok(tag.digest().clone())),
            Question::Secret(_) if has_secret => Answer::Secret(Ok(())),
            Question::Secret(name) => Answer::Secret(Err(format!("there is no Secret {name}"))),
            Question::Gates(gates) if is_silent || is_gate_firing => {
                let why = if is_silent {
                    "cannot be answered"
                } else {
                    "returns a series"
                };
                let closed = |Gate { name, .. }: &Gate| ClosedGate {
                    name: name.clone(),
                    has_series: !is_silent,
                    why: format!("The gate {name} {why}"),
                };
                Answer::Gates(gates.iter().map(closed).collect())
            }
            Question::Gates(_) => {
                self.history.gates_open_at.insert(pool_uid.into(), self.now);
                Answer::Gates(Vec::new())
            }
            Question::ControlPlane(servers) => {
                let dead = dead_etcd.map(|host| &self.machines[host].name);
                let pod = |Server { name, .. }: &Server| ServerPod {
                    node: name.clone(),
                    component: ETCD.into(),
                    ready: Some(name) != dead,
                };
                Answer::ControlPlane(quorum::with_unwell_pods(
                    servers,
                    &Vec::from_iter(servers.iter().map(pod)),
                ))
            }
        };
        (
            answer,
            if is_silent {
                DEADLINE
            } else {
                self.dice.latency()
            },
        )
    }
}
