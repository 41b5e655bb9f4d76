//! kubectl's flags for finding a cluster. kubectl hands them to a plugin unread.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::{
    AuthInfo, Context, KubeConfigOptions, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster, NamedContext,
};
use kube::{Client, Config};

use crate::cluster::Cluster;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than a watch lasts, so that only a connection that has gone silent meets it.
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
    #[arg(long, global = true, value_name = "FILE", requires = "client_certificate")]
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
        (config.connect_timeout, config.read_timeout) = (Some(CONNECT_DEADLINE), Some(READ_DEADLINE));
        let client = Client::try_from(config).context("making a client for the cluster")?;
        Ok(Cluster::new(client, Some(self.request_timeout).filter(|it| !it.is_zero()).unwrap_or(Duration::MAX)))
    }

    async fn config(&self) -> Result<Config> {
        let file = match self.kubeconfig.as_ref().map_or_else(default_kubeconfig, Kubeconfig::read_from) {
            Err(KubeconfigError::FindPath) => Kubeconfig::default(),
            Err(KubeconfigError::ReadConfig(error, _))
                if self.kubeconfig.is_none() && error.kind() == std::io::ErrorKind::NotFound =>
            {
                Kubeconfig::default()
            }
            // The parser would quote the lines around the mistake, and those may hold a key.
            Err(KubeconfigError::Parse(_)) => anyhow::bail!("the kubeconfig is not valid; see `kubectl config view`"),
            file => file.map_err(|error| anyhow::anyhow!("{error}"))?,
        };
        let contexts = file.contexts.into_iter().map(|it| (it.name, it.context));
        let context = pick("context", self.context.as_ref().or(file.current_context.as_ref()), contexts)?;
        let clusters = file.clusters.into_iter().map(|it| (it.name, it.cluster));
        let mut cluster = pick("cluster", self.cluster.as_ref().or(Some(&context.cluster)), clusters)?;
        let users = file.auth_infos.into_iter().map(|it| (it.name, it.auth_info));
        let mut user = pick("user", self.user.as_ref().or(context.user.as_ref()), users)?;

        cluster.server = self.server.clone().or(cluster.server);
        if cluster.server.is_none() {
            return Config::incluster().ok().context("no cluster is set; use --kubeconfig, or set KUBECONFIG");
        }
        if self.certificate_authority.is_some() {
            cluster.certificate_authority.clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
        }
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        // The kubeconfig's own credentials would win over a token, and hide who is acting.
        if self.token.is_some() || self.client_certificate.is_some() {
            user = AuthInfo {
                token: self.token.clone().map(Into::into),
                client_certificate: self.client_certificate.clone(),
                client_key: self.client_key.clone(),
                ..AuthInfo::default()
            };
        }

        let names_a_proxy = cluster.proxy_url.is_some();
        let name = || "chosen".to_owned();
        let context = Some(Context { cluster: name(), user: Some(name()), ..Context::default() });
        let chosen = Kubeconfig {
            clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { name: name(), auth_info: Some(user), ..Default::default() }],
            contexts: vec![NamedContext { name: name(), context, ..Default::default() }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        };
        let config = Config::from_custom_kubeconfig(chosen, &KubeConfigOptions::default()).await;
        let mut config = config.context("using the kubeconfig")?;
        // The library takes HTTPS_PROXY, but not the exceptions that kubectl makes.
        let is_local = matches!(config.cluster_url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if !names_a_proxy && (is_local || Matcher::from_env().intercept(&config.cluster_url).is_none()) {
            config.proxy_url = None;
        }
        Ok(config)
    }
}

/// As kubectl does, this skips a file in `KUBECONFIG` that does not exist, and keeps the others.
fn default_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else { return Kubeconfig::read() };
    let mut files = std::env::split_paths(&list).filter(|path| path.exists());
    files.try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

fn pick<T: Default>(
    kind: &str,
    name: Option<&String>,
    mut all: impl Iterator<Item = (String, Option<T>)>,
) -> Result<T> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(T::default()) };
    let found = all.find(|(it, _)| it == name).with_context(|| format!("the kubeconfig has no {kind} {name:?}"))?;
    Ok(found.1.unwrap_or_default())
}
