//! The argument of the commands that take a pool or a Node.

pub enum Name<'a> {
    Pool(&'a str),
    Node(&'a str),
    /// Each command has its own rule for a name that both a pool and a Node have.
    Bare(&'a str),
}

impl<'a> Name<'a> {
    /// `given` is a name, perhaps after `node/` or `pool/`.
    pub fn parse(given: &'a str) -> Self {
        match given.split_once('/') {
            Some(("node" | "nodes", name)) => Self::Node(name),
            Some(("pool" | "rolloutpool" | "rolloutpools", name)) => Self::Pool(name),
            _ => Self::Bare(given),
        }
    }
}

pub fn no_pool_or_node(given: &str) -> String {
    format!("there is no pool or Node {given:?}; see `kubectl bootc-rollout status`")
}
