//! kubectl's flags for finding a cluster. kubectl hands them to a plugin unread.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{
    AuthInfo, Cluster as ClusterEntry, Context, KubeConfigOptions, Kubeconfig, KubeconfigError,
    NamedAuthInfo, NamedCluster, NamedContext,
};

use crate::cluster::Cluster;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than a watch lasts, so that only a frozen API server or a proxy meets it.
const READ_DEADLINE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Flags {
    /// The kubeconfig to use, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The address of the API server
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// The authority that signed the API server's certificate
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// A bearer token to sign in with
    #[arg(long, global = true)]
    token: Option<String>,
    /// A client certificate to sign in with
    #[arg(long, global = true, value_name = "FILE", requires = "client_key")]
    client_certificate: Option<String>,
    /// The key of that certificate
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        requires = "client_certificate"
    )]
    client_key: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; can be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// How long to wait for each answer of the API server; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = crate::durations::timeout)]
    request_timeout: Duration,
    /// Has no effect, as pools and Nodes are in no namespace
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
}

impl Flags {
    pub async fn connect(&self) -> Result<Cluster> {
        let mut config = self.config().await?;
        let user = &mut config.auth_info;
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        config.connect_timeout = Some(CONNECT_DEADLINE);
        config.read_timeout = Some(READ_DEADLINE);
        let client = rollout_view::client::builder(config)
            .context("making a client for the cluster")?
            .build();
        let deadline = if self.request_timeout.is_zero() {
            Duration::MAX
        } else {
            self.request_timeout
        };
        Ok(Cluster::new(client, deadline))
    }

    async fn config(&self) -> Result<Config> {
        let file = self.read_kubeconfig()?;
        let contexts = file
            .contexts
            .into_iter()
            .map(|entry| (entry.name, entry.context));
        let context = pick(
            "context",
            self.context.as_ref().or(file.current_context.as_ref()),
            contexts,
        )?;
        let clusters = file
            .clusters
            .into_iter()
            .map(|entry| (entry.name, entry.cluster));
        let mut cluster = pick(
            "cluster",
            self.cluster.as_ref().or(Some(&context.cluster)),
            clusters,
        )?;
        let users = file
            .auth_infos
            .into_iter()
            .map(|entry| (entry.name, entry.auth_info));
        let user = pick("user", self.user.as_ref().or(context.user.as_ref()), users)?;

        self.override_cluster(&mut cluster);
        if cluster.server.is_none() {
            return Config::incluster()
                .ok()
                .context("no cluster is set; use --kubeconfig, or set KUBECONFIG");
        }
        let names_a_proxy = cluster.proxy_url.is_some();
        let chosen = kubeconfig_of(cluster, self.credentials().unwrap_or(user));
        let config = Config::from_custom_kubeconfig(chosen, &KubeConfigOptions::default()).await;
        let mut config = config.context("using the kubeconfig")?;
        if !names_a_proxy && is_exempt_from_proxy(&config) {
            config.proxy_url = None;
        }
        Ok(config)
    }

    /// Gives an empty kubeconfig if none is named and none is found.
    fn read_kubeconfig(&self) -> Result<Kubeconfig> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => default_kubeconfig(),
        };
        match file {
            Ok(file) => Ok(file),
            Err(KubeconfigError::FindPath) => Ok(Kubeconfig::default()),
            Err(KubeconfigError::ReadConfig(error, _))
                if self.kubeconfig.is_none() && error.kind() == std::io::ErrorKind::NotFound =>
            {
                Ok(Kubeconfig::default())
            }
            // The parser would quote the lines around the mistake, and those may hold a key.
            Err(KubeconfigError::Parse(_)) => {
                anyhow::bail!("the kubeconfig is not valid; see `kubectl config view`")
            }
            Err(error) => anyhow::bail!("{error}"),
        }
    }

    fn override_cluster(&self, cluster: &mut ClusterEntry) {
        if self.server.is_some() {
            cluster.server.clone_from(&self.server);
        }
        if self.certificate_authority.is_some() {
            cluster
                .certificate_authority
                .clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
        }
        if self.tls_server_name.is_some() {
            cluster.tls_server_name.clone_from(&self.tls_server_name);
        }
        if self.insecure_skip_tls_verify.is_some() {
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        }
    }

    /// The credentials on the command line, if there are any. They replace all of the kubeconfig's,
    /// which would win over a token and hide who is acting.
    fn credentials(&self) -> Option<AuthInfo> {
        if self.token.is_none() && self.client_certificate.is_none() {
            return None;
        }
        Some(AuthInfo {
            token: self.token.clone().map(Into::into),
            client_certificate: self.client_certificate.clone(),
            client_key: self.client_key.clone(),
            ..AuthInfo::default()
        })
    }
}

/// A kubeconfig with just this cluster and this user.
fn kubeconfig_of(cluster: ClusterEntry, user: AuthInfo) -> Kubeconfig {
    let name = || "chosen".to_owned();
    let context = Some(Context {
        cluster: name(),
        user: Some(name()),
        ..Context::default()
    });
    Kubeconfig {
        clusters: vec![NamedCluster {
            name: name(),
            cluster: Some(cluster),
            ..Default::default()
        }],
        auth_infos: vec![NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        contexts: vec![NamedContext {
            name: name(),
            context,
            ..Default::default()
        }],
        current_context: Some(name()),
        ..Kubeconfig::default()
    }
}

/// kube obeys HTTPS_PROXY, but does not make kubectl's exceptions for loopback and NO_PROXY.
fn is_exempt_from_proxy(config: &Config) -> bool {
    let is_local = matches!(
        config.cluster_url.host(),
        Some("localhost" | "127.0.0.1" | "[::1]")
    );
    is_local || Matcher::from_env().intercept(&config.cluster_url).is_none()
}

/// As kubectl does, this skips a file in `KUBECONFIG` that does not exist, and keeps the others.
fn default_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        return Kubeconfig::read();
    };
    let mut files = std::env::split_paths(&list).filter(|path| path.exists());
    files.try_fold(Kubeconfig::default(), |merged, path| {
        merged.merge(Kubeconfig::read_from(path)?)
    })
}

/// The kubeconfig's entry that is called `name`, or an empty one if there is no name.
fn pick<T: Default>(
    kind: &str,
    name: Option<&String>,
    mut all: impl Iterator<Item = (String, Option<T>)>,
) -> Result<T> {
    let Some(name) = name.filter(|name| !name.is_empty()) else {
        return Ok(T::default());
    };
    let found = all.find(|(entry_name, _)| entry_name == name);
    let (_, entry) = found.with_context(|| format!("the kubeconfig has no {kind} {name:?}"))?;
    Ok(entry.unwrap_or_default())
}
