//! Parses TOML or JSON configuration into checked types, and exports it again.
//!
//! Secrets are removed from a definition before it is stored, and no problem quotes them. Only a
//! configuration that was read from a file may refer to local files and environment variables.
//!
//! This layer is just above `core`. It may not use the network, the store or a plugin.

mod application;
pub mod calendar;
mod connection;
mod dotted;
mod expectation;
mod export;
mod form;
mod host;
mod job;
mod limits;
mod merge;
mod mirror;
pub mod placeholder;
mod schedule;
mod secrets;
mod step;
mod table;
mod text;
mod tls;
mod uri;
mod webhook;

use std::fmt;
use std::path::{Path, PathBuf};

pub use application::Application;
pub use connection::{Connection, SignIn};
use eclusa_core::Result;
pub(crate) use host::HostKeys;
pub use host::{Mark, ReadConcern};
pub use job::{BUILT_IN, Job, Section};
pub use limits::Limits;
pub use mirror::Mirror;
pub use schedule::Schedule;
pub use secrets::{take_secrets, take_webhook_secrets};
use serde_json::{Map, Value};
pub use step::Step;
pub use table::{Table, Under};
pub use text::parse_object;
pub use webhook::{
    Address, BatchFormat, OAuth2, Placeholders, Proxy, Webhook, WebhookSecret, header_value,
    hidden, is_loopback, signing_key,
};

/// A file larger than this is not a configuration; ten thousand jobs take less.
const FILE_LIMIT: u64 = 16 << 20;

/// Connections, applications and mirrors, parsed but not yet checked.
#[derive(Clone, Default)]
pub struct Configuration {
    #[doc(hidden)]
    pub root: Map<String, Value>,
    #[doc(hidden)]
    pub origin: Origin,
}

/// Where a configuration came from, which decides whether it may read local data.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// A file in this folder, which may name other files and environment variables.
    File(PathBuf),
    /// A caller, perhaps a remote one, who may not name files or environment variables.
    #[default]
    Caller,
}

impl Configuration {
    /// Parses TOML or JSON. Keys that name a local file or environment variable are refused when
    /// the result is applied. Fails with `config_invalid` if the text is malformed, or with
    /// `limit_exceeded` if JSON is nested too deeply.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { root: text::parse(text)?, origin: Origin::Caller })
    }

    /// Reads a TOML or JSON file, in UTF-8 or, with a byte-order mark, UTF-16. The variables and
    /// files that it names are read when it is applied. Fails with `config_invalid` if the file is
    /// unreadable or malformed, or with `limit_exceeded` if it is over 16 MiB or nested too deeply.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let root = text::parse(&text::read(path, FILE_LIMIT)?)?;
        Ok(Self { root, origin: Origin::File(path.parent().unwrap_or(path).to_owned()) })
    }

    /// Merges `over` into this configuration. Connections, applications, jobs and the host's tables
    /// in them are merged by key; any other value is replaced whole. The result may name variables
    /// and files only if both configurations came from [`read`](Self::read).
    #[must_use]
    pub fn merge(mut self, mut over: Self) -> Self {
        for Self { root, origin } in [&mut self, &mut over] {
            if let Origin::File(folder) = origin {
                merge::resolve_paths(root, folder);
            }
        }
        merge::merge(&mut self.root, over.root, &[]);
        let origin = if matches!(over.origin, Origin::Caller) { over.origin } else { self.origin };
        Self { root: self.root, origin }
    }

    /// As TOML.
    pub fn to_toml(&self) -> String {
        export::toml(&self.root)
    }

    /// As JSON.
    pub fn to_json(&self) -> Value {
        self.root.clone().into()
    }
}

/// Shows nothing of the content, which may hold passwords.
impl fmt::Debug for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Configuration").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
