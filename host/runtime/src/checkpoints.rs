//! Shows and repairs a collector's state.

use bson::{Bson, Document, RawDocument};
use eclusa_core::{JobId, JobName, Result, Role, excerpt};
use eclusa_engine::collect;
use eclusa_store::{
    CheckpointState, MAX_SET_ASIDE, Parked, Progress, SHOWN_CHECKPOINTS, SetAside, SetAsideRow,
    Unmarked,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Runtime;

/// A collector's checkpoints and unfinished work.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Checkpoints {
    /// The 100 checkpoints that moved most recently.
    pub checkpoints: Vec<Checkpoint>,
    /// Documents whose post-collect update waits until their messages are delivered.
    pub waiting: u64,
    /// Documents whose post-collect update is still to do.
    pub owed: u64,
    /// Documents whose post-collect update the server refused, or waits for a dead message.
    pub parked: u64,
    /// The first 20 parked documents.
    pub parked_documents: Vec<Parked>,
    /// Documents that were set aside, because they could not be turned into messages.
    pub set_aside: u64,
    /// Up to 20 of the documents that were set aside.
    pub set_aside_documents: Vec<SetAside>,
}

/// A collector's progress for one set of parameter values.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Checkpoint {
    /// The parameter values; null stands for all sets that have no checkpoint yet.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub parameters: Value,
    /// The plugin's version number for the format of its state.
    pub format: Option<u32>,
    /// A summary of that state, for people to read.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub state: Value,
    /// The size of that state, in bytes.
    pub bytes: u64,
    /// The size of the plugin's keyed state, such as what a watermark remembers for its look-back.
    pub keyed_bytes: u64,
    /// Where the next run starts, after a reset to a date.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub start: Option<Timestamp>,
    /// Where the next run starts after a reset to any other value, in Extended JSON.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub start_value: Value,
    /// When the checkpoint last moved.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub updated_at: Timestamp,
}

impl Runtime {
    /// A collector's checkpoints, and the post-collect updates that it owes.
    pub async fn checkpoints(&self, collector: &str) -> Result<Checkpoints> {
        self.checkpoints_of(&self.find_collector(collector).await?.id).await
    }

    /// Resets a collector's checkpoint, for one set of `parameters` or for all. Documents that were
    /// already collected may be collected again.
    ///
    /// `start` is `None` for the beginning, or text as an operator types it: a date, or a number,
    /// an ObjectId or a timestamp for a watermark of that type.
    ///
    /// Fails with `usage_invalid` if `start` is not of the watermark's type, or with
    /// `parameter_invalid` or `parameter_missing` if the parameters do not fit.
    pub async fn reset_checkpoint_to<'s>(
        &self,
        collector: &str,
        parameters: Option<&Map<String, Value>>,
        start: impl Into<Option<&'s str>>,
    ) -> Result<()> {
        let (job, parameters) = self.checkpoint_id(collector, parameters).await?;
        let start = match start.into() {
            Some(text) => Some(collect::start(
                &*self.host.job(Role::Collector, &collector.parse()?).await?,
                text,
            )?),
            None => None,
        };
        let mut before = self.host.store.checkpoints.latest(&job, SHOWN_CHECKPOINTS).await?;
        before.retain(|row| parameters.as_ref().is_none_or(|wanted| row.parameters == *wanted));
        let values =
            parameters.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let after =
            json!({ "parameters": values, "to": start.clone().map(Bson::into_relaxed_extjson) });
        let before = json!({ "checkpoints": Vec::from_iter(before.into_iter().map(show)) });
        let audit_event =
            self.audit_event("checkpoint.reset").within(collector).before(before).after(after);
        self.host.store.checkpoints.reset(&job, parameters, start, audit_event).await
    }

    /// Binds a collector's checkpoints to its current source, and keeps their positions. Use it
    /// after `checkpoint_mismatch` or `source_replaced`, if the same data has only moved.
    pub async fn keep_checkpoint(&self, collector: &str) -> Result<()> {
        self.host.invalidate_snapshots();
        let job = self.host.job(Role::Collector, &collector.parse()?).await?;
        collect::keep(&self.host, &job, self.audit_event("checkpoint.keep").within(collector)).await
    }

    /// Makes the next run try again to mark the parked documents. Returns their number.
    pub async fn retry_owed(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("owed.retry").within(collector);
        let job = self.find_collector(collector).await?.id;
        self.host.store.checkpoints.retry_parked(&job, audit_event).await
    }

    /// Drops the owed and parked post-collect updates, and returns the number of their documents.
    /// Documents that still match are collected again. Updates that wait for a message are kept.
    pub async fn discard_owed(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("owed.discard").within(collector);
        let job = self.find_collector(collector).await?.id;
        self.host.store.checkpoints.discard_marks(&job, audit_event).await
    }

    /// Returns every document that a collector has set aside and skipped.
    pub async fn set_aside(&self, collector: &str) -> Result<Vec<SetAside>> {
        let job = self.find_collector(collector).await?.id;
        let (_, rows) = self.host.store.checkpoints.set_aside(&job, MAX_SET_ASIDE).await?;
        Ok(rows.into_iter().map(SetAsideRow::show).collect())
    }

    /// Makes the next run collect the documents that were set aside, in their state at that time.
    /// Returns their number. A document that still fails is set aside again.
    pub async fn retry_set_aside(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("set_aside.retry").within(collector);
        let job = self.find_collector(collector).await?.id;
        self.host.store.checkpoints.recall_set_aside(&job, audit_event).await
    }

    /// Forgets and counts the documents that were set aside. A later run may set them aside again.
    pub async fn discard_set_aside(&self, collector: &str) -> Result<u64> {
        let audit_event = self.audit_event("set_aside.discard").within(collector);
        let job = self.find_collector(collector).await?.id;
        self.host.store.checkpoints.discard_set_aside(&job, audit_event).await
    }

    pub(crate) async fn checkpoints_of(&self, job: &JobId) -> Result<Checkpoints> {
        Ok(Checkpoints::of(self.host.store.checkpoints.progress(job).await?))
    }

    async fn checkpoint_id(
        &self,
        collector: &str,
        parameters: Option<&Map<String, Value>>,
    ) -> Result<(JobId, Option<String>)> {
        let name: JobName = collector.parse()?;
        let application = self.host.application(&name.application).await?;
        let job = application.job(Role::Collector, &name)?;
        let id = application.ids.queue(Role::Collector, &name).id;
        let Some(given) = parameters else { return Ok((id, None)) };
        let checkpoint_id = match self.host.job(Role::Collector, &name).await {
            Ok(bound) => collect::checkpoint_id(&self.host, &bound, given).await?,
            Err(_) => collect::checkpoint_id_as_given(&id, &application.config, job, given)?,
        };
        Ok((id, Some(checkpoint_id.parameters)))
    }
}

impl Checkpoints {
    pub(crate) fn of(
        Progress { checkpoints, unmarked, set_aside: (count, rows) }: Progress,
    ) -> Self {
        let Unmarked { waiting, owed, parked, first_parked } = unmarked;
        Self {
            checkpoints: checkpoints.into_iter().map(show).collect(),
            waiting,
            owed,
            parked,
            parked_documents: first_parked,
            set_aside: count as u64,
            set_aside_documents: rows.into_iter().map(SetAsideRow::show).collect(),
        }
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

/// Summarises a plugin's opaque state: BSON without its arrays and binaries, or else as text.
fn summary(state: &[u8]) -> Value {
    let document =
        RawDocument::from_bytes(state).ok().filter(|document| eclusa_guard::data(document).is_ok());
    let Some(document) = document else { return json!(excerpt(&String::from_utf8_lossy(state))) };
    let fields = document.iter().flatten();
    let plain =
        fields.filter(|(_, value)| value.as_array().is_none() && value.as_binary().is_none());
    let owned = plain.filter_map(|(name, value)| Some((name.to_string(), value.try_into().ok()?)));
    Bson::from(owned.collect::<Document>()).into_relaxed_extjson()
}
