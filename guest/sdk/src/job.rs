use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Problem, Settings, problem};

/// A collector or a delivery, as it was configured.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    /// `application/job`.
    pub name: String,
    /// The collection that the job reads or writes.
    pub collection: String,
    /// The job's settings that belong to the plugin.
    pub settings: Settings,
    /// The application's variables.
    pub variables: Map<String, Value>,
    /// The names of a collector's declared parameters.
    pub parameters: Vec<String>,
    /// A collector's post-collect update, as JSON text.
    pub post_collect: Option<String>,
    /// The collections that a collector may read; `None` for all.
    pub read: Option<Vec<String>>,
    /// The name of a collector's time zone.
    pub time_zone: String,
    /// Set if a delivery's messages are late, which means that a newer document may have been
    /// written before them.
    pub late: Option<Order>,
    /// The collections that the job may [look documents up](crate::look_up) in.
    pub lookup: Vec<String>,
    /// Set in a job of a database mirror, whose `collection` is empty unless one is being verified.
    pub mirror: Option<Mirror>,
    limits: Limits,
}

/// The collections of a database mirror, as names in which `*` stands for any text.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Mirror {
    /// Those that it copies.
    pub collections: Vec<String>,
    /// Those among them that it leaves out.
    pub exclude: Vec<String>,
}

/// The fields by which a delivery can compare a collector's late messages.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Order {
    /// The path of the watermark's value.
    pub field: String,
    /// Whether a payload holds the watermark's value at `field`.
    pub kept: bool,
    /// Whether a payload's `_id` is that of the stored document.
    pub id: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Limits {
    message: Option<u64>,
    memory: Option<u64>,
}

impl Job {
    /// Reads the JSON object that the host passes; in a unit test, any key may be left out.
    ///
    /// # Errors
    ///
    /// `plugin_incompatible` if the text is not JSON, or a key has the wrong type.
    pub fn parse(job: &str) -> Result<Self, Problem> {
        serde_json::from_str(job)
            .map_err(|error| problem!("plugin_incompatible-job", cause = error.to_string()))
    }

    /// The most bytes that one payload may have.
    pub fn message_limit(&self) -> usize {
        bytes(self.limits.message)
    }

    /// The most bytes of memory that a call may use.
    pub fn memory_limit(&self) -> usize {
        bytes(self.limits.memory)
    }
}

fn bytes(limit: Option<u64>) -> usize {
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
