//! The header: the one record that every release can read. It decides who may write.
//!
//! Every write reads it first. After a newer release has upgraded the store, older processes cannot
//! write. Before the upgrade, the newer processes can only read.

use eclusa_config::Section;
use eclusa_core::{JobName, Result, problem};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::definition::Settings;
use crate::records::{Record, Tx};
use crate::revision::Origin;
use crate::{
    ApplicationRow, AuditEvent, JobIds, Queue, SYSTEM, Store, audit, identity, ledger, marks,
};
use eclusa_keyspace::Access;

/// The format version. Raise it whenever an older release would misread what this release writes.
/// Records that this one cannot read as they are must be converted in [`Store::upgrade`].
///
/// | Format | Has                                                                         |
/// |--------|-----------------------------------------------------------------------------|
/// | 3      | Keyed state, late messages, and marks that hold a fingerprint               |
/// |        | Retries that keep their place, and tokens that await confirmation           |
/// |        | Webhooks whose path, query and headers are encrypted, and jobs' identities  |
/// |        | Revisions of applications                                                   |
/// | 2      | Marks by whole keys, documents that are set aside, and starts at any value  |
/// |        | Derived `_id`s by a payload's number, replays, and refused rollbacks        |
/// |        | Marks that wait, webhooks, and messages that a restore has left in doubt    |
/// | 1      | The rest                                                                    |
pub(crate) const FORMAT: u32 = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub(crate) struct Header {
    pub(crate) format: u32,
    pub(crate) state: State,
    /// Moves with the store, so that an interrupted move resumes only between the same two stores.
    pub(crate) id: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum State {
    InUse,
    /// The store is the target of an unfinished move or restore.
    Arriving,
    /// The store is the source of an unfinished move.
    Leaving,
    Moved,
}

/// Format 2 has its true state in `phase`.
#[derive(Deserialize)]
struct Stored {
    format: u32,
    state: State,
    phase: Option<State>,
    #[serde(default)]
    id: u32,
}

impl From<Stored> for Header {
    fn from(Stored { format, state, phase, id }: Stored) -> Self {
        Self { format, state: phase.unwrap_or(state), id }
    }
}

impl Record for Header {
    const KIND: &str = "store";
}

impl Header {
    /// Fails unless this process may write to the store.
    pub(crate) fn expect_writable(tx: &Tx) -> Result<()> {
        let header = Self::load(tx)?;
        match header.format {
            FORMAT => header.state.expect_in_use(),
            found => Err(problem!("store_failed-older", found = found, known = FORMAT)),
        }
    }

    pub(crate) fn load(tx: &Tx) -> Result<Self> {
        tx.get::<Self>("")?.ok_or_else(|| problem!("store_failed-moving"))?.readable()
    }

    pub(crate) fn readable(self) -> Result<Self> {
        if self.format > FORMAT {
            return Err(problem!("store_failed-newer", found = self.format, known = FORMAT));
        }
        Ok(self)
    }
}

impl State {
    pub(crate) fn expect_in_use(self) -> Result<()> {
        match self {
            Self::InUse => Ok(()),
            Self::Arriving | Self::Leaving => Err(problem!("store_failed-moving")),
            Self::Moved => Err(problem!("store_failed-moved")),
        }
    }
}

impl Store {
    /// Reads the header, first writing one if the store is new.
    pub(crate) async fn header(&self) -> Result<Header> {
        let create = |tx: &Tx| {
            let new = Header { format: FORMAT, state: State::InUse, id: fastrand::u32(..) };
            let header = tx.get("")?.unwrap_or(new).readable()?;
            tx.put("", &header).map(|()| header)
        };
        match self.db.read(|tx| tx.get::<Header>("")).await? {
            Some(header) => header.readable(),
            None => self.db.transact(Access::DURABLE, create).await,
        }
    }

    /// Fails unless the store answers, and this process may write to it.
    pub async fn expect_writable(&self) -> Result<()> {
        self.db.read(Header::expect_writable).await
    }

    pub async fn has_older_format(&self) -> Result<bool> {
        Ok(self.db.read(Header::load).await?.format < FORMAT)
    }

    /// Whether a process that may be of another build has the store open.
    pub async fn is_used_by_others(&self) -> Result<bool> {
        self.db.backend.has_other_builds().await
    }

    /// Upgrades the store to this release's format. `convert` upgrades each application, and
    /// returns whether it encrypted something. Other records of older formats are read as they are.
    pub async fn upgrade(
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
            let mut jobs = identity::with_state(tx)?;
            for found in Vec::from_iter(tx.under::<ApplicationRow>("")) {
                let (name, mut row) = found?;
                let with_state = jobs.extract_if(|job| job.id.first_name().application == name);
                row.ids = ids_of(&name, &row, with_state);
                has_hidden |= convert(&name, &mut row)?;
                identity::update(tx, &name, &row)?;
                row.save(tx, &name, Origin { who: SYSTEM, restores: None })?;
            }
            jobs.into_iter().try_for_each(|job| identity::adopt_deleted(tx, job))?;
            Settings::load(tx)?.revise(tx)?;
            ledger::note_posts(tx)?;
            marks::list_owing(tx)?;
            let [before, after] = [header.format, FORMAT].map(|format| json!({ "format": format }));
            let audit_event = AuditEvent::new(SYSTEM, "store.upgrade").of("store");
            audit_event.before(before).after(after).record(tx)?;
            tx.put("", &Header { format: FORMAT, ..header }).map(|()| has_hidden)
        };
        if self.db.transact(Access::DURABLE, upgrade).await? {
            self.erase_former_secrets().await;
        }
        Ok(())
    }

    /// Removes from the store's file what is left of records that were replaced.
    pub async fn erase_former_secrets(&self) {
        if let Err(problem) = self.db.backend.erase_free_pages().await {
            tracing::warn!(%problem, "secrets may remain in their former form in free pages of the store's file");
        }
    }
}

/// The ids of an application of format 1 or 2, which are its jobs' names. A job that only has state
/// counts as left out, since those formats do not record whether it was deleted.
fn ids_of(name: &str, row: &ApplicationRow, with_state: impl Iterator<Item = Queue>) -> JobIds {
    let saved = Section::ALL.into_iter().flat_map(|section| {
        row.jobs(section).map(move |(job, _)| row.queue(section.role(), &JobName::new(name, job)))
    });
    let mut ids = JobIds::default();
    for Queue { role, id } in saved.chain(with_state) {
        ids.insert(role, &id.first_name().job, id);
    }
    ids
}
