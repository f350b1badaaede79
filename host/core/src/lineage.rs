//! The identity of the data that a checkpoint was committed for.

use serde::{Deserialize, Serialize};

/// Distinguishes data sets with the same name. A field is `None` if the server does not report it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    pub collection: Option<String>,
    /// The replica set's primary. It changes with each election and each restart.
    pub primary: Option<String>,
    /// The time of a majority-committed write, in seconds since 1970.
    pub written_at: Option<u32>,
    /// The cluster time of the last change event, as seconds and an increment.
    pub last_event: Option<(u32, u32)>,
}

impl Lineage {
    /// Whether only time has passed between the two.
    pub fn is_of_same_data(&self, other: &Self) -> bool {
        (&self.collection, &self.primary, self.last_event)
            == (&other.collection, &other.primary, other.last_event)
    }
}
