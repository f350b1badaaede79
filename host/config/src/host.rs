//! A job's `host` table. Newer host keys go there, so they cannot collide with a plugin's keys.

use std::time::Duration;

use eclusa_core::{Result, problem};

use crate::{Section, Table};

#[derive(Clone, Debug, Default)]
pub struct HostKeys {
    /// The paths of the collection's shard key, for a server that does not report them.
    pub shard_key: Vec<String>,
    /// A document is marked only if the value at this path has not changed since it was read.
    pub version_field: Option<String>,
    pub mark: Mark,
    pub read_concern: ReadConcern,
    pub verify_every: Option<Duration>,
    /// Only for deliveries.
    pub allow_delete: bool,
    /// The collections that the plugins of a delivery or a webhook may look documents up in.
    pub lookup: Vec<String>,
}

/// When a post-collect update becomes owed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mark {
    /// Once the document's messages are in the outbox.
    #[default]
    Collected,
    /// Once all the document's messages are delivered or acknowledged.
    Delivered,
}

/// Which writes a collector with state sees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ReadConcern {
    /// Only writes that no election can roll back.
    #[default]
    Majority,
    /// All writes that the primary has.
    Local,
}

impl HostKeys {
    pub(crate) fn read(mut table: Table, section: Section) -> Result<Self> {
        if section != Section::Collectors {
            let allow_delete =
                section == Section::Deliveries && table.flag("allow_delete")?.unwrap_or(false);
            let lookup = table.names("lookup")?.unwrap_or_default();
            return table.finish().map(|()| Self { allow_delete, lookup, ..Self::default() });
        }
        let concerns = [("majority", ReadConcern::Majority), ("local", ReadConcern::Local)];
        let marks = [("collected", Mark::Collected), ("delivered", Mark::Delivered)];
        let keys = Self {
            shard_key: table.names("shard_key")?.unwrap_or_default(),
            version_field: table.text("version_field")?.map(Into::into),
            mark: table.choice("mark", &marks)?.unwrap_or_default(),
            read_concern: table.choice("read_concern", &concerns)?.unwrap_or_default(),
            verify_every: table.duration("verify_every")?,
            ..Self::default()
        };
        table.finish()?;
        keys.shard_key.iter().try_for_each(|path| check_path(path, "shard_key"))?;
        keys.version_field.iter().try_for_each(|path| check_path(path, "version_field"))?;
        Ok(keys)
    }
}

/// Braces and quotes are refused: they come from pasting a shard key as the server shows it.
fn check_path(path: &str, key: &str) -> Result<()> {
    if eclusa_bson::is_path(path) && !path.contains(['\0', '{', '}', '"']) {
        return Ok(());
    }
    Err(problem!("config_invalid-path", name = path).under(key))
}
