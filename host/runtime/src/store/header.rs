//! The one record that every release can read, and with it who may write to the store.
//!
//! Every write begins by reading it. So once a newer release has upgraded the store, the processes
//! of an older one write no more; and until then, those of the newer one only read.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::keyspace::Access;
use super::records::{Record, Tx};
use super::{ApplicationRow, Backend, Deed, ITSELF, Store, audit, ledger};
use crate::problem::{Result, problem};

/// The form of the records. Raise it whenever an older release would misread what this one writes.
/// Records that this one cannot read as they are must be converted in [`Store::upgrade`].
///
/// | Format | Has                                                                         |
/// |--------|-----------------------------------------------------------------------------|
/// | 3      | Keyed state, late messages, and marks that hold a fingerprint               |
/// |        | Retries that keep their place, and tokens that await confirmation           |
/// |        | Webhooks whose path, query and headers are encrypted                        |
/// | 2      | Marks by whole keys, documents that are set aside, and starts at any value  |
/// |        | Derived `_id`s by a payload's number, replays, and refused rollbacks        |
/// |        | Marks that wait, webhooks, and messages that a restore has left in doubt    |
/// | 1      | The rest                                                                    |
pub(super) const FORMAT: u32 = 3;

/// Each process that has the store open says which build it is, from format 2 on.
pub(super) const BUILD: &str =
    concat!(env!("CARGO_PKG_VERSION"), "+", env!("ECLUSA_BUILT_IN_DIGEST"));

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Header {
    pub(super) format: u32,
    pub(super) state: State,
    /// It goes with the store when that moves, so a move is finished only between the same two.
    pub(super) id: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    InUse,
    /// It is the target of a move or a restore that has not ended.
    Arriving,
    /// It is the source of one.
    Leaving,
    Moved,
}

/// A running process of format 1 looks only at `state`, never at `format`. Later formats stop it
/// by saying there that the store has moved, and have their true state in `phase`.
#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    phase: Option<State>,
    #[serde(default)]
    id: u32,
}

impl From<Stored> for Header {
    fn from(Stored { format, state, phase, id }: Stored) -> Self {
        Self { format, state: phase.unwrap_or(state), id }
    }
}

impl From<Header> for Stored {
    fn from(Header { format, state, id }: Header) -> Self {
        match format {
            1 => Self { format, state, phase: None, id },
            _ => Self { format, state: State::Moved, phase: Some(state), id },
        }
    }
}

impl Record for Header {
    const KIND: &str = "store";
}

impl Header {
    /// Fails unless this process may write to the store.
    pub(super) fn expect_writable(tx: &Tx) -> Result<()> {
        let header = Self::load(tx)?;
        match header.format {
            FORMAT => header.state.expect_in_use(),
            found => Err(problem!("store_failed-older", found = found, known = FORMAT)),
        }
    }

    pub(super) fn load(tx: &Tx) -> Result<Self> {
        tx.get::<Self>("")?.ok_or_else(|| problem!("store_failed-moving"))?.readable()
    }

    pub(super) fn readable(self) -> Result<Self> {
        if self.format > FORMAT {
            return Err(problem!("store_failed-newer", found = self.format, known = FORMAT));
        }
        Ok(self)
    }
}

impl State {
    pub(super) fn expect_in_use(self) -> Result<()> {
        match self {
            Self::InUse => Ok(()),
            Self::Arriving | Self::Leaving => Err(problem!("store_failed-moving")),
            Self::Moved => Err(problem!("store_failed-moved")),
        }
    }
}

impl Store {
    /// Reads the header, first writing one if the store is new.
    pub(super) async fn header(&self) -> Result<Header> {
        let create = |tx: &Tx| {
            let new = Header { format: FORMAT, state: State::InUse, id: fastrand::u32(..) };
            let header = tx.get("")?.unwrap_or(new).readable()?;
            tx.put("", &header).map(|()| header)
        };
        match self.read(|tx: &Tx| tx.get::<Header>("")).await? {
            Some(header) => header.readable(),
            None => self.transact(Access::DURABLE, create).await,
        }
    }

    /// Fails unless the store answers, and this process may write to it.
    pub(crate) async fn expect_writable(&self) -> Result<()> {
        self.read(Header::expect_writable).await
    }

    pub(crate) async fn has_older_format(&self) -> Result<bool> {
        Ok(self.read(Header::load).await?.format < FORMAT)
    }

    /// Whether a process that may be of another build has the store open.
    pub(crate) async fn is_used_by_others(&self) -> Result<bool> {
        match &self.backend {
            Backend::ReplicaSet(set) => set.membership.has_other_builds().await,
            Backend::Sqlite(sqlite) => match self.read(Header::load).await?.format {
                1 => sqlite.is_open_elsewhere().await,
                _ => sqlite.has_other_builds(),
            },
        }
    }

    /// Brings the store to this release's format. `convert` does so for each application, and says
    /// whether it has encrypted something. Other records of older formats are read as they are.
    pub(crate) async fn upgrade(
        &self,
        convert: impl Fn(&str, &mut ApplicationRow) -> Result<bool> + Send + 'static,
    ) -> Result<()> {
        let upgrade = move |tx: &Tx| {
            let header = Header::load(tx)?;
            header.state.expect_in_use()?;
            if header.format == FORMAT {
                return Ok(false);
            }
            let mut has_hidden = audit::hide_webhooks(tx)?;
            for found in Vec::from_iter(tx.under::<ApplicationRow>("")) {
                let (name, mut row) = found?;
                has_hidden |= convert(&name, &mut row)?;
                tx.put(&name, &row)?;
            }
            ledger::note_posts(tx)?;
            let [before, after] = [header.format, FORMAT].map(|format| json!({ "format": format }));
            Deed::new(ITSELF, "store.upgrade")
                .of("store")
                .before(before)
                .after(after)
                .record(tx)?;
            tx.put("", &Header { format: FORMAT, ..header }).map(|()| has_hidden)
        };
        if let (true, Backend::Sqlite(sqlite)) =
            (self.transact(Access::DURABLE, upgrade).await?, &self.backend)
            && let Err(problem) = sqlite.erase_free_pages().await
        {
            tracing::warn!(%problem, "former URLs and headers may remain in free pages of the store's file");
        }
        Ok(())
    }
}
