//! Avoids duplicates in a time series, which has no unique index to refuse a repeated insert.

use std::collections::HashMap;

use bson::{Document, RawDocument, doc};
use eclusa_bson::raw;
use eclusa_core::Code;
use eclusa_core::key::{Collation, Key};
use eclusa_core::message::Effect;
use tokio::time::sleep;

use crate::write::Pending;
use crate::writer::Writer;
use crate::{Failure, Insert};

const READINGS: usize = 5000;

pub struct TimeSeries {
    /// Reported only to a user who may list collections.
    time_field: Option<String>,
}

impl Writer<'_> {
    /// `None` if the target is not a time series.
    pub(crate) async fn time_series(&self) -> Result<Option<&TimeSeries>, Failure> {
        let ask = async || {
            let listed =
                self.database.listing(self.target.collection).await.map_err(Failure::blocked)?;
            let listed =
                listed.filter(|entry| entry.get_str("type").is_ok_and(|kind| kind == "timeseries"));
            Ok::<_, Failure>(listed.map(|listed| {
                let options =
                    listed.get_document("options").and_then(|all| all.get_document("timeseries"));
                let time_field = options.and_then(|options| options.get_str("timeField")).ok();
                TimeSeries { time_field: time_field.map(Into::into) }
            }))
        };
        Ok(self.target.time_series.get_or_try_init(ask).await?.as_ref())
    }

    /// Waits one timeout for an insert that is in doubt to finish, then counts the readings that it
    /// stored as inserted. Returns whether the target is a time series.
    pub(crate) async fn find_stored_readings(
        &self,
        writes: &mut [Pending<'_, Insert>],
    ) -> Result<bool, Failure> {
        let Some(series) = self.time_series().await? else { return Ok(false) };
        sleep(self.database.connection.timeout).await;
        for part in writes.chunks_mut(READINGS) {
            let stages = vec![doc! { "$match": series.filter(part) }];
            let found = match self.database.aggregate(self.target.collection, stages).await {
                // A duplicate is better than a lost reading.
                Err(problem) if problem.is(Code::PermissionDenied) => break,
                found => found.map_err(Failure::blocked)?,
            };
            let mut stored = HashMap::<_, Vec<_>>::new();
            found.iter().for_each(|reading| stored.entry(id(reading)).or_default().push(reading));
            for (insert, effect) in part {
                let Some(same_id) = stored.get_mut(&id(&insert.document)) else { continue };
                // A time series reorders fields, and `Document` equality ignores their order.
                let parse = |document: &RawDocument| Document::try_from(document).ok();
                let is_ours =
                    |row: &RawDocument| insert.is_derived || parse(row) == parse(&insert.document);
                if let Some(at) = same_id.iter().position(|document| is_ours(document)) {
                    same_id.swap_remove(at);
                    **effect = Some(Effect::Inserted);
                }
            }
        }
        Ok(true)
    }
}

impl TimeSeries {
    /// The time range lets the server skip all but a few buckets.
    fn filter(&self, writes: &[Pending<'_, Insert>]) -> Document {
        let inserts = || writes.iter().map(|(insert, _)| *insert);
        let mut filter = Insert::id_filter(inserts());
        if let Some(field) = &self.time_field {
            let times = || inserts().filter_map(|insert| insert.document.get_datetime(field).ok());
            filter.insert(field, doc! { "$gte": times().min(), "$lte": times().max() });
        }
        filter
    }
}

fn id(document: &RawDocument) -> Option<Key> {
    raw::field(document.as_bytes(), "_id").map(|id| Key::of_value(id, &Collation::Simple))
}
