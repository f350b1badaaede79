//! Avoids duplicates in a time series, which has no unique index to refuse a repeated insert.

use std::collections::HashMap;

use bson::{Bson, Document, RawDocument, doc};
use eclusa_bson::raw;
use eclusa_core::key::{Collation, Key};
use eclusa_core::message::Effect;
use eclusa_core::{Code, Problem};
use tokio::time::sleep;

use crate::write::Pending;
use crate::{Database, Disposition, Failure, Insert, Target};

const READINGS: usize = 5000;

pub struct TimeSeries {
    /// Reported only to a user who may list collections.
    time_field: Option<String>,
}

impl Database {
    /// `None` if the target is not a time series.
    pub(crate) async fn time_series<'t>(
        &self,
        target: &'t Target<'_>,
    ) -> Result<Option<&'t TimeSeries>, Failure> {
        let ask = async || {
            let listed = self.listing(target.collection).await.map_err(blocked)?;
            let listed =
                listed.filter(|entry| entry.get_str("type").is_ok_and(|kind| kind == "timeseries"));
            Ok::<_, Failure>(listed.map(|listed| {
                let options =
                    listed.get_document("options").and_then(|all| all.get_document("timeseries"));
                let time_field = options.and_then(|options| options.get_str("timeField")).ok();
                TimeSeries { time_field: time_field.map(Into::into) }
            }))
        };
        Ok(target.time_series.get_or_try_init(ask).await?.as_ref())
    }

    /// Waits one timeout for an insert that is in doubt to finish, then counts the readings that it
    /// stored as inserted. Returns whether the target is a time series.
    pub(crate) async fn find_stored_readings(
        &self,
        target: &Target<'_>,
        writes: &mut [Pending<'_, Insert>],
    ) -> Result<bool, Failure> {
        let Some(series) = self.time_series(target).await? else { return Ok(false) };
        sleep(self.connection.timeout).await;
        for part in writes.chunks_mut(READINGS) {
            let stages = vec![doc! { "$match": series.filter(part) }];
            let found = match self.aggregate(target.collection, stages).await {
                // A duplicate is better than a lost reading.
                Err(problem) if problem.is(Code::PermissionDenied) => break,
                found => found.map_err(blocked)?,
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
        let documents = || writes.iter().map(|(insert, _)| &insert.document);
        let ids = documents().filter_map(|row| Bson::try_from(row.get("_id").ok()??).ok());
        let mut filter = doc! { "_id": { "$in": Vec::from_iter(ids) } };
        if let Some(field) = &self.time_field {
            let times = || documents().filter_map(|document| document.get_datetime(field).ok());
            filter.insert(field, doc! { "$gte": times().min(), "$lte": times().max() });
        }
        filter
    }
}

fn id(document: &RawDocument) -> Option<Key> {
    raw::field(document.as_bytes(), "_id").map(|id| Key::of_value(id, &Collation::Simple))
}

fn blocked(problem: Problem) -> Failure {
    Failure::new(problem, Disposition::Blocked)
}
