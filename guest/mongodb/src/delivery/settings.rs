//! A delivery's settings. The comments on fields and variants are the words that the console shows.

use serde::{Deserialize, Serialize};

use crate::settings::Json;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub(crate) struct Settings {
    /// # Mode
    pub(super) mode: WriteMode,
    /// # Keys
    /// The fields that identify the document, with commas between them. For the modes that match a
    /// stored document.
    #[cfg_attr(test, schemars(extend("type" = ["string", "array"], "default" = null)))]
    pub(super) keys: Vec<String>,
    /// # Merge
    /// A deep one keeps the other fields of an embedded document too.
    pub(super) merge: Merge,
    /// # Newer field
    /// A message is skipped if the stored document has a greater value here.
    pub(super) newer_field: Option<String>,
    /// # If nothing matches
    /// For the modes that only update or delete.
    pub(super) on_no_match: NoMatch,
    /// # Coalesce
    /// Messages of a batch that share a key become one write. Readers no longer see each state.
    pub(super) coalesce: bool,
    /// # Origin
    /// For a mirror that shares its collection with others. Each _id becomes {origin, id}.
    pub(super) origin: Option<String>,
    /// # Timestamp field
    /// Where the time of writing goes, as a date.
    pub(super) timestamp_field: Option<String>,
    /// # Template
    /// Builds the document from the payload. Left blank, the whole payload is written.
    pub(super) template: Option<Json>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(super) enum WriteMode {
    /// Insert one document
    #[default]
    Insert,
    /// Insert a batch
    InsertMany,
    /// Update or create (upsert)
    Upsert,
    /// Only update
    Update,
    /// Replace
    Replace,
    /// Delete
    Delete,
    /// Mirror
    Mirror,
}

#[derive(Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
#[serde(rename_all = "kebab-case")]
pub(super) enum Merge {
    /// Shallow
    #[default]
    Shallow,
    /// Deep
    Deep,
}

#[derive(Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
#[serde(rename_all = "kebab-case")]
pub(super) enum NoMatch {
    /// The message is delivered
    #[default]
    Ignore,
    /// The message is dead
    Fail,
}
