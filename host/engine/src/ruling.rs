//! What becomes of a write that is sent after later ones.

use std::collections::HashMap;

use bson::RawBson;
use eclusa_core::message::MessageId;

/// How an older write stands to the later ones.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Precedence {
    /// What is left of it touches nothing of theirs, or its order does not matter.
    #[default]
    Free,
    /// They have written over all that it would write.
    Superseded,
    /// It would undo a part of them, and that part cannot be left out.
    Conflicting,
    /// It may undo one of them.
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

/// What becomes of one write.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ruling {
    pub(crate) precedence: Precedence,
    /// The paths of its update that later ones have written, and that it leaves out.
    pub(crate) covered: Vec<String>,
    /// A value of `newer` that does not hold it back, since the job itself has stored that.
    pub(crate) own_value: Option<RawBson>,
}

/// What becomes of the writes of all of a queue's messages that are pending once more.
///
/// Those are the oldest that wait, so nothing later is written before them, and one review serves all
/// their batches.
pub(crate) struct Rulings {
    /// That of the claims which it holds for.
    pub(crate) resends: u64,
    /// It leaves out the messages that are written as they are.
    pub(crate) by_message: HashMap<MessageId, Vec<Ruling>>,
}

impl Precedence {
    /// The entry of the problem, if the write takes the operator's leave to overwrite.
    pub(crate) fn objection(self) -> Option<&'static str> {
        match self {
            Self::Free | Self::Superseded => None,
            Self::Conflicting => Some("retry_overwrites-part"),
            Self::Unknown(Doubt::Untraced) => Some("retry_overwrites-untraced"),
            Self::Unknown(Doubt::Unseen) => Some("retry_overwrites-unseen"),
            Self::Unknown(Doubt::Similar) => Some("retry_overwrites-similar"),
        }
    }
}

impl From<Precedence> for Ruling {
    fn from(precedence: Precedence) -> Self {
        Self { precedence, ..Self::default() }
    }
}
