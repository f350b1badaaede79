//! Removes secrets from a reply, since a receiver may echo any part of the request.

use eclusa_core::excerpt;
use secrecy::{ExposeSecret, SecretString};

/// A shorter value is not redacted: it is not a secret, and would match ordinary words.
const SHORTEST_SECRET: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Redaction {
    /// The values that are known to be secret.
    pub(crate) secrets: Vec<SecretString>,
    /// The parts of the URL and the values of ordinary headers, any of which may be a secret.
    pub(crate) possible: Vec<SecretString>,
}

impl Redaction {
    /// The start of a reply, for a problem's message.
    pub(crate) fn quote(&self, text: &str) -> String {
        excerpt(&redact(text.trim(), self.secrets.iter().chain(&self.possible)))
    }

    /// A reply that will be stored as data. An ordinary word of the URL, such as `orders`, must stay.
    pub(crate) fn data(&self, text: &str) -> String {
        redact(text, &self.secrets)
    }
}

/// The secret in a header's value, which may be echoed with or without a scheme such as `Bearer`.
pub(crate) fn credential(header: &str) -> SecretString {
    header.trim().split_once(' ').map_or(header, |(_, credential)| credential).into()
}

/// The longest goes first, since removing a part of it would leave the rest.
fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a SecretString>) -> String {
    let secrets =
        secrets.into_iter().map(|it| it.expose_secret().trim().trim_start_matches("whsec_"));
    let mut secrets = Vec::from_iter(secrets.filter(|secret| secret.len() >= SHORTEST_SECRET));
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.into_iter().fold(text.to_owned(), |text, secret| {
        text.replace(secret, if secret.starts_with('/') { "/***" } else { "***" })
    })
}
