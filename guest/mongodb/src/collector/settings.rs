//! A collector's settings. The comments on fields and variants are the words that the console shows.

use eclusa_sdk::serde_json::Value;
use serde::Deserialize;

use crate::settings::{Count, Json};

pub(super) const DEFAULT_LIMIT: u64 = 1000;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub(crate) struct Settings {
    /// # Operation
    /// Left blank, aggregate if there is a pipeline.
    pub(super) operation: Option<Operation>,
    /// # Limit
    /// The most documents in a run.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_LIMIT)))]
    pub(super) limit: Option<Count<10_000_000>>,
    /// # Filter
    /// Which documents a find reads. {"$date": "{{last_run}}"} is where the last run stopped.
    pub(super) filter: Option<Json>,
    /// # Projection
    /// Which of their fields.
    pub(super) projection: Option<Json>,
    /// # Sort
    /// The order of a run's output.
    pub(super) sort: Option<Json>,
    /// # Pipeline
    /// The stages of an aggregate, or those for the events of a watch.
    #[cfg_attr(test, schemars(extend("type" = ["string", "array"])))]
    pub(super) pipeline: Option<Json>,
    /// # Copy existing documents
    /// A watch first hands over what the collection holds.
    pub(super) copy_existing: bool,
    /// # Give the former document
    /// A watch also hands over the document as it was before each change.
    pub(super) pre_images: bool,
    /// # Format
    /// EJSON keeps the exact type of each value. Automatic gives it to a delivery, and simple JSON
    /// to all others.
    pub(super) format: PayloadFormat,
    /// # Result
    /// A message for each document, or one for all.
    pub(super) result: ResultMode,
    /// # Look back
    /// How far behind the watermark a late document is still found: a time or, for plain numbers, a
    /// count of documents. 0s turns it off.
    #[cfg_attr(test, schemars(extend("type" = ["string", "number"], "default" = "7d")))]
    pub(super) look_back: Option<Value>,
    /// # Period
    /// Gives totals by period: a duration, or a cron expression for the start of each. {{period}} is
    /// that start.
    pub(super) period: Option<String>,
    /// # Give the running total
    /// Also gives the present period, whenever its results change.
    pub(super) open_period: bool,
    /// # Overlap
    /// How much before the watermark each run reads again, or how long a window waits: a time or,
    /// for a watermark on numbers, a number.
    #[cfg_attr(test, schemars(extend("type" = ["string", "number"], "default" = "0s")))]
    pub(super) overlap: Option<Value>,
    /// # Keys to remember
    /// The most keys that the checkpoint holds.
    pub(super) remember: Option<Count<1_000_000>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(super) enum Operation {
    /// find (a filter)
    Find,
    /// aggregate (a pipeline)
    Aggregate,
    /// watch (a change stream)
    Watch,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
#[serde(rename_all = "kebab-case")]
pub(super) enum PayloadFormat {
    /// Automatic
    #[default]
    Auto,
    /// Simple
    Simple,
    /// EJSON
    Ejson,
}

#[derive(Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, serde::Serialize))]
#[serde(rename_all = "kebab-case")]
pub(super) enum ResultMode {
    /// A message for each document
    #[default]
    PerDocument,
    /// All documents in one payload
    Single,
}
