//! The value of `newer` that each item of a message was written with.
//!
//! A replay can correct such a value only if it can tell its own value from another writer's.

use std::collections::BTreeMap;

use bson::raw::CString;
use bson::{RawBson, RawDocumentBuf};
use eclusa_core::Result;

use super::Chunk;
use crate::records::{Tx, damaged};

/// The key is the index of a message and the index of its item.
pub(crate) type Stamps = BTreeMap<(usize, u32), RawBson>;

impl Chunk {
    pub(crate) fn stamps(&self, tx: &Tx) -> Result<Stamps> {
        if !self.has_stamps {
            return Ok(Stamps::new());
        }
        let stored = RawDocumentBuf::from_bytes(tx.needed_blob(&self.stamps_blob())?);
        let stored = stored.map_err(damaged)?;
        let entries = stored.iter().flatten().filter_map(|(name, value)| {
            let (at, item) = name.as_str().split_once(' ')?;
            Some(((at.parse().ok()?, item.parse().ok()?), value.into()))
        });
        Ok(entries.collect())
    }

    pub(crate) fn add_stamps(&mut self, tx: &Tx, new: Stamps) -> Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        let mut all = self.stamps(tx)?;
        all.extend(new);
        let mut stored = RawDocumentBuf::new();
        for ((at, item), value) in all {
            stored.append(CString::try_from(format!("{at} {item}")).map_err(damaged)?, value);
        }
        tx.set_blob(&self.stamps_blob(), Some(stored.as_bytes()));
        self.has_stamps = true;
        Ok(())
    }

    pub(super) fn remove_stamps(&self, tx: &Tx) {
        if self.has_stamps {
            tx.set_blob(&self.stamps_blob(), None);
        }
    }

    fn stamps_blob(&self) -> String {
        format!("stamps {}", self.id)
    }
}
