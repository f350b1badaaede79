//! The outcome of a message, and how outcomes are stored.

use eclusa_core::message::{MessageState, Receipt};
use serde::{Deserialize, Serialize};

use crate::{Handler, form};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Pending,
    /// The message was pending in a backup and may have been written. It waits for an operator.
    Restored,
    Acknowledged {
        attempts: u32,
    },
    Written {
        attempts: u32,
        plugin: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        revision: Option<u64>,
        #[serde(flatten)]
        receipt: form::Receipt,
    },
    /// Expired or discarded, with its payload.
    Gone,
}

impl Outcome {
    pub(crate) fn written(receipt: &Receipt, attempts: u32, handler: &Handler) -> Self {
        let (plugin, revision) = (handler.plugins.clone(), handler.revision);
        Self::Written { attempts, plugin, revision, receipt: receipt.clone().into() }
    }

    /// The revision of its application that wrote or rejected the message.
    pub(crate) fn revision(&self) -> Option<u64> {
        if let Self::Written { revision, .. } = self { *revision } else { None }
    }

    pub(crate) fn state(&self) -> Option<MessageState> {
        match self {
            Self::Pending | Self::Restored => Some(MessageState::Pending),
            Self::Written { receipt, .. } if receipt.has_failed() => Some(MessageState::Dead),
            Self::Acknowledged { .. } | Self::Written { .. } => Some(MessageState::Delivered),
            Self::Gone => None,
        }
    }

    /// The plugin versions that wrote the message, the transformer first. Empty if none did.
    pub(crate) fn plugin(&self) -> &str {
        if let Self::Written { plugin, .. } = self { plugin } else { "" }
    }

    /// The problem code of the first rejection.
    pub(crate) fn code(&self) -> Option<&str> {
        if let Self::Written { receipt, .. } = self { receipt.code() } else { None }
    }

    pub(crate) fn receipt(&self) -> Option<Receipt> {
        let Self::Written { receipt, .. } = self else { return None };
        Some(receipt.clone().into())
    }
}

/// The stored form of outcomes: each distinct outcome once, then runs of (index, length).
pub(super) mod packed {
    use std::collections::HashMap;
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Outcome;

    pub(crate) fn serialize<S: Serializer>(
        outcomes: &[Arc<Outcome>],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut kinds = Vec::<&Outcome>::new();
        let mut runs = Vec::new();
        let mut known = HashMap::new();
        for run in outcomes.chunk_by(|a, b| Arc::ptr_eq(a, b) || a == b) {
            let text = serde_json::to_string(&*run[0]).map_err(serde::ser::Error::custom)?;
            let kind = *known.entry(text).or_insert(kinds.len());
            kinds.extend((kind == kinds.len()).then(|| &*run[0]));
            runs.push((kind, run.len()));
        }
        (kinds, runs).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Arc<Outcome>>, D::Error> {
        let (kinds, runs) = <(Vec<Outcome>, Vec<(usize, u16)>)>::deserialize(deserializer)?;
        let kinds = Vec::from_iter(kinds.into_iter().map(Arc::new));
        let mut outcomes = Vec::new();
        for (kind, length) in runs {
            let kind =
                kinds.get(kind).ok_or_else(|| serde::de::Error::custom("no such outcome"))?;
            outcomes.extend(std::iter::repeat_n(kind.clone(), length.into()));
        }
        Ok(outcomes)
    }
}
