//! Pulls and pushes plugins in an OCI registry, in the standard layout for WebAssembly. Only
//! commands use a registry, so the service never downloads code.

mod credential;
mod token;

use std::error::Error;
use std::io::Cursor;
use std::net::IpAddr;
use std::time::Duration;

use docker_credential::DockerCredential;
use eclusa::{Problem, Result};
use eclusa_core::problem;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use oci_wasm::{WASM_LAYER_MEDIA_TYPE, WasmClient, WasmConfig};

pub(crate) const SCHEME: &str = "oci://";

/// The timeout for connecting to a registry, and for each read.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A repository, with a tag or a digest.
pub(crate) struct Artefact {
    reference: Reference,
    client: WasmClient,
    is_plain: bool,
}

impl Artefact {
    /// Uses plain HTTP for a registry on loopback, as other OCI clients do.
    pub(crate) fn new(reference: &str, plain_http: bool) -> Result<Self> {
        let reference = reference.trim();
        // The text is not shown, since a password may have been typed into it.
        let reference = reference.strip_prefix(SCHEME).unwrap_or(reference).parse::<Reference>();
        let reference =
            reference.map_err(|cause| problem!("usage_invalid-reference", cause = cause))?;
        let is_plain = plain_http || is_loopback(reference.registry());
        let client = Client::try_from(ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT),
            ..ClientConfig::default()
        });
        let client = client.map_err(|error| to_problem(&reference, &error))?.into();
        Ok(Self { reference, client, is_plain })
    }

    /// The stored credential, in the form that the registry takes for these `actions`.
    async fn authorize(&self, actions: &str) -> Result<RegistryAuth> {
        Ok(match credential::find(&self.reference)? {
            None => RegistryAuth::Anonymous,
            Some(DockerCredential::UsernamePassword(user, password)) => {
                RegistryAuth::Basic(user, password)
            }
            Some(DockerCredential::IdentityToken(refresh_token)) => {
                token::exchange(&self.reference, self.is_plain, &refresh_token, actions).await?
            }
        })
    }

    /// A file of over `limit` bytes is refused before any of it is fetched.
    pub(crate) async fn pull(&self, limit: u64) -> Result<Vec<u8>> {
        let Self { reference, client, .. } = self;
        let credential = &self.authorize("pull").await?;
        let failed = |error| to_problem(reference, &error);
        let (manifest, _) =
            client.pull_image_manifest(reference, credential).await.map_err(failed)?;
        let layer = match &manifest.layers[..] {
            [layer] if layer.media_type == WASM_LAYER_MEDIA_TYPE => layer,
            _ => return Err(problem!("plugin_invalid-artefact", reference = reference)),
        };
        if layer.size.unsigned_abs() > limit {
            return Err(problem!("limit_exceeded-plugin", bytes = limit));
        }
        // The buffer takes no more than was declared, and the client checks the digest.
        let mut file = vec![0; layer.size.unsigned_abs() as usize];
        let buffer = Cursor::new(&mut file[..]);
        client.pull_blob(reference, layer.digest.as_str(), buffer).await.map_err(failed)?;
        Ok(file)
    }

    /// Returns a reference to the pushed plugin by digest.
    pub(crate) async fn push(&self, file: Vec<u8>) -> Result<String> {
        let Self { reference, client, .. } = self;
        let (config, layer) = WasmConfig::from_raw_component(file, None)
            .map_err(|_| problem!("plugin_invalid-not_wasm"))?;
        let credential = &self.authorize("pull,push").await?;
        let pushed = client.push(reference, credential, layer, config, None).await;
        pushed.map_err(|error| to_problem(reference, error.as_ref()))?;
        let digest = client.fetch_manifest_digest(reference, credential).await;
        let digest = digest.map_err(|error| to_problem(reference, &error))?;
        Ok(format!("{}/{}@{digest}", reference.registry(), reference.repository()))
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn to_problem(reference: &Reference, error: &(dyn Error + 'static)) -> Problem {
    use OciDistributionError as Oci;
    use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, NotFound, Unauthorized};

    let code = match error.downcast_ref() {
        Some(Oci::RegistryError { envelope, .. }) => envelope.errors.first().map(|err| &err.code),
        Some(Oci::UnauthorizedError { .. } | Oci::AuthenticationFailure(_)) => Some(&Unauthorized),
        Some(Oci::ServerError { code: 401 | 403, .. }) => Some(&Unauthorized),
        Some(Oci::ImageManifestNotFoundError(_)) => Some(&NotFound),
        _ => None,
    };
    let registry = reference.registry();
    match code {
        Some(Unauthorized | Denied) => problem!("registry_failed-refused", registry = registry),
        Some(NotFound | ManifestUnknown | NameUnknown) => {
            problem!("not_found-artefact", reference = reference)
        }
        _ => {
            let cause = std::iter::successors(Some(error), |&error| error.source()).last();
            problem!("registry_failed-other", registry = registry, cause = cause.unwrap_or(error))
        }
    }
}
