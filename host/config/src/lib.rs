//! Configuration, from text to types that cannot be wrong.

#![allow(
    missing_docs,
    reason = "the crate is private to the host, and documents what is not plain"
)]

mod application;
pub mod calendar;
mod connection;
mod dotted;
mod export;
pub mod hidden;
mod host;
mod job;
mod limits;
mod merge;

mod schedule;
mod secrets;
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
pub use job::{BUILT_IN, Job, Section, Step};
pub use limits::Limits;
pub use schedule::Schedule;
pub use secrets::{take_secrets, take_webhook_secrets};
use serde_json::{Map, Value};
pub use table::Table;
pub use text::parse_object;
pub use webhook::{Webhook, WebhookSecret, signing_key};

/// A file larger than this is not a configuration; ten thousand jobs take less.
const FILE_LIMIT: u64 = 16 << 20;

/// Connections and applications, parsed but not yet checked.
#[derive(Clone, Default)]
pub struct Configuration {
    #[doc(hidden)]
    pub root: Map<String, Value>,
    #[doc(hidden)]
    pub origin: Origin,
}

/// Where a configuration came from, which decides what it may reach.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// A file in this folder, which may name other files and environment variables.
    File(PathBuf),
    /// A caller, perhaps a remote one, who may not.
    #[default]
    Caller,
}

impl Configuration {
    /// Parses TOML or JSON. The keys that name a variable or a file of this machine are refused.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { root: text::parse(text)?, origin: Origin::Caller })
    }

    /// Reads a TOML or JSON file, in UTF-8 or, with a byte-order mark, UTF-16.
    /// The variables and files that it names are read when it is applied.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let root = text::parse(&text::read(path, FILE_LIMIT)?)?;
        Ok(Self { root, origin: Origin::File(path.parent().unwrap_or(path).to_owned()) })
    }

    /// Lays another over this one. Connections, applications, jobs and the host's tables within
    /// them are merged by key; any other value is replaced whole. The result may name variables and
    /// files only if both were [`read`](Self::read).
    #[must_use]
    pub fn merge(mut self, mut over: Self) -> Self {
        for Self { root, origin } in [&mut self, &mut over] {
            if let Origin::File(folder) = origin {
                merge::anchor(root, folder);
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
