//! One run's view of a database: which node it reads, which writes it sees, and what it caches.

use std::collections::HashMap;
use std::sync::Arc;

use bson::{DateTime, Timestamp};
use eclusa_config as config;
use eclusa_config::ReadConcern;
use eclusa_core::server::{ErrorClass, Feature, Server};
use eclusa_core::{Problem, Result};
use eclusa_guard::{Operation, Watch};
use mongodb::options;
use parking_lot::Mutex;

use crate::hello::Hello;
use crate::majority::{Majority, stalled};
use crate::read::on_primary;
use crate::{Changes, Cursor, Database, Failure, Layout};

pub struct ReadSession {
    pub database: Arc<Database>,
    collection: String,
    declared_shard_key: Vec<String>,
    pub(crate) concern: ReadConcern,
    needs: Needs,
    cache: Mutex<Cache>,
}

/// The consistency that a job's state needs from its reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    /// The job has no state, so it reads as the URI says.
    Nothing,
    /// No read may go back in time, as a read from a secondary could.
    Order,
    /// As `Order`, and no read may miss a confirmed write: a change stream starts after those
    /// writes, and a mark waits for them.
    AllWrites,
}

#[derive(Default)]
struct Cache {
    layouts: HashMap<String, Layout>,
    /// The last `hello` reply, and whether a guest has been given its clock.
    hello: Option<(Hello, bool)>,
    last_event: Option<Timestamp>,
    has_waited: bool,
    has_stalled: bool,
}

impl ReadSession {
    pub fn new(database: &Arc<Database>, job: &config::Job, needs: Needs) -> Self {
        Self {
            database: database.clone(),
            collection: job.collection.clone(),
            declared_shard_key: job.host.shard_key.clone(),
            concern: job.host.read_concern,
            needs,
            cache: Mutex::default(),
        }
    }

    /// The server and its clock. If later reads will miss some writes made until now, the time is
    /// instead before the first of those writes.
    pub async fn server_info(&self) -> Result<(Server, DateTime)> {
        // Reuse the reply from the run's check of its source, unless a guest has seen it.
        self.cache.lock().hello.take_if(|(_, is_used)| *is_used);
        let hello = self.hello().await?;
        self.cache.lock().hello = Some((hello.clone(), true));
        let behind = if self.needs == Needs::AllWrites {
            // The next query waits for all writes; a change stream does not need to wait.
            self.cache.lock().has_waited = false;
            None
        } else {
            self.await_majority(&hello).await?
        };
        let now = hello.now()?;
        Ok((hello.server, behind.map_or(now, |since| since.min(now))))
    }

    /// Only the first call asks the server.
    pub(crate) async fn hello(&self) -> Result<Hello, Failure> {
        if let Some((known, _)) = &self.cache.lock().hello {
            return Ok(known.clone());
        }
        let hello = self.database.hello().await?;
        self.cache.lock().hello = Some((hello.clone(), false));
        Ok(hello)
    }

    /// Notes the time of the last of these change events.
    pub fn note_events(&self, events: &[u8]) {
        let last = eclusa_guard::split(events).flatten().last();
        if let Some(time) = last.and_then(|event| event.get_timestamp("clusterTime").ok()) {
            self.cache.lock().last_event = Some(time);
        }
    }

    /// The cluster time of the last change event, as seconds and an increment.
    pub fn last_event(&self) -> Option<(u32, u32)> {
        self.cache.lock().last_event.map(|at| (at.time, at.increment))
    }

    pub fn database_name(&self) -> &str {
        &self.database.connection.database
    }

    /// Waits until reads can see all writes made until now, as far as the job needs that.
    pub async fn catch_up(&self) -> Result<()> {
        self.await_majority(&self.database.hello().await?).await.map(drop)
    }

    /// If the majority is still behind, returns the time up to which it has the writes.
    async fn await_majority(&self, hello: &Hello) -> Result<Option<DateTime>> {
        if !self.uses_majority(&hello.server) {
            return Ok(None);
        }
        let needs_all = self.needs == Needs::AllWrites;
        let behind = match self.database.await_majority(hello, &self.collection, needs_all).await? {
            Majority::Current => None,
            Majority::Behind { .. } if needs_all => return Err(stalled()),
            Majority::Behind { since, has_stalled } => {
                self.cache.lock().has_stalled = has_stalled;
                Some(since)
            }
        };
        self.cache.lock().has_waited = true;
        Ok(behind)
    }

    /// A problem if reads missed the newest documents because the majority has stalled.
    pub fn stall(&self) -> Option<Problem> {
        self.cache.lock().has_stalled.then(stalled)
    }

    pub async fn open(&self, collection: &str, operation: Operation) -> Result<Cursor> {
        if self.needs == Needs::Nothing {
            return Ok(self.database.open(collection, operation, Default::default()).await?);
        }
        let uses_majority = self.uses_majority(&self.database.server().await?);
        if uses_majority && self.collection.is_empty() && self.database.known().merges_streams() {
            // A router waits only for the shards that hold the collection which it is asked about.
            self.database.await_shards(collection).await?;
        } else if uses_majority && !self.cache.lock().has_waited {
            self.catch_up().await?;
        }
        let open = |concern| self.database.open(collection, operation.clone(), on_primary(concern));
        if uses_majority {
            match open(Some(options::ReadConcern::majority())).await {
                Err(failure) if failure.is_class(ErrorClass::NoMajorityReads) => {
                    self.database.server.lock().mark_unsupported(Feature::MajorityReads);
                }
                opened => return Ok(opened?),
            }
        }
        Ok(open((self.concern == ReadConcern::Local).then(options::ReadConcern::local)).await?)
    }

    /// With `listens`, the stream waits for events instead of ending when there are none.
    pub async fn watch(&self, watch: Watch, listens: bool) -> Result<Changes> {
        let has_images = !watch.collection().is_empty()
            && self.layout(watch.collection()).await?.keeps_images != Some(false)
            && self.database.has(Feature::PreImages);
        let changes = self.database.watch(watch, listens, has_images).await;
        // A copy that starts after this must see every write before the stream's token.
        self.cache.lock().has_waited = false;
        changes
    }

    pub async fn layout(&self, collection: &str) -> Result<Layout> {
        if let Some(known) = self.cache.lock().layouts.get(collection) {
            return Ok(known.clone());
        }
        let declared =
            if collection == self.collection { &self.declared_shard_key[..] } else { &[] };
        let layout = self.database.layout(collection, declared).await?;
        // Missing collections are not cached, since a guest can name any number of them.
        if layout.kind.is_some() {
            self.cache.lock().layouts.insert(collection.to_owned(), layout.clone());
        }
        Ok(layout)
    }

    pub(crate) fn uses_majority(&self, server: &Server) -> bool {
        self.needs != Needs::Nothing
            && self.concern == ReadConcern::Majority
            && server.has(Feature::MajorityReads)
    }
}
