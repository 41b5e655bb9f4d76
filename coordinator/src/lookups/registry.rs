//! Where a tag points. For a multi-arch image that is the index, and each host picks its own part.

use std::time::Duration;

use oci_client::Reference;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use rollout_api::Digest;
use rollout_api::settings::Image;
use tokio::time::timeout;

use super::{cause, explain, redact, secrets};

const DEADLINE: Duration = Duration::from_secs(20);

pub async fn resolve(cluster: &kube::Client, image: &Image, insecure: &[String]) -> Result<Digest, String> {
    let (credentials, authority) = match &image.secret {
        Some(name) => secrets::pull_secret(cluster, name).await.map_err(|error| error.to_string())?,
        None => (None, None),
    };
    let repository = &image.reference.repository;
    let login = credentials.as_ref().and_then(|credentials| credentials.login(repository));
    let auth =
        login.map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user.into(), password.into()));
    let reference: Reference = image.text.parse().map_err(|error| format!("{error}"))?;
    let config = ClientConfig {
        protocol: ClientProtocol::HttpsExcept(insecure.to_vec()),
        extra_root_certificates: Vec::from_iter(
            authority.map(|data| Certificate { encoding: CertificateEncoding::Pem, data }),
        ),
        ..ClientConfig::default()
    };
    let client =
        oci_client::Client::try_from(config).map_err(|error| format!("cannot set up TLS: {}", cause(error)))?;

    let refused = match (&image.secret, login) {
        (None, _) => "the registry wants credentials; set spec.pullSecretRef".into(),
        (Some(name), None) => {
            format!("the registry wants credentials, and the Secret {name} has none for {repository}")
        }
        (Some(name), Some(_)) => format!("the registry refused the credentials of the Secret {name}"),
    };
    // The library would hide a failure of the token server, and go on without credentials.
    let look_up = async {
        client.auth(&reference, &auth, oci_client::RegistryOperation::Pull).await?;
        client.fetch_manifest_digest(&reference, &auth).await
    };
    // The body of an answer to a request with credentials is never quoted whole.
    let error = match timeout(DEADLINE, look_up).await {
        Ok(Ok(digest)) => return digest.parse().map_err(|_| "the registry's digest is not a SHA-256".into()),
        Ok(Err(Error::AuthenticationFailure(_) | Error::UnauthorizedError { .. })) => refused,
        Ok(Err(Error::RegistryTokenDecodeError(_))) => "the registry's token is unreadable".into(),
        Ok(Err(Error::ServerError { code, .. })) => format!("the registry answered {code}"),
        Ok(Err(Error::RegistryError { envelope, .. })) => match envelope.errors.first().map(|error| &error.code) {
            Some(OciErrorCode::ManifestUnknown) => "the registry has no such tag".into(),
            Some(OciErrorCode::NameUnknown) => "the registry has no such repository".into(),
            Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => refused,
            Some(code) => format!("the registry answered {code:?}"),
            None => "the registry refused, and gave no reason".into(),
        },
        Ok(Err(error)) => explain(error, "spec.pullSecretRef"),
        Err(_) => "the registry did not answer in time".into(),
    };
    Err(redact(&error, &[login.map_or("", |(_, password)| password)]))
}
