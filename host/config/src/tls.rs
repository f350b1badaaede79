//! The TLS settings of a connection or a webhook, and their PEM text.

use eclusa_core::server::Service;
use eclusa_core::{Problem, Result, problem};
use rustls::crypto::aws_lc_rs;
use rustls::sign::CertifiedKey;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::uri::Uri;

const END: &str = "-----END CERTIFICATE-----";

#[derive(Clone, Debug)]
pub struct Tls {
    pub verify: bool,
    /// PEM text. It replaces the public roots.
    pub ca: Option<String>,
    /// The client's certificate, followed by its issuers, as PEM text.
    pub certificate: Option<String>,
}

/// The TLS keys as they are written in a definition.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct TlsKeys<'a> {
    #[serde(skip)]
    pub(crate) is_on: Option<bool>,
    #[serde(rename = "verify_certificate")]
    pub(crate) verify: Option<bool>,
    #[serde(rename = "ca_certificate")]
    pub(crate) ca: Option<&'a str>,
    #[serde(rename = "client_certificate")]
    pub(crate) certificate: Option<&'a str>,
}

impl<'a> TlsKeys<'a> {
    pub(crate) fn resolve(
        self,
        service: Service,
        uri: &Uri,
        warnings: &mut Vec<Problem>,
    ) -> Result<Option<Tls>> {
        let Self { is_on, verify, ca, certificate } = self;
        let is_implied = service.is_managed() || uri.is_srv || ca.or(certificate).is_some();
        let is_on = is_on.unwrap_or(is_implied || uri.tls == Some(true));
        if service.is_managed() && !is_on {
            let problem = problem!("config_invalid-tls_required", service = service.name());
            return Err(problem.under("tls"));
        }
        if certificate.is_some() && !is_on {
            return Err(problem!("config_invalid-tls_off").under("tls"));
        }
        if uri.tls.is_some_and(|in_uri| in_uri != is_on) {
            let problem = problem!("config_invalid-uri_instead", name = "tls", key = "tls");
            return Err(problem.under("uri"));
        }
        if service.needs_ca() && ca.is_none() {
            return Err(problem!("config_invalid-ca_required").under("ca_certificate"));
        }
        let tls = self.check()?;
        if !is_on && ca.is_some() {
            warnings.push(problem!("setting_ignored-ca").under("ca_certificate"));
        }
        if is_on && verify == Some(false) {
            warnings.push(problem!("certificate_unverified").under("verify_certificate"));
        }
        Ok(is_on.then_some(tls))
    }

    /// Validates the keys, and returns the settings to use if TLS is on.
    pub(crate) fn check(self) -> Result<Tls> {
        let Self { verify, ca, certificate, .. } = self;
        if ca.is_some_and(|ca| ca.contains("PRIVATE KEY")) {
            return Err(problem!("config_invalid-ca_private").under("ca_certificate"));
        }
        let read = |pasted: Option<&str>, entry, key| {
            let read = |pasted| certificates(pasted).ok_or_else(|| problem!(entry).under(key));
            pasted.map(read).transpose()
        };
        let ca = read(ca, "config_invalid-ca", "ca_certificate")?;
        let certificate = read(certificate, "config_invalid-certificate", "client_certificate")?;
        Ok(Tls { verify: verify.unwrap_or(true), ca, certificate })
    }
}

/// Checks that the key matches the certificate. The driver would only notice when it connects.
pub(crate) fn check_key(key: &SecretString, certificate: &str) -> Result<()> {
    let pem = key.expose_secret();
    if pem.contains("BEGIN ENCRYPTED") || pem.contains("4,ENCRYPTED") {
        return Err(problem!("config_invalid-client_key_encrypted"));
    }
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes());
    let key = key.map_err(|_| problem!("config_invalid-client_key"))?;
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).flatten().collect();
    match CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()) {
        Ok(_) => Ok(()),
        Err(rustls::Error::InconsistentKeys(_)) => Err(problem!("config_invalid-client_key_other")),
        Err(error) => Err(problem!("config_invalid-client_pair", cause = error)),
    }
}

/// Removes indentation from pasted PEM text, and starts a new line after each certificate.
pub(crate) fn normalize_pem(pasted: &str) -> String {
    let lines = pasted.lines().flat_map(|line| line.trim().split_inclusive(END));
    lines.flat_map(|line| [line.trim(), "\n"]).collect()
}

/// `None` if there is no certificate, or a broken one, which the driver would silently skip.
fn certificates(pasted: &str) -> Option<String> {
    let pem = normalize_pem(pasted);
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
    let is_certificate = |der: &CertificateDer| webpki::anchor_from_trusted_cert(der).is_ok();
    (!found.is_empty() && found.iter().all(is_certificate)).then_some(pem)
}

/// Splits combined PEM text, as MongoDB's tools accept it, into certificates and the remainder.
/// Only a complete, valid certificate counts as public, so a damaged key stays secret.
pub(crate) fn split_pem(pasted: &str) -> (String, String) {
    let mut public = String::new();
    let mut block = String::new();
    let mut others = String::new();
    for line in normalize_pem(pasted).split_inclusive('\n') {
        if line.contains("-----") && !line.starts_with(END) {
            others.push_str(&std::mem::take(&mut block));
        }
        block.push_str(line);
        if line.starts_with(END) && certificates(&block).is_some() {
            public.push_str(&std::mem::take(&mut block));
        }
    }
    (public, others + &block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_on_the_last_line_of_a_certificate_gets_a_line_of_its_own() {
        let key = "-----BEGIN PRIVATE KEY----- MIIE -----END PRIVATE KEY-----";
        assert_eq!(normalize_pem(&format!("AA==\n{END} {key}")), format!("AA==\n{END}\n{key}\n"));
    }
}
