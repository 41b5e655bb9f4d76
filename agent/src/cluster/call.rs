//! One request to the API server: its deadline, and its failure in a person's words.

use std::io;
use std::time::Duration;

use kube::client::AuthError;
use kube::core::Status;
use tokio::time::{Instant, timeout_at};

use super::plugin;

/// The client library sets no deadline, and a connection can drop packets in silence.
pub const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", refusal(.0))]
    Refused(Box<Status>),
    #[error("{0}")]
    Other(String),
}

impl CallError {
    fn late() -> Self {
        Self::Other("the API server did not answer in time".into())
    }

    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            Self::Other(_) => None,
        }
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::SerdeError(error) => {
                Self::Other(format!("the API server's answer is unreadable: {error}"))
            }
            other => {
                let error = anyhow::Error::new(other);
                if let Some(cause) = error
                    .chain()
                    .find_map(|cause| cause.downcast_ref::<AuthError>())
                {
                    return Self::Other(plugin::describe(cause));
                }
                let mut causes = error
                    .chain()
                    .filter_map(|cause| cause.downcast_ref::<io::Error>());
                if causes.any(|cause| cause.kind() == io::ErrorKind::TimedOut) {
                    return Self::late();
                }
                Self::Other(format!(
                    "cannot reach the API server: {}",
                    error.root_cause()
                ))
            }
        }
    }
}

fn refusal(status: &Status) -> String {
    match status.code {
        401 => {
            "the API server does not accept the kubelet's credentials; they may have expired".into()
        }
        _ if status.message.is_empty() => format!("the API server answered {}", status.code),
        _ => status.message.clone(),
    }
}

pub fn deadline() -> Instant {
    Instant::now() + DEADLINE
}

/// The answer to `request`, if it comes by `deadline`.
pub async fn by<T>(
    deadline: Instant,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    match timeout_at(deadline, request).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(CallError::late()),
    }
}
