//! A certificate and a kubeconfig for each node. The lab's own way takes four processes for each.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use lab::Lab;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};

/// The paths of the kubeconfigs, in the order of `nodes`.
pub fn kubeconfigs(lab: &Lab, nodes: &[String]) -> Result<Vec<PathBuf>> {
    let key = KeyPair::from_pem(&lab.authority_key()?)
        .context("reading the key of the lab's authority")?;
    let authority = Issuer::new(subject(&[(DnType::CommonName, Lab::AUTHORITY_NAME)]), key);
    let write = |node: &String| {
        let user = format!("system:node:{node}");
        let mut params = subject(&[
            (DnType::OrganizationName, "system:nodes"),
            (DnType::CommonName, &user),
        ]);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let pem = params.signed_by(&key, &authority)?.pem() + &key.serialize_pem();
        let path = lab.path(format!("pki/node.{node}.pem"));
        fs::write(&path, pem)?;
        anyhow::Ok(path)
    };
    let admin = fs::read_to_string(lab.admin_kubeconfig())?;
    let admin_certificate = lab.path("pki/admin.pem").display().to_string();
    anyhow::ensure!(
        admin.contains(&admin_certificate),
        "the administrator's kubeconfig names no {admin_certificate}"
    );
    let kubeconfig = |node: &String| {
        let path = lab.path(format!("kubeconfig/node.{node}"));
        fs::write(
            &path,
            admin.replace(&admin_certificate, &write(node)?.display().to_string()),
        )?;
        anyhow::Ok(path)
    };
    nodes
        .iter()
        .map(|node| kubeconfig(node).with_context(|| format!("making the identity of {node}")))
        .collect()
}

fn subject(parts: &[(DnType, &str)]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    for (kind, value) in parts {
        params.distinguished_name.push(kind.clone(), *value);
    }
    params
}
