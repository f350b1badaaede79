//! A collector's state, as an operator sees and mends it.

use bson::{Bson, Document, RawDocument};
use eclusa_core::{JobName, Result, Role, excerpt};
use eclusa_engine::collect;
use eclusa_store::{CheckpointState, MOST_SET_ASIDE, Parked, SetAside, SetAsideRow, Unmarked};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Runtime;

/// The checkpoints that are shown. A collector has one for each set of parameter values.
const SHOWN: usize = 100;

/// The documents set aside that are shown with them.
const SHOWN_SET_ASIDE: usize = 20;

/// Where a collector stands.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Checkpoints {
    /// The hundred that moved last.
    pub checkpoints: Vec<Checkpoint>,
    /// Documents whose post-collect update waits until their messages are delivered.
    pub waiting: u64,
    /// Documents whose post-collect update is still to do.
    pub owed: u64,
    /// Documents whose post-collect update the server refused, or waits for a dead message.
    pub parked: u64,
    /// The first twenty of those.
    pub parked_documents: Vec<Parked>,
    /// Documents that could not be handed over.
    pub set_aside: u64,
    /// Twenty of those.
    pub set_aside_documents: Vec<SetAside>,
}

/// Where a collector stands for one set of parameter values.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Checkpoint {
    /// The values; null stands for all sets that have no checkpoint yet.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub parameters: Value,
    /// The plugin's number for the form of its state.
    pub format: Option<u32>,
    /// A summary of that state, for people to read.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub state: Value,
    /// The size of that state.
    pub bytes: u64,
    /// The size of the plugin's keyed state, such as what a watermark remembers to look back.
    pub keyed_bytes: u64,
    /// Where the next run starts, after a reset to a date.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub start: Option<Timestamp>,
    /// Where it starts after a reset to any other value, in Extended JSON.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub start_value: Value,
    /// When it last moved.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub updated_at: Timestamp,
}

impl Runtime {
    /// A collector's checkpoints, and the post-collect updates that it owes.
    pub async fn checkpoints(&self, collector: &str) -> Result<Checkpoints> {
        self.checkpoints_of(&self.checkpoint_id(collector, None).await?.0).await
    }

    /// Makes a collector start again, for one set of `parameters` or for all. Documents that it has
    /// handed over may come again.
    ///
    /// `start` is `None` for the beginning, or text as an operator types it: a date, or a number, an
    /// ObjectId or a timestamp for a watermark of that type.
    pub async fn reset_checkpoint_to<'s>(
        &self,
        collector: &str,
        parameters: Option<&Map<String, Value>>,
        start: impl Into<Option<&'s str>>,
    ) -> Result<()> {
        let (job, parameters) = self.checkpoint_id(collector, parameters).await?;
        let start = match start.into() {
            Some(text) => {
                Some(collect::start(&*self.host.job(Role::Collector, &job).await?, text)?)
            }
            None => None,
        };
        let mut before = self.host.store.checkpoints.latest(&job, SHOWN).await?;
        before.retain(|own| parameters.as_ref().is_none_or(|wanted| own.parameters == *wanted));
        let values =
            parameters.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let after =
            json!({ "parameters": values, "to": start.clone().map(Bson::into_relaxed_extjson) });
        let before = json!({ "checkpoints": Vec::from_iter(before.into_iter().map(show)) });
        let audit_event =
            self.audit_event("checkpoint.reset").within(&job).before(before).after(after);
        self.host.store.checkpoints.reset(&job, parameters, start, audit_event).await
    }

    /// Lets a collector go on from its checkpoints after `checkpoint_mismatch` or `source_replaced`, as when
    /// the same data has moved to another server. They then stand for what the job points at now.
    pub async fn keep_checkpoint(&self, collector: &str) -> Result<()> {
        self.host.edited();
        let job = self.host.job(Role::Collector, &collector.parse()?).await?;
        collect::keep(&self.host, &job, self.audit_event("checkpoint.keep").within(collector)).await
    }

    /// Has the next run try again to mark the parked documents, and counts them.
    pub async fn retry_owed(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("owed.retry").within(collector);
        self.host
            .store
            .checkpoints
            .retry_parked(&self.checkpoint_id(collector, None).await?.0, audit_event)
            .await
    }

    /// Gives up the owed and the parked post-collect updates, and counts their documents.
    /// Those that still match will be collected again. Those that wait for a message are left.
    pub async fn discard_owed(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("owed.discard").within(collector);
        self.host
            .store
            .checkpoints
            .discard_marks(&self.checkpoint_id(collector, None).await?.0, audit_event)
            .await
    }

    /// Every document that a collector could not hand over, and went on past.
    pub async fn set_aside(&self, collector: &str) -> Result<Vec<SetAside>> {
        let (job, _) = self.checkpoint_id(collector, None).await?;
        let (_, rows) = self.host.store.checkpoints.set_aside(&job, MOST_SET_ASIDE).await?;
        Ok(rows.into_iter().map(SetAsideRow::show).collect())
    }

    /// Has the next run collect those documents again, as they are then, and counts them. One that
    /// is still at fault is set aside again.
    pub async fn retry_set_aside(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("set_aside.retry").within(collector);
        self.host
            .store
            .checkpoints
            .recall_set_aside(&self.checkpoint_id(collector, None).await?.0, audit_event)
            .await
    }

    /// Forgets those documents, and counts them. A job that meets one again sets it aside again.
    pub async fn discard_set_aside(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("set_aside.discard").within(collector);
        self.host
            .store
            .checkpoints
            .discard_set_aside(&self.checkpoint_id(collector, None).await?.0, audit_event)
            .await
    }

    pub(crate) async fn checkpoints_of(&self, job: &JobName) -> Result<Checkpoints> {
        let checkpoints =
            self.host.store.checkpoints.latest(job, SHOWN).await?.into_iter().map(show).collect();
        let Unmarked { waiting, owed, parked, first_parked } =
            self.host.store.checkpoints.unmarked(job).await?;
        let (set_aside, rows) = self.host.store.checkpoints.set_aside(job, SHOWN_SET_ASIDE).await?;
        Ok(Checkpoints {
            checkpoints,
            waiting,
            owed,
            parked,
            parked_documents: first_parked,
            set_aside: set_aside as u64,
            set_aside_documents: rows.into_iter().map(SetAsideRow::show).collect(),
        })
    }

    async fn checkpoint_id(
        &self,
        collector: &str,
        parameters: Option<&Map<String, Value>>,
    ) -> Result<(JobName, Option<String>)> {
        let name: JobName = collector.parse()?;
        let application = self.host.application(&name.application).await?;
        let job = application.job(Role::Collector, &name)?;
        let Some(given) = parameters else { return Ok((name, None)) };
        let checkpoint_id = match self.host.job(Role::Collector, &name).await {
            Ok(bound) => collect::checkpoint_id(&self.host, &bound, given).await?,
            Err(_) => collect::checkpoint_id_as_given(&application.config, job, given)?,
        };
        Ok((name, Some(checkpoint_id.parameters)))
    }
}

fn show(stored: CheckpointState) -> Checkpoint {
    let (format, state) = stored.checkpoint.unzip();
    let (start, start_value) = match stored.start {
        Some(Bson::DateTime(date)) => {
            (Timestamp::from_millisecond(date.timestamp_millis()).ok(), None)
        }
        other => (None, other),
    };
    Checkpoint {
        parameters: serde_json::from_str(&stored.parameters).unwrap_or_default(),
        format,
        bytes: state.as_ref().map_or(0, |state| state.len() as u64),
        keyed_bytes: stored.keyed_bytes,
        state: state.as_deref().map(summary).unwrap_or_default(),
        start,
        start_value: start_value.map(Bson::into_relaxed_extjson).unwrap_or_default(),
        updated_at: stored.updated_at,
    }
}

/// Only its plugin understands a state. BSON shows as its plain fields, and all else as text.
fn summary(state: &[u8]) -> Value {
    let document =
        RawDocument::from_bytes(state).ok().filter(|document| eclusa_guard::data(document).is_ok());
    let Some(document) = document else { return json!(excerpt(&String::from_utf8_lossy(state))) };
    let plain = document
        .iter()
        .flatten()
        .filter(|(_, value)| value.as_array().is_none() && value.as_binary().is_none());
    let fields: Document = plain
        .filter_map(|(name, value)| Some((name.to_string(), value.try_into().ok()?)))
        .collect();
    Bson::from(fields).into_relaxed_extjson()
}
