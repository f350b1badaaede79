//! Decisions about a write that is sent after later writes.

use std::collections::HashMap;

use bson::RawBson;
use eclusa_core::message::MessageId;

/// How an older write relates to the later writes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Precedence {
    /// The rest of the write touches nothing that they wrote, or its order does not matter.
    #[default]
    Free,
    /// The later writes have overwritten everything that it would write.
    Superseded,
    /// It would undo a part of the later writes, and that part cannot be left out.
    Conflicting,
    /// It may undo a later write.
    Unknown(Doubt),
}

/// Why it is not known what was written later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doubt {
    /// Later messages are gone, or did not pass through the outbox.
    Untraced,
    /// The present plugins reject a later message that was written.
    Unseen,
    /// A later key is possibly equal.
    Similar,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Decision {
    pub(crate) precedence: Precedence,
    /// The paths that later writes have overwritten, which the update leaves out.
    pub(crate) covered: Vec<String>,
    /// A value of `newer` that does not block the write, since the job itself stored it.
    pub(crate) ignored_stamp: Option<RawBson>,
}

/// The decisions for all the messages of a queue that are being sent again.
///
/// These messages are the oldest pending ones, so nothing later is written before them, and one
/// review serves all their batches.
pub(crate) struct Decisions {
    /// The decisions are valid for claims that have this `resends` count.
    pub(crate) resends: u64,
    /// Messages that are written unchanged have no entry.
    pub(crate) by_message: HashMap<MessageId, Vec<Decision>>,
}

impl Precedence {
    /// The problem's catalogue entry, if the write needs the operator's permission to overwrite.
    pub(crate) fn refusal_entry(self) -> Option<&'static str> {
        match self {
            Self::Free | Self::Superseded => None,
            Self::Conflicting => Some("retry_overwrites-part"),
            Self::Unknown(Doubt::Untraced) => Some("retry_overwrites-untraced"),
            Self::Unknown(Doubt::Unseen) => Some("retry_overwrites-unseen"),
            Self::Unknown(Doubt::Similar) => Some("retry_overwrites-similar"),
        }
    }
}

impl From<Precedence> for Decision {
    fn from(precedence: Precedence) -> Self {
        Self { precedence, ..Self::default() }
    }
}
