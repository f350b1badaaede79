use super::{Receipt, Rejection};
use crate::Problem;

/// What a destination did with one write or one payload.
#[derive(Clone, Debug)]
pub enum Effect {
    Inserted,
    Updated {
        matched: u64,
        modified: u64,
        upserted: bool,
    },
    /// The number of deleted documents, which is 0 if none matched.
    Deleted(u64),
    /// A replacement that first deleted the documents which held its unique keys.
    Displaced {
        deleted: u64,
        then: Box<Self>,
    },
    /// The stored document was newer.
    Skipped,
    /// The write was merged into a later write.
    Coalesced,
    /// A webhook's receiver accepted the payload.
    Sent,
    Rejected(Problem),
}

impl Effect {
    /// Whether a keyed write found no document, and made none.
    pub fn is_unmatched(&self) -> bool {
        matches!(self, Self::Updated { matched: 0, upserted: false, .. } | Self::Deleted(0))
    }
}

impl Receipt {
    #[doc(hidden)]
    pub fn credit(&mut self, index: u32, effect: Effect) {
        match effect {
            Effect::Inserted => self.inserted += 1,
            Effect::Updated { matched, modified, upserted } => {
                self.matched += matched;
                self.modified += modified;
                self.upserted += u64::from(upserted);
            }
            Effect::Deleted(count) => self.deleted += count,
            Effect::Displaced { deleted, then } => {
                self.deleted += deleted;
                self.credit(index, *then);
            }
            Effect::Skipped => self.skipped += 1,
            Effect::Coalesced => self.coalesced += 1,
            Effect::Sent => self.sent += 1,
            Effect::Rejected(problem) => self.rejected.push(Rejection { index, problem }),
        }
    }
}
