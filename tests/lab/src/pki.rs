//! The cluster's certificate authority, and kubeconfigs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::files::{create_directory, read, write};
use crate::network::CONTROL_ADDRESS;
use crate::pod_network::SERVICE_ADDRESS;
use crate::process::{Run, tool};
use crate::{Lab, is_name};

pub(crate) const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

const NEW_KEY: [&str; 5] = [
    "-newkey",
    "ec",
    "-pkeyopt",
    "ec_paramgen_curve:P-256",
    "-nodes",
];

/// `openssl ca` needs all this, and before OpenSSL 3.4 no other command sets an expiry to the second.
const SIGNING: &str = "
[ca]
default_ca = lab
[lab]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = subject
x509_extensions = extensions
[subject]
organizationName = optional
commonName = supplied
[extensions]
keyUsage = critical, digitalSignature
";

impl Lab {
    /// The common name of [`Lab::authority`], which is all of its subject.
    pub const AUTHORITY_NAME: &str = "lab";

    /// The path of the administrator's kubeconfig. Like every other, it works only in the lab's network.
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.path("kubeconfig/admin")
    }

    /// Writes a kubeconfig for `system:node:NAME` and returns its path. No host or Node of that name has to exist.
    pub fn node_kubeconfig(&self, name: &str) -> Result<PathBuf> {
        self.ensure_up()?;
        ensure!(name.split('.').all(is_name), "{name:?} cannot name a node");
        self.certificate_kubeconfig(&format!("node.{name}"), &self.node_certificate(name, YEAR)?)
    }

    /// The certificate, in PEM form, that has signed those of all the lab's servers.
    pub fn authority(&self) -> Result<String> {
        read(&self.path("pki/ca.crt"))
    }

    /// The key of [`Lab::authority`], in PEM form, for a caller that needs more certificates than openssl makes quickly.
    pub fn authority_key(&self) -> Result<String> {
        read(&self.path("pki/ca.key"))
    }

    /// The certificate and key of every server on the control plane's address.
    pub(crate) fn serving_certificate(&self) -> PathBuf {
        self.path("pki/apiserver.pem")
    }

    pub(crate) fn create_pki(&self) -> Result<()> {
        create_directory(&self.path("pki"))?;
        let in_pki = || openssl(&self.path("pki"));
        let subject = format!("/CN={}", Self::AUTHORITY_NAME);
        let authority = [
            "-days", "3650", "-subj", &subject, "-keyout", "ca.key", "-out", "ca.crt",
        ];
        in_pki()
            .args(["req", "-x509"])
            .args(NEW_KEY)
            .args(authority)
            .run()?;
        in_pki()
            .args([
                "ecparam",
                "-name",
                "prime256v1",
                "-genkey",
                "-noout",
                "-out",
                "tokens.key",
            ])
            .run()?;

        let names = format!(
            "IP:{CONTROL_ADDRESS}, IP:{SERVICE_ADDRESS}, IP:127.0.0.1, DNS:kubernetes.default.svc"
        );
        let serving = format!("extendedKeyUsage = serverAuth\nsubjectAltName = {names}");
        write(
            &self.serving_certificate(),
            self.issue("/CN=kube-apiserver", &serving, YEAR)?,
        )?;
        for user in ["admin", "control-plane"] {
            self.certificate_kubeconfig(
                user,
                &self.client_certificate("system:masters", user, YEAR)?,
            )?;
        }
        Ok(())
    }

    /// A certificate and its key in one PEM text, as the kubelet keeps them.
    pub(crate) fn node_certificate(&self, name: &str, lifetime: Duration) -> Result<String> {
        self.client_certificate("system:nodes", &format!("system:node:{name}"), lifetime)
    }

    pub(crate) fn write_kubeconfig(&self, name: &str, user: &Value) -> Result<PathBuf> {
        let path = self.path("kubeconfig").join(name);
        write(&path, self.kubeconfig_text(user)?)?;
        Ok(path)
    }

    pub(crate) fn kubeconfig_text(&self, user: &Value) -> Result<String> {
        let authority = tool("base64")
            .arg("--wrap=0")
            .arg(self.path("pki/ca.crt"))
            .run()?;
        let credentials = user
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("\n    {key}: {value}"));
        Ok(format!(
            include_str!("../files/kubeconfig.yaml"),
            authority = authority,
            address = self.api_address(),
            credentials = credentials.collect::<String>()
        ))
    }

    fn certificate_kubeconfig(&self, name: &str, certificate: &str) -> Result<PathBuf> {
        let path = self.path(format!("pki/{name}.pem"));
        write(&path, certificate)?;
        self.write_kubeconfig(
            name,
            &json!({"client-certificate": path, "client-key": path}),
        )
    }

    fn client_certificate(&self, group: &str, user: &str, lifetime: Duration) -> Result<String> {
        self.issue(
            &format!("/O={group}/CN={user}"),
            "extendedKeyUsage = clientAuth",
            lifetime,
        )
    }

    fn issue(&self, subject: &str, extensions: &str, lifetime: Duration) -> Result<String> {
        let scratch =
            tempfile::tempdir_in(self.path("pki")).context("making a directory to sign in")?;
        let scratch = scratch.path();
        write(&scratch.join("index"), "")?;
        write(&scratch.join("config"), format!("{SIGNING}{extensions}\n"))?;
        openssl(scratch)
            .arg("req")
            .args(NEW_KEY)
            .args(["-subj", subject, "-keyout", "key", "-out", "request"])
            .run()?;

        let end = (SystemTime::now() + lifetime)
            .duration_since(UNIX_EPOCH)?
            .as_secs();
        let end = tool("date")
            .args(["--utc", &format!("--date=@{end}"), "+%Y%m%d%H%M%SZ"])
            .run()?;
        let certificate = openssl(scratch)
            .args([
                "ca",
                "-batch",
                "-notext",
                "-config",
                "config",
                "-in",
                "request",
                "-enddate",
                end.trim(),
            ])
            .args(["-cert", "../ca.crt", "-keyfile", "../ca.key"])
            .run()?;
        Ok(certificate + &read(&scratch.join("key"))?)
    }
}

fn openssl(directory: &Path) -> Command {
    let mut command = tool("openssl");
    command.current_dir(directory);
    command
}
