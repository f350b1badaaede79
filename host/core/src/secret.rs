//! Passwords and client keys at rest: XChaCha20-Poly1305, under a key that is kept outside the store.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use crate::{Problem, Result, problem};

const NONCE: usize = 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    /// Distinguishes a wrong key from a damaged secret.
    pub key_id: String,
    /// The nonce, then the ciphertext.
    pub bytes: Vec<u8>,
}

/// Where the key is. It is read each time, so a restored key file needs no restart.
#[derive(Clone, Debug)]
pub enum KeySource {
    Given(SecretString),
    File(PathBuf),
}

pub struct Key {
    cipher: XChaCha20Poly1305,
    pub id: String,
}

impl KeySource {
    pub fn load(&self) -> Result<Key> {
        match self {
            Self::Given(text) => Key::parse(text.expose_secret()),
            Self::File(path) => match read_private(path)? {
                Some(text) => Key::parse(text.expose_secret()),
                None => Err(problem!("secret_key_missing", path = path.display())),
            },
        }
    }

    pub fn load_or_create(&self) -> Result<Key> {
        match self {
            Self::Given(_) => self.load(),
            Self::File(path) => Key::parse(read_or_generate(path)?.expose_secret()),
        }
    }
}

impl Key {
    fn parse(text: &str) -> Result<Self> {
        let mut key = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text.trim(), &mut *key)
            .map_err(|_| problem!("secret_key_wrong-form"))?;
        let digest = Sha256::new().chain_update("eclusa key id").chain_update(*key).finalize();
        Ok(Self { cipher: XChaCha20Poly1305::new(&(*key).into()), id: hex::encode(&digest[..6]) })
    }

    /// Encrypts for `account` only, so the secret cannot be moved to another server's record.
    pub fn seal(&self, password: &SecretString, account: &str) -> Result<Sealed> {
        let nonce: [u8; NONCE] = random()?;
        let payload = Payload { msg: password.expose_secret().as_bytes(), aad: account.as_bytes() };
        let ciphertext = self.cipher.encrypt(&nonce.into(), payload);
        let ciphertext = ciphertext.map_err(|_| problem!("secret_key_wrong-damaged"))?;
        Ok(Sealed { key_id: self.id.clone(), bytes: [&nonce[..], &ciphertext].concat() })
    }

    pub fn open(&self, sealed: &Sealed, account: &str) -> Result<SecretString> {
        if sealed.key_id != self.id {
            let (expected, found) = (&sealed.key_id, &self.id);
            return Err(problem!("secret_key_wrong-other", expected = expected, found = found));
        }
        let open = || {
            let (nonce, msg) = sealed.bytes.split_first_chunk::<NONCE>()?;
            let plain =
                self.cipher.decrypt(&(*nonce).into(), Payload { msg, aad: account.as_bytes() });
            String::from_utf8(plain.ok()?).ok()
        };
        open().map(Into::into).ok_or_else(|| problem!("secret_key_wrong-damaged"))
    }
}

/// Reads an owner-only file, first filling it with 32 random bytes in hexadecimal if it is absent.
pub fn read_or_generate(path: &Path) -> Result<SecretString> {
    if let Some(text) = read_private(path)? {
        return Ok(text);
    }
    let text = Zeroizing::new(hex::encode(random::<32>()?));
    let create = || {
        let folder =
            path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
        // A temporary file is owner-only, and appears whole or not at all.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", *text)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    match create() {
        Ok(()) => Ok(text.as_str().into()),
        Err(error) => read_private(path)?.ok_or_else(|| Problem::io(path, &error)),
    }
}

pub fn read_private(path: &Path) -> Result<Option<SecretString>> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) => Zeroizing::new(text),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Problem::io(path, &error)),
    };
    #[cfg(unix)]
    expect_private(path)?;
    Ok(Some(text.trim().into()))
}

/// Kubernetes gives a pod's group access to each file that it mounts with `fsGroup`. That access is taken
/// away, unless the file is root's and the group only reads it, as with a mounted secret.
#[cfg(unix)]
fn expect_private(path: &Path) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let file = std::fs::metadata(path).map_err(|error| Problem::io(path, &error))?;
    let is_private = match (file.mode() & 0o077, file.uid()) {
        (0, _) | (0o040, 0) => true,
        (access, _) if access & 0o007 != 0 => false,
        _ => std::fs::set_permissions(path, PermissionsExt::from_mode(file.mode() & 0o700)).is_ok(),
    };
    if is_private { Ok(()) } else { Err(problem!("secret_exposed", path = path.display())) }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| problem!("internal", cause = error))?;
    Ok(bytes)
}
