//! A run for `eclusa verify`, which names one of a database mirror's collections.

use std::collections::HashMap;

use eclusa_sdk::bson::doc;
use eclusa_sdk::{Job, Problem, Reader, Rereading, Run, problem};

use super::copy::unlimited;
use super::entry;
use super::messages::{Messages, key_of};
use crate::collector::recall::any_key;
use crate::collector::reread::{id, would_match};

pub(super) fn collect(
    job: &Job,
    reader: &Reader,
    run: &Run,
    rereading: &Rereading,
) -> Result<(), Problem> {
    let name = &job.collection;
    let of = entry(reader, name, true)?
        .ok_or_else(|| problem!("job_busy-dropped", name = name.as_str()))?;
    let mut messages = Messages::new(job, run, Some(rereading.time));
    let filter = match rereading.keys.as_deref() {
        Some([]) => return messages.define(&of, !of.is_view()).and_then(|()| messages.flush()),
        Some(keys) => any_key(keys.iter()).unwrap_or_else(|| doc! { "_id": { "$in": [] } }),
        None => doc! {},
    };
    let wanted = rereading.keys.as_deref().unwrap_or_default();
    let mut present = HashMap::<_, Vec<_>>::new();
    let cursor = reader.find(name, &unlimited(doc! { "filter": filter }))?;
    while let Some(batch) = cursor.next_batch()? {
        for document in batch.documents().map(|(document, _)| document.as_bytes()) {
            messages.copy(&of, document)?;
            if !wanted.is_empty() {
                present.entry(id(document)).or_default().push(key_of(&of, document));
            }
        }
    }
    for key in wanted.iter().map(|key| key.as_bytes()) {
        if !present.get(&id(key)).into_iter().flatten().any(|other| would_match(key, other)) {
            messages.delete(name, key)?;
        }
    }
    messages.flush()
}
