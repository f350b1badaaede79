//! The keys that encrypt secrets. One encrypts, and the others open what an earlier key encrypted.

use std::path::PathBuf;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::private::{generate, read_or_generate, read_private, replace};
use super::{Sealed, Secret, random};
use crate::{Result, problem};

const NONCE: usize = 24;

/// Where the keys are, the newest first. They are read each time, so a change needs no restart.
#[derive(Clone, Debug)]
pub enum KeySource {
    Given(SecretString),
    File(PathBuf),
}

/// At least one key. The first encrypts.
pub struct Keys(Vec<Key>);

struct Key {
    cipher: XChaCha20Poly1305,
    id: String,
}

impl KeySource {
    pub fn load(&self) -> Result<Keys> {
        Keys::parse(&self.text()?)
    }

    pub fn load_or_create(&self) -> Result<Keys> {
        match self {
            Self::Given(_) => self.load(),
            Self::File(path) => Keys::parse(&read_or_generate(path)?),
        }
    }

    /// Writes a new key before the others, and returns them all.
    pub fn add_key(&self) -> Result<Keys> {
        let Self::File(path) = self else { return Err(problem!("secret_key_read_only-given")) };
        let text = [generate()?.expose_secret(), self.text()?.expose_secret()].join("\n").into();
        replace(path, &text).map_err(|cause| {
            problem!("secret_key_read_only-file", path = path.display(), cause = cause)
        })?;
        Keys::parse(&text)
    }

    fn text(&self) -> Result<SecretString> {
        match self {
            Self::Given(text) => Ok(text.clone()),
            Self::File(path) => read_private(path)?
                .ok_or_else(|| problem!("secret_key_missing", path = path.display())),
        }
    }
}

impl Keys {
    fn parse(text: &SecretString) -> Result<Self> {
        let words = text.expose_secret().split(|c: char| c == ',' || c.is_whitespace());
        let keys: Option<Vec<_>> = words.filter(|word| !word.is_empty()).map(Key::parse).collect();
        let keys = keys.filter(|keys| !keys.is_empty());
        keys.map(Self).ok_or_else(|| problem!("secret_key_wrong-form"))
    }

    /// The id of the key that encrypts.
    pub fn id(&self) -> &str {
        &self.0[0].id
    }

    /// Fails unless one of the keys is the one that encrypted `sealed`.
    pub fn expect_key_of(&self, sealed: &Sealed) -> Result<()> {
        self.key_of(sealed).map(drop)
    }

    /// Encrypts from now on with the key of these stored secrets. A newer key may not have reached
    /// every host yet, so only a rotation starts to use it.
    pub fn continuing<'a>(mut self, stored: impl IntoIterator<Item = &'a Sealed>) -> Self {
        let position = |sealed: &Sealed| self.0.iter().position(|key| key.id == sealed.key_id);
        let in_use = stored.into_iter().find_map(position);
        self.0.swap(0, in_use.unwrap_or(0));
        self
    }

    /// Encrypts for `account` only, so the secret cannot be moved to another server's record.
    pub fn seal(&self, secret: &Secret, account: &str) -> Result<Sealed> {
        let (msg, is_file) = match secret {
            Secret::Text(text) => (text.expose_secret().as_bytes(), false),
            Secret::File(path) => (path.as_os_str().as_encoded_bytes(), true),
        };
        let nonce: [u8; NONCE] = random()?;
        let payload = Payload { msg, aad: &associated_data(account, is_file) };
        let ciphertext = self.0[0].cipher.encrypt(&nonce.into(), payload);
        let ciphertext = ciphertext.map_err(|_| problem!("secret_key_wrong-damaged"))?;
        Ok(Sealed { key_id: self.id().into(), bytes: [&nonce[..], &ciphertext].concat(), is_file })
    }

    pub fn open(&self, sealed: &Sealed, account: &str) -> Result<Secret> {
        let Key { cipher, .. } = self.key_of(sealed)?;
        let open = || {
            let (nonce, msg) = sealed.bytes.split_first_chunk::<NONCE>()?;
            let payload = Payload { msg, aad: &associated_data(account, sealed.is_file) };
            String::from_utf8(cipher.decrypt(&(*nonce).into(), payload).ok()?).ok()
        };
        let text = open().ok_or_else(|| problem!("secret_key_wrong-damaged"))?;
        Ok(if sealed.is_file { Secret::File(text.into()) } else { text.into() })
    }

    fn key_of(&self, sealed: &Sealed) -> Result<&Key> {
        self.0.iter().find(|key| key.id == sealed.key_id).ok_or_else(|| {
            problem!("secret_key_wrong-other", expected = sealed.key_id, found = self.id())
        })
    }
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let mut key = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text, &mut *key).ok()?;
        let digest = Sha256::new().chain_update("eclusa key id").chain_update(*key).finalize();
        Some(Self { cipher: XChaCha20Poly1305::new(&(*key).into()), id: hex::encode(&digest[..6]) })
    }
}

/// A path cannot pass for a secret, or a secret for a path: no text has the byte 0xFF.
fn associated_data(account: &str, is_file: bool) -> Vec<u8> {
    account.bytes().chain(is_file.then_some(0xFF)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(digits: &[&str]) -> Keys {
        let text = Vec::from_iter(digits.iter().map(|digit| digit.repeat(64))).join(",\r\n");
        KeySource::Given(text.into()).load().unwrap()
    }

    #[test]
    fn any_key_opens_and_a_newer_one_waits_for_a_rotation() {
        let secret = Secret::from("s3cret".to_owned());
        let stored = keys(&["a"]).seal(&secret, "ana").unwrap();
        assert_eq!(keys(&["b", "a"]).open(&stored, "ana").unwrap(), secret);
        assert_eq!(keys(&["b", "a"]).continuing([&stored]).id(), stored.key_id);
        assert_ne!(keys(&["b", "a"]).continuing([]).id(), stored.key_id);
        assert_eq!(keys(&["b"]).open(&stored, "ana").unwrap_err().code(), "secret_key_wrong");
    }

    #[test]
    fn a_stored_password_cannot_be_turned_into_a_path() {
        let stored = keys(&["a"]).seal(&"/etc/hostname".to_owned().into(), "ana").unwrap();
        assert!(keys(&["a"]).open(&Sealed { is_file: true, ..stored }, "ana").is_err());
    }
}
