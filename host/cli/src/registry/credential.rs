//! Finds the credential that `docker login` or `podman login` has stored for a repository.

use std::path::{Path, PathBuf};
use std::{env, fs};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use eclusa::Result;
use eclusa_core::problem;
use oci_client::Reference;
use serde_json::{Value, json};

/// Docker, and so its credential helpers, know Docker Hub by the first name. Podman uses the second.
const DOCKER_HUB: [&str; 3] = ["https://index.docker.io/v1/", "docker.io", "index.docker.io"];

/// The user whose password is a refresh token.
const TOKEN_USER: &str = "<token>";

/// Docker's first file, which has its entries at the top and not under `auths`.
const LEGACY_FILE: &str = ".dockercfg";

pub(super) fn find(reference: &Reference) -> Result<Option<DockerCredential>> {
    files().iter().find_map(|file| find_in(file, reference).transpose()).transpose()
}

/// The file that the user names for Podman, then Docker's, then those of `containers-auth.json(5)`.
fn files() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |path| Some(variable("HOME")?.join(path));
    let of_podman = |folder: PathBuf| folder.join("containers/auth.json");
    let without_session = || {
        PathBuf::from(format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()))
    };
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        variable("DOCKER_CONFIG").or(in_home(".docker")).map(|folder| folder.join("config.json")),
        Some(variable("XDG_RUNTIME_DIR").map_or_else(without_session, of_podman)),
        variable("XDG_CONFIG_HOME").or(in_home(".config")).map(of_podman),
        in_home(LEGACY_FILE),
    ];
    files.into_iter().flatten().collect()
}

fn find_in(file: &Path, reference: &Reference) -> Result<Option<DockerCredential>> {
    use CredentialRetrievalError::{HelperFailure, NoCredentialConfigured};

    let text = fs::read(file).unwrap_or_default();
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    let failed =
        |cause: String| problem!("registry_failed-login", path = file.display(), cause = cause);
    let mut config: Value =
        serde_json::from_slice(&text).map_err(|error| failed(error.to_string()))?;
    if file.ends_with(LEGACY_FILE) {
        config = json!({ "auths": config });
    }
    let key = key(&config, reference);
    match docker_credential::get_credential_from_reader(config.to_string().as_bytes(), &key) {
        Ok(DockerCredential::UsernamePassword(user, token)) if user == TOKEN_USER => {
            Ok(Some(DockerCredential::IdentityToken(token)))
        }
        Ok(credential) => Ok(Some(credential)),
        Err(NoCredentialConfigured) => Ok(None),
        Err(HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => Ok(None),
        // A credential helper's output may contain the secret, so it is not shown.
        Err(HelperFailure { helper, .. }) => Err(failed(helper)),
        Err(error) => Err(failed(error.to_string())),
    }
}

/// The name to look up in a file. A helper for the registry comes first, then the entry of the
/// longest namespace, and then that of the registry.
fn key(config: &Value, reference: &Reference) -> String {
    let registry = [reference.registry()];
    let names: &[&str] = if DOCKER_HUB.contains(&registry[0]) { &DOCKER_HUB } else { &registry };
    let repository = reference.repository();
    let ends = repository.rmatch_indices('/').map(|(end, _)| end);
    let namespaces = [repository.len()].into_iter().chain(ends);
    let namespaces = namespaces.map(|end| format!("{}/{}", registry[0], &repository[..end]));
    let owned = || names.iter().map(|name| (*name).to_owned());
    (owned().find(|name| config["credHelpers"].get(name).is_some()))
        .or_else(|| namespaces.chain(owned()).find(|name| config["auths"].get(name).is_some()))
        .unwrap_or_else(|| names[0].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_hub_is_looked_up_by_the_name_that_each_tool_gives_it() {
        let cases = [
            (json!({ "credsStore": "desktop" }), DOCKER_HUB[0]),
            (json!({ "credHelpers": { DOCKER_HUB[0]: "pass" } }), DOCKER_HUB[0]),
            (json!({ "credHelpers": { "docker.io": "pass" } }), "docker.io"),
            (json!({ "auths": { "docker.io": {} } }), "docker.io"),
            (json!({ "auths": { "docker.io": {}, "docker.io/acme": {} } }), "docker.io/acme"),
        ];
        for (config, expected) in cases {
            assert_eq!(key(&config, &"acme/units:1".parse().unwrap()), expected, "{config}");
        }
    }
}
