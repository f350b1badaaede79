//! Secrets at rest: XChaCha20-Poly1305, under a key that is kept outside the store.
//!
//! A secret that a file gives is stored as that file's path, and is read when it is used. The path is
//! encrypted like a secret, so write access to the store does not let anybody make a host read a file.

mod file;
mod keys;
mod private;
mod reloading;

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

pub use self::file::read_file;
pub use self::keys::{KeySource, Keys};
pub use self::private::{read_or_generate, read_private};
pub use self::reloading::Reloading;
use crate::{Result, problem};

#[derive(Clone, Debug)]
pub enum Secret {
    Text(SecretString),
    /// The absolute path of the file that holds it.
    File(PathBuf),
}

/// An encrypted [`Secret`].
#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    /// Distinguishes a wrong key from a damaged secret.
    pub key_id: String,
    /// The nonce, then the ciphertext.
    pub bytes: Vec<u8>,
    pub is_file: bool,
}

impl Secret {
    /// The secret as it is now.
    pub fn read(&self) -> Result<SecretString> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => read_file(path).map_err(|cause| {
                cause.within("secret_file_unreadable", vec![("path", path.display().to_string())])
            }),
        }
    }

    pub fn into_path(self) -> Option<PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a.expose_secret() == b.expose_secret(),
            (Self::File(a), Self::File(b)) => a == b,
            _ => false,
        }
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| problem!("internal", cause = error))?;
    Ok(bytes)
}
