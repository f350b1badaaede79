//! Stores a reading once in a time series, which has no unique index to refuse its repeat.

use std::collections::HashMap;

use bson::{Bson, Document, RawDocument, doc};
use eclusa_bson::raw;
use eclusa_core::key::{Collation, Key};
use eclusa_core::message::Effect;
use eclusa_core::{Code, Problem};
use tokio::time::sleep;

use crate::write::Open;
use crate::{Database, Disposition, Failure, Insert, Target};

/// The readings that one query looks for.
const READINGS: usize = 5000;

pub struct TimeSeries {
    /// It is told only to a user who may list collections.
    time_field: Option<String>,
}

impl Database {
    /// `None` if the target is none.
    pub(crate) async fn time_series<'t>(
        &self,
        target: &'t Target<'_>,
    ) -> Result<Option<&'t TimeSeries>, Failure> {
        let ask = async || {
            let listed = self.listing(target.collection).await.map_err(blocked)?;
            let listed =
                listed.filter(|own| own.get_str("type").is_ok_and(|own| own == "timeseries"));
            Ok::<_, Failure>(listed.map(|listed| {
                let options =
                    listed.get_document("options").and_then(|own| own.get_document("timeseries"));
                let time_field = options.and_then(|own| own.get_str("timeField")).ok();
                TimeSeries { time_field: time_field.map(Into::into) }
            }))
        };
        Ok(target.time_series.get_or_try_init(ask).await?.as_ref())
    }

    /// Counts as inserted what an attempt of unknown outcome has stored, once that attempt has had
    /// a timeout to land. Says whether the target is a time series.
    pub(crate) async fn credit_readings(
        &self,
        target: &Target<'_>,
        open: &mut [Open<'_, Insert>],
    ) -> Result<bool, Failure> {
        let Some(series) = self.time_series(target).await? else { return Ok(false) };
        sleep(self.connection.timeout).await;
        for part in open.chunks_mut(READINGS) {
            let stages = vec![doc! { "$match": series.filter(part) }];
            let found = match self.aggregate(target.collection, stages).await {
                // A repeat is better than a loss.
                Err(problem) if problem.is(Code::PermissionDenied) => break,
                found => found.map_err(blocked)?,
            };
            let mut stored = HashMap::<_, Vec<_>>::new();
            found.iter().for_each(|reading| stored.entry(id(reading)).or_default().push(reading));
            for (insert, effect) in part {
                let Some(namesakes) = stored.get_mut(&id(&insert.document)) else { continue };
                // A time series changes the order of fields, which a tree does not compare.
                let tree = |own: &RawDocument| Document::try_from(own).ok();
                let is_ours =
                    |own: &RawDocument| insert.is_derived || tree(own) == tree(&insert.document);
                if let Some(at) = namesakes.iter().position(|own| is_ours(own)) {
                    namesakes.swap_remove(at);
                    **effect = Some(Effect::Inserted);
                }
            }
        }
        Ok(true)
    }
}

impl TimeSeries {
    /// The times let the server leave out all but a few buckets.
    fn filter(&self, open: &[Open<'_, Insert>]) -> Document {
        let documents = || open.iter().map(|(insert, _)| &insert.document);
        let ids = documents().filter_map(|own| Bson::try_from(own.get("_id").ok()??).ok());
        let mut filter = doc! { "_id": { "$in": Vec::from_iter(ids) } };
        if let Some(field) = &self.time_field {
            let times = || documents().filter_map(|own| own.get_datetime(field).ok());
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
