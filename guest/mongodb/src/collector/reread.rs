//! A run for `eclusa verify`. It emits each document's current message, and ignores the checkpoint.

use std::collections::HashMap;

use eclusa_bson::raw;
use eclusa_sdk::bson::{Document, doc, rawdoc};
use eclusa_sdk::{Problem, Rereading, problem};

use super::output::{Output, RowAction, RowKind};
use super::query::{ALL, Query};
use super::recall::any_key;
use super::session::Session;
use super::watch::{self, EventFormat, Pipeline};
use super::watermark::{NOW, Scan};

pub(super) fn collect(mut session: Session, rereading: &Rereading) -> Result<(), Problem> {
    let collector = session.collector;
    if collector.names().any(|name| name == NOW) {
        session.set_clock(session.reader.now()?);
    }
    let (query, output) = session.prepare()?;
    let output = Output { is_keyed: true, ..output };
    let filter = match &rereading.keys {
        // The filter matches nothing if none of the keys can be used in a query.
        Some(keys) => any_key(keys.iter()).unwrap_or_else(|| doc! { "_id": { "$in": [] } }),
        None => Document::new(),
    };
    match &collector.scan {
        &Scan::Changes { pre_images, .. } => {
            events(&session, &Pipeline::new(&query)?, &output, filter, rereading, pre_images)
        }
        // A job without a watermark never hands over more than its first `limit` rows.
        Scan::Plain if rereading.keys.is_none() => {
            rows(&session, query, &output, collector.limit())
        }
        scan => {
            let of_kinds = scan.conditions().iter().map(|condition| {
                (condition.field.clone(), doc! { "$type": condition.kind.alias() }.into())
            });
            let query = query.narrowed(filter).narrowed(of_kinds.collect());
            rows(&session, Query { sort: Document::new(), ..query }, &output, ALL)
        }
    }
}

fn rows(session: &Session, mut query: Query, output: &Output, limit: u64) -> Result<(), Problem> {
    let key = session.key_paths()?;
    let trace = query.trace(key.iter().map(String::as_str));
    let count =
        output.emit_all(&session.open(&query, Some(limit))?, RowKind::Traced(&trace, &key))?;
    if count == limit && session.collector.limit.is_none() {
        session.run.warn(problem!("limit_reached", limit = limit).at("limit"));
    }
    Ok(())
}

fn events(
    session: &Session,
    pipeline: &Pipeline,
    output: &Output,
    filter: Document,
    rereading: &Rereading,
    pre_images: bool,
) -> Result<(), Problem> {
    let database = session.reader.server_info()?.database;
    let scan = [doc! { "$match": filter }];
    let mut stages = watch::as_copies(session, pipeline, scan, &database, rereading.time)?;
    stages.push(doc! { "$limit": ALL as i64 });
    let cursor = session.aggregate(stages)?;
    let rows = |operation| RowKind::Events(EventFormat { operation: Some(operation), pre_images });
    // A watch that filters out deletes emits nothing for a deleted document.
    let wanted = rereading.keys.as_deref().filter(|_| pipeline.takes_deletes()).unwrap_or_default();
    let mut present = HashMap::<_, Vec<_>>::new();
    output.emit(&cursor, rows("copy"), |row| {
        if !wanted.is_empty() {
            let key = rows("copy").key(row.as_bytes()).unwrap_or_default();
            present.entry(id(&key)).or_default().push(key);
        }
        Ok(RowAction::Take)
    })?;
    let mut deletes = output.buffer(rows("delete"));
    for key in wanted {
        let mut same_id = present.get(&id(key.as_bytes())).into_iter().flatten();
        if !same_id.any(|other| would_match(key.as_bytes(), other)) {
            let event = rawdoc! { "documentKey": key.clone(), "wallTime": rereading.time };
            deletes.push(&event, None)?;
        }
    }
    deletes.finish().map(drop)
}

pub(super) fn id(key: &[u8]) -> Option<Vec<u8>> {
    raw::field(key, "_id").map(|id| id.bytes.to_vec())
}

/// A delete cannot require a shard key field to be absent, so null in `key` matches any value.
pub(super) fn would_match(key: &[u8], other: &[u8]) -> bool {
    raw::fields(key)
        .all(|part| part.1 == raw::Value::NULL || raw::fields(other).any(|field| field == part))
}
