//! The identity of the data that a checkpoint was committed for.

use serde::{Deserialize, Serialize};

/// What tells the data behind a checkpoint from other data under the same name. A part that the
/// server does not tell is absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// The collection's UUID.
    pub collection: Option<String>,
    /// The replica set's primary. It changes with each election and each restart.
    pub primary: Option<String>,
    /// The second, since 1970, of a write that a majority had.
    pub written_at: Option<u32>,
    /// The cluster time of the last change event, as seconds and an increment.
    pub last_event: Option<(u32, u32)>,
}
