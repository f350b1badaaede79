//! A job's `host` table. Newer host keys go there, so they cannot collide with a plugin's keys.

use std::time::Duration;

use eclusa_core::{JobName, Result, problem};
use serde::Deserialize;

use crate::expectation::Expectation;
use crate::{Section, Table, form};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HostKeys {
    /// The paths of the collection's shard key, for a server that does not report them.
    #[serde(deserialize_with = "form::names")]
    pub shard_key: Vec<String>,
    /// A document is marked only if the value at this path has not changed since it was read.
    pub version_field: Option<String>,
    pub mark: Mark,
    pub read_concern: ReadConcern,
    #[serde(deserialize_with = "form::duration")]
    pub verify_every: Option<Duration>,
    /// Only for deliveries.
    pub allow_delete: bool,
    /// The collections that the transformers of a job, and the plugin of a delivery, may look documents up in.
    #[serde(deserialize_with = "form::names")]
    pub lookup: Vec<String>,
    /// The deliveries and webhooks that also get each message that this one accepts.
    #[serde(skip)]
    pub copy_to: Vec<JobName>,
    #[serde(skip)]
    pub expectation: Option<Expectation>,
}

/// When a post-collect update becomes owed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    /// Once the document's messages are in the outbox.
    #[default]
    Collected,
    /// Once all the document's messages are delivered or acknowledged.
    Delivered,
}

/// Which writes a collector with state sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadConcern {
    /// Only writes that no election can roll back.
    #[default]
    Majority,
    /// All writes that the primary has.
    Local,
}

impl HostKeys {
    pub(crate) fn read(
        mut table: Table,
        section: Section,
        application: &str,
        time_zone: Option<&str>,
    ) -> Result<Self> {
        let has_transformer =
            table.known().contains(&"transformer") && table.get("transformer").is_some();
        let mut keys: Self = table.parse_only(|key| match key {
            "allow_delete" => section == Section::Deliveries,
            "lookup" => section != Section::Collectors || has_transformer,
            _ => section == Section::Collectors,
        })?;
        if section != Section::Collectors {
            keys.copy_to = table.job_names("copy_to", application)?;
        }
        keys.expectation = Expectation::read(&mut table, time_zone)?;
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
