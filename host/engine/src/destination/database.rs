//! The copy of a database mirror. Each write names its collection, and only the writes of one
//! collection keep their order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bson::Document;
use eclusa_core::message::Effect;
use eclusa_core::server::Feature;
use eclusa_core::{Problem, Result, shell_word};
use eclusa_guard::alteration::{Change, Definition};
use eclusa_mongo::{CopyIndexes, Database, Failure, Original, Target, Write, Written};
use eclusa_store::CopiedCollection;
use futures_util::{FutureExt, StreamExt, stream};
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{Attempt, Batching, Destination, LARGE_CLAIM, Reply, Sink};
use crate::application::{Host, Job, Step};
use crate::deliver::Plan;

/// The collections that are written at once.
const CONCURRENCY: usize = 8;

/// How long the user's privileges are taken to stay the same.
const PRIVILEGES_TTL: Duration = Duration::from_secs(30);

/// The options that a collection can get only when it is created.
const FIXED: [&str; 5] = ["capped", "size", "max", "clusteredIndex", "collation"];

pub(super) struct WholeDatabase {
    step: Step,
    timeout: Duration,
    /// Whether the user may bypass validators, and when the server said so.
    may_bypass: Mutex<Option<(bool, Instant)>>,
}

/// One collection of the copy.
pub struct CopyOf<'a> {
    host: &'a Host,
    mirror: &'a Job<Sink>,
    /// `None` if the mirror has never defined it at this destination.
    record: Option<CopiedCollection>,
    original: Original,
    may_bypass: bool,
}

impl WholeDatabase {
    pub(super) fn new(step: Step, database: &Database) -> Self {
        Self { step, timeout: database.connection.timeout, may_bypass: Mutex::default() }
    }

    async fn may_bypass(&self, database: &Database) -> Result<bool> {
        let known = *self.may_bypass.lock();
        if let Some((may_bypass, _)) = known.filter(|(_, at)| at.elapsed() < PRIVILEGES_TTL) {
            return Ok(may_bypass);
        }
        let may_bypass = may_bypass(database).await?;
        *self.may_bypass.lock() = Some((may_bypass, Instant::now()));
        Ok(may_bypass)
    }
}

#[async_trait]
impl Destination for WholeDatabase {
    fn plugin(&self) -> Option<&Step> {
        Some(&self.step)
    }

    fn plugin_mut(&mut self) -> Option<&mut Step> {
        Some(&mut self.step)
    }

    fn batching(&self) -> Batching {
        Batching {
            concurrency: 1,
            plans_ahead: true,
            batches: LARGE_CLAIM,
            min_messages: 1,
            meets_deadline: false,
            writes_time: true,
            max_delay: self.timeout,
        }
    }

    async fn send(&self, plan: &Plan, attempt: Attempt<'_>) -> Reply {
        let mut all = Written {
            effects: vec![None; plan.writes.len()],
            stall: None,
            in_doubt: attempt.in_doubt,
        };
        let may_bypass = match self.may_bypass(&attempt.source.mirror.database).await {
            Ok(may_bypass) => may_bypass,
            Err(problem) => {
                return Written { stall: Some(Failure::blocked(problem)), ..all }.into();
            }
        };
        let mut by_collection = IndexMap::<_, Vec<_>>::new();
        for (at, write) in plan.writes.iter().enumerate() {
            by_collection.entry(write.collection().unwrap_or_default()).or_default().push(at);
        }
        let send = |(name, positions): (_, Vec<usize>)| {
            let writes = Vec::from_iter(positions.iter().map(|at| &plan.writes[*at]));
            send_to(name, writes, may_bypass, attempt).map(|written| (positions, written)).boxed()
        };
        let mut sending = stream::iter(Vec::from_iter(by_collection.into_iter().map(send)))
            .buffer_unordered(CONCURRENCY);
        while let Some((positions, written)) = sending.next().await {
            positions
                .into_iter()
                .zip(written.effects)
                .for_each(|(at, effect)| all.effects[at] = effect);
            all.in_doubt |= written.in_doubt;
            all.stall = all.stall.or(written.stall);
        }
        all.into()
    }
}

/// Sends one collection's writes in order, up to the first stall.
async fn send_to(
    name: &str,
    writes: Vec<&Write>,
    may_bypass: bool,
    attempt: Attempt<'_>,
) -> Written {
    let Attempt { claim, in_doubt, source, .. } = attempt;
    let mut all = Written { effects: Vec::new(), stall: None, in_doubt };
    let sent = async {
        let mut copy = CopyOf::load(source.host, source.mirror, name, may_bypass)
            .await
            .map_err(Failure::blocked)?;
        let is_keyed = |write: &Write| matches!(write, Write::Keyed(_));
        if writes.first().is_some_and(|write| is_keyed(write)) {
            copy.restore(attempt).await?;
        }
        for alike in writes.chunk_by(|a, b| is_keyed(a) && is_keyed(b)) {
            if let [Write::Alter(alteration)] = alike {
                all.effects.push(Some(copy.alter(&alteration.change, attempt).await?));
                continue;
            }
            let written = source
                .mirror
                .database
                .write(&copy.target(), alike, all.in_doubt, &claim.fence)
                .await;
            all.effects.extend(written.effects);
            all.in_doubt |= written.in_doubt;
            written.stall.map_or(Ok(()), Err)?;
        }
        Ok(())
    };
    let stall = sent.await.err();
    Written { stall, ..all }
}

impl<'a> CopyOf<'a> {
    pub async fn load(
        host: &'a Host,
        mirror: &'a Job<Sink>,
        name: &str,
        may_bypass: bool,
    ) -> Result<Self> {
        let record = host.store.checkpoints.copied_collection(&mirror.id, name).await?;
        let record = record.filter(|record| record.place == place(mirror));
        let original = Original {
            database: Arc::clone(&host.application(&mirror.application.name).await?.database),
            collection: name.into(),
            origin: mirror.step.origin().map(Into::into),
            indexes: CopyIndexes::Mirrored(record.clone().unwrap_or_default().indexes),
        };
        Ok(Self { host, mirror, record, original, may_bypass })
    }

    /// What would have to be done for the collection to match a definition.
    pub async fn steps_to(&self, definition: &Definition) -> Result<Vec<eclusa_mongo::Step>> {
        Ok(self.mirror.database.steps_to(&self.target(), &self.original, definition).await?)
    }

    fn target(&self) -> Target<'_> {
        Target {
            keeps_order: true,
            bypasses_validation: self.may_bypass,
            keeps_natural_order: self.record.as_ref().is_some_and(|record| record.is_capped),
            source: Some(&self.original),
            ..Target::new(&self.original.collection)
        }
    }

    async fn alter(&mut self, change: &Change, attempt: Attempt<'_>) -> Result<Effect, Failure> {
        let database = &self.mirror.database;
        let name = self.original.collection.clone();
        let new = CopiedCollection {
            name: name.clone(),
            place: place(self.mirror),
            ..Default::default()
        };
        let mut record = self.record.clone().unwrap_or(new);
        let mut owned = None;
        match change {
            // The mirror has been pointed here since, and destroys nothing that it has not defined.
            Change::Drop | Change::Prune(_) if self.record.is_none() => return Ok(Effect::Skipped),
            Change::Drop => record.identity = None,
            Change::Prune(_) => {}
            Change::Define(Definition { options, indexes }) => {
                let name = |index: &Document| index.get_str("name").unwrap_or_default().to_owned();
                owned = indexes.as_ref().map(|all| BTreeSet::from_iter(all.iter().map(name)));
                let fixed =
                    options.clone().into_iter().filter(|(name, _)| FIXED.contains(&name.as_str()));
                let fixed = Document::from_iter(fixed.filter(|_| !options.contains_key("viewOn")));
                record.is_capped = options.contains_key("capped");
                record.fixed_options =
                    fixed.to_vec().ok().filter(|_| !fixed.is_empty()).unwrap_or_default();
                record.indexes.extend(owned.clone().unwrap_or_default());
            }
        }
        // The record goes first, so that a crash leaves no index of the mirror's unknown to it.
        self.save(record.clone()).await?;
        let effect =
            database.alter(&self.target(), &self.original, change, &attempt.claim.fence).await?;
        if let Change::Define(_) = change {
            let has_dropped_others =
                self.original.origin.is_none() && !matches!(effect, Effect::Rejected(_));
            record.identity = database.entry(&name).await?.map(|entry| entry.identity().into());
            record.indexes = owned.filter(|_| has_dropped_others).unwrap_or(record.indexes);
            self.save(record).await?;
        }
        Ok(match effect {
            Effect::Rejected(problem) => Effect::Rejected(self.locate(problem)),
            effect => effect,
        })
    }

    /// Creates a collection that has been lost, if the first write would create it without its options.
    async fn restore(&mut self, attempt: Attempt<'_>) -> Result<(), Failure> {
        let options =
            self.record.as_ref().and_then(|it| Document::from_reader(&it.fixed_options[..]).ok());
        if let Some(options) = options
            && self.mirror.database.entry(&self.original.collection).await?.is_none()
        {
            self.alter(&Change::Define(Definition { options, indexes: None }), attempt).await?;
        }
        Ok(())
    }

    async fn save(&mut self, record: CopiedCollection) -> Result<(), Failure> {
        if self.record.as_ref() != Some(&record) {
            let saved =
                self.host.store.checkpoints.save_copied_collection(&self.mirror.id, record.clone());
            saved.await.map_err(Failure::blocked)?;
            self.original.indexes = CopyIndexes::Mirrored(record.indexes.clone());
            self.record = Some(record);
        }
        Ok(())
    }

    /// Only the engine knows the mirror's name, which the remedy for a fixed option needs.
    fn locate(&self, problem: Problem) -> Problem {
        if problem.details().get("reason").is_none_or(|reason| reason != "fixed") {
            return problem;
        }
        let facts = vec![
            ("mirror", self.mirror.application.name.clone()),
            ("collection", self.original.collection.clone()),
            ("word", shell_word(&self.original.collection)),
        ];
        problem.within("definition_refused-reset", facts)
    }
}

/// A server without users lets anybody bypass a validator.
pub async fn may_bypass(database: &Database) -> Result<bool> {
    Ok(match database.privileges().await? {
        Some(privileges) => {
            privileges.allow("bypassDocumentValidation", &database.connection.database, "")
        }
        None => database.server().await?.has(Feature::Privileges),
    })
}

/// What a database mirror's documents are written to. It is copied anew if this changes.
pub(crate) fn place(mirror: &Job<Sink>) -> String {
    format!("{} {}", mirror.database.connection.address(), mirror.step.origin().unwrap_or_default())
}
