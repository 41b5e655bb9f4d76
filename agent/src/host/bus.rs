//! The connection to the system bus, and the signals that wake the agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use zbus::message::Type;
use zbus::proxy::CacheProperties;
use zbus::{Connection, DBusError, MatchRule, MessageStream};
use zbus_systemd::{login1, systemd1};

/// zbus sets no deadline of its own.
const DEADLINE: Duration = Duration::from_secs(20);
const LOGIND: &str = "/org/freedesktop/login1";

pub struct Bus {
    pub systemd: systemd1::ManagerProxy<'static>,
    pub logind: login1::ManagerProxy<'static>,
    connection: Connection,
    signal: Arc<Notify>,
    /// By object path. A node's other units change with every pod, and must not wake the agent.
    listeners: BTreeMap<String, Listener>,
}

/// Reads all the time, as an unread signal would stall the connection.
struct Listener(JoinHandle<()>);

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Bus {
    pub async fn connect() -> Result<Self> {
        Self::open().await.context("connecting to the system bus")
    }

    async fn open() -> Result<Self> {
        let connection = timeout(
            DEADLINE,
            zbus::connection::Builder::system()
                .method_timeout(DEADLINE)
                .build(),
        )
        .await??;
        let systemd = systemd1::ManagerProxy::builder(&connection)
            .cache_properties(CacheProperties::No)
            .build()
            .await?;
        let logind = login1::ManagerProxy::builder(&connection)
            .cache_properties(CacheProperties::No)
            .build()
            .await?;
        systemd.subscribe().await?;
        Ok(Self {
            systemd,
            logind,
            connection,
            signal: Arc::default(),
            listeners: BTreeMap::new(),
        })
    }

    /// Listens to logind and to these units, and to no others.
    pub async fn listen_to(&mut self, units: &[String]) -> Result<()> {
        let paths: Vec<String> = units
            .iter()
            .map(|unit| unit_path(unit))
            .chain([LOGIND.into()])
            .collect();
        self.listeners.retain(|path, _| paths.contains(path));
        for path in paths {
            if self.listeners.contains_key(&path) {
                continue;
            }
            let rule = MatchRule::builder()
                .msg_type(Type::Signal)
                .path(path.clone())
                .build()?;
            let mut messages = MessageStream::for_match_rule(rule, &self.connection, None).await?;
            let signal = self.signal.clone();
            let task = tokio::spawn(async move {
                while messages.next().await.is_some() {
                    signal.notify_one();
                }
                signal.notify_one();
            });
            self.listeners.insert(path, Listener(task));
        }
        Ok(())
    }

    /// Returns at once if a signal has come since it last returned.
    pub async fn signalled(&self) {
        self.signal.notified().await;
    }

    pub async fn unit(&self, unit: &str) -> Result<systemd1::UnitProxy<'static>> {
        let builder = systemd1::UnitProxy::builder(&self.connection).path(unit_path(unit));
        Ok(builder
            .cache_properties(CacheProperties::No)
            .build()
            .await?)
    }

    pub async fn service(&self, unit: &str) -> Result<systemd1::ServiceProxy<'static>> {
        let builder = systemd1::ServiceProxy::builder(&self.connection).path(unit_path(unit));
        Ok(builder
            .cache_properties(CacheProperties::No)
            .build()
            .await?)
    }
}

/// Asking systemd for the path would load the unit, and so send the very signals that are listened
/// for.
fn unit_path(unit: &str) -> String {
    let escaped = unit.bytes().enumerate().map(|(index, byte)| match byte {
        b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        b'0'..=b'9' if index > 0 => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    format!(
        "/org/freedesktop/systemd1/unit/{}",
        escaped.collect::<String>()
    )
}

/// The name of the error with which the other side answered, if it did.
pub fn error_name(error: &zbus::Error) -> Option<String> {
    match error {
        zbus::Error::MethodError(name, ..) => Some(name.to_string()),
        // The names that D-Bus itself defines, such as the AccessDenied with which logind refuses a
        // reboot.
        zbus::Error::FDO(error) => Some(error.name().to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_standard_error_is_an_answer_and_a_broken_connection_is_not() {
        let denied = zbus::fdo::Error::AccessDenied("no".into()).into();
        assert_eq!(
            super::error_name(&denied).as_deref(),
            Some("org.freedesktop.DBus.Error.AccessDenied")
        );
        assert_eq!(
            super::error_name(&std::io::Error::other("closed").into()),
            None
        );
    }

    #[test]
    fn unit_names_are_escaped_as_systemd_does() {
        assert_eq!(
            super::unit_path("3k-s@1.service"),
            "/org/freedesktop/systemd1/unit/_33k_2ds_401_2eservice"
        );
    }
}
