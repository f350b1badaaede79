//! Ed25519 signatures. A signature is a custom section at the end of the component, so a signed
//! plugin is still one valid file. Its digest is that of the unsigned file.

use std::path::Path;

use eclusa_core::secret::{read_or_generate, read_private};
use eclusa_core::{Problem, Result, problem};
use ed25519_dalek::{Signature, Signer, VerifyingKey};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

/// A custom section of 81 bytes, and its name. The signature follows.
const SECTION: &[u8] = b"\x00\x51\x10eclusa-signature";

/// A private key for signing plugins, kept in an owner-only file.
#[derive(Debug)]
pub struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    /// Reads the key at `path`, first making one if there is no such file. Fails like
    /// [`open`](Self::open), or with `io_failed` if the file cannot be created.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&read_or_generate(path.as_ref())?)
    }

    /// Reads the key at `path`. Fails with `io_failed` if the file cannot be read, `secret_exposed`
    /// if other users can access it, or `config_invalid` if it does not hold a key.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(
            &read_private(path)?
                .ok_or_else(|| Problem::io(path, &std::io::ErrorKind::NotFound.into()))?,
        )
    }

    fn parse(text: &SecretString) -> Result<Self> {
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text.expose_secret(), &mut *bytes)
            .map_err(|_| problem!("config_invalid-signing_key"))?;
        Ok(Self(ed25519_dalek::SigningKey::from_bytes(&bytes)))
    }

    /// The public key in hexadecimal, which a host can be told to trust.
    pub fn public(&self) -> String {
        hex::encode(self.0.verifying_key())
    }

    /// Returns the component with this key's signature, which replaces any earlier signature. Fails
    /// with `plugin_invalid` if the bytes do not start like a WebAssembly component.
    pub fn sign(&self, component: &[u8]) -> Result<Vec<u8>> {
        super::compile::expect_component(component)?;
        let (unsigned, _) = split_signature(component);
        Ok([unsigned, SECTION, &self.0.sign(&statement(&super::digest(unsigned))).to_bytes()]
            .concat())
    }
}

/// A component without its signature, and the signature in hexadecimal.
pub fn split_signature(file: &[u8]) -> (&[u8], Option<String>) {
    let split = || {
        let (rest, signature) = file.split_last_chunk::<{ Signature::BYTE_SIZE }>()?;
        Some((rest.strip_suffix(SECTION)?, Some(hex::encode(signature))))
    };
    split().unwrap_or((file, None))
}

/// Accepts any plugin if no key is trusted.
pub fn check_signature(digest: &str, signature: Option<&str>, trusted: &[String]) -> Result<()> {
    if trusted.is_empty() {
        return Ok(());
    }
    let signature = signature.and_then(|text| Signature::from_slice(&hex::decode(text).ok()?).ok());
    let signature = signature.ok_or_else(|| problem!("plugin_denied-unsigned"))?;
    let mut keys = trusted.iter().flat_map(|key| parse_public_key(key));
    let is_trusted = keys.any(|key| key.verify_strict(&statement(digest), &signature).is_ok());
    if is_trusted { Ok(()) } else { Err(problem!("plugin_denied-untrusted")) }
}

pub fn parse_public_key(text: &str) -> Result<VerifyingKey> {
    let key =
        hex::decode(text.trim()).ok().and_then(|bytes| VerifyingKey::try_from(&bytes[..]).ok());
    key.ok_or_else(|| problem!("config_invalid-signing_key"))
}

fn statement(digest: &str) -> Vec<u8> {
    format!("eclusa plugin sha256:{digest}").into_bytes()
}

/// Panics unless a file is refused unsigned, accepted once signed, and refused after a change.
#[cfg(feature = "fuzzing")]
pub fn fuzz(input: &[u8]) {
    let key = SigningKey(ed25519_dalek::SigningKey::from_bytes(&[7; 32]));
    let passes = |file: &[u8]| {
        let (unsigned, signature) = split_signature(file);
        check_signature(&super::digest(unsigned), signature.as_deref(), &[key.public()]).is_ok()
    };
    // Half of the files end in a section that the fuzzer has filled.
    let (body, tail) = input.split_at(input.len().saturating_sub(Signature::BYTE_SIZE));
    let section = if input.len().is_multiple_of(2) { SECTION } else { &[] };
    let file = [b"\0asm\x0d\0\x01\0", body, section, tail].concat();
    let mut signed = key.sign(&file).unwrap();
    assert!(!passes(&file) && passes(&signed));
    assert_eq!(split_signature(&signed).0, split_signature(&file).0);
    let at = input.iter().fold(0_usize, |sum, byte| sum.wrapping_mul(31) ^ usize::from(*byte));
    let length = signed.len();
    signed[at % length] ^= 1;
    assert!(!passes(&signed));
}
