//! A job without a watermark: the query, then `limit` on its output.

use eclusa_bson::Trace;
use eclusa_guard::key;
use eclusa_sdk::bson::{RawDocument, doc};
use eclusa_sdk::{Problem, problem};
use indexmap::IndexSet;

use super::entry::Id;
use super::loop_guard::LoopGuard;
use super::output::{self, EmitError, Output, RowAction, RowKind};
use super::paged::ID_BUDGET;
use super::query::Query;
use super::session::Session;
use super::watermark::NOW;

pub(super) fn collect(mut session: Session) -> Result<(), Problem> {
    let collector = session.collector;
    if collector.names().any(|name| name == NOW) {
        session.set_clock(session.reader.now()?);
    }
    let marks = collector.post_collect.is_some();
    if marks {
        // Recalled documents are still unmarked, so the query finds them without help.
        session.run.recalled()?;
    }
    // Only marks need the full key, and learning the key takes extra requests.
    let key = if marks { session.key_paths()? } else { vec!["_id".into()] };
    let (mut query, output) = session.prepare()?;
    let loop_guard =
        LoopGuard::new(collector.post_collect.as_ref(), output.post_collect.as_ref(), &query);
    let trace = query.trace(key.iter().map(String::as_str).chain(loop_guard.paths()));
    let rows = RowKind::Traced(&trace, &key);
    let mut first = None;
    let check = &mut |row: &RawDocument| {
        if marks && first.is_none() {
            first = rows.key(row.as_bytes()).and_then(|key| key::decode(&key));
        }
        loop_guard.check(row.as_bytes(), &trace).map(|()| RowAction::Take)
    };
    let has_more_rows = if marks && query.has_stage("$unwind") {
        emit_whole_sources(&session, &query, &output, rows, check)?
    } else {
        emit_rows(&session, &query, &output, rows, check)?
    };
    output.commit(None)?;
    // Check the first marked document now, so that this run reports a mark that had no effect.
    if let Some(first) = first {
        let cursor = session.open(&query.narrowed(key::equal(&first)), Some(1))?;
        output::visit(&cursor, |row| {
            loop_guard.check(row.as_bytes(), &trace).map(|()| RowAction::Stop)
        })?;
    }

    if has_more_rows && collector.drains {
        session.run.more();
    } else if has_more_rows && collector.limit.is_none() {
        session.run.warn(problem!("limit_reached", limit = collector.limit()).at("limit"));
    }
    Ok(())
}

/// Emits up to `limit` results, and says whether there were more.
fn emit_rows(
    session: &Session,
    query: &Query,
    output: &Output,
    rows: RowKind,
    check: &mut impl FnMut(&RawDocument) -> Result<RowAction, Problem>,
) -> Result<bool, Problem> {
    let mut limit = session.collector.limit();
    loop {
        let mut count = 0;
        let emitted = output.emit(&session.open(query, Some(limit + 1))?, rows, |row| {
            count += 1;
            if count > limit { Ok(RowAction::Stop) } else { check(row) }
        });
        match emitted {
            // The rows that do not fit stay unmarked, for the next run.
            Err(EmitError::TooLarge(_)) if session.collector.drains && count > 1 => {
                limit = count - 1
            }
            emitted => return Ok(emitted.map(|_| count > limit)?),
        }
    }
}

/// Emits every row of the documents behind the first `limit` rows. Cutting at the
/// limit itself could mark a document whose other rows were never handed over.
fn emit_whole_sources(
    session: &Session,
    query: &Query,
    output: &Output,
    rows: RowKind,
    check: &mut impl FnMut(&RawDocument) -> Result<RowAction, Problem>,
) -> Result<bool, Problem> {
    let limit = session.collector.limit();
    let open = |last_stage, limit| {
        let mut query = query.clone();
        query.stages.get_or_insert_default().push(last_stage);
        session.open(&query, limit)
    };
    let mut ids = IndexSet::new();
    let mut count = 0;
    let mut bytes = 0;
    let mut has_more_rows = false;
    output::visit(&open(doc! { "$project": { "_id": 1 } }, Some(limit + 1))?, |row| {
        has_more_rows = count == limit || bytes > ID_BUDGET;
        if has_more_rows {
            return Ok(RowAction::Stop);
        }
        count += 1;
        match Id::of(row.as_bytes()) {
            Ok(id) => {
                bytes += if ids.contains(&id) { 0 } else { id.size() };
                ids.insert(id);
            }
            Err(problem) => {
                let by_id = RowKind::Traced(&Trace::new("guest", ["_id"]), &["_id".into()]);
                output.set_aside(row.as_bytes(), by_id, problem)?;
            }
        }
        Ok(RowAction::Take)
    })?;

    while !ids.is_empty() {
        let filter = Id::filter(&ids)?;
        match output.emit(&open(doc! { "$match": filter }, None)?, rows, &mut *check) {
            Err(EmitError::TooLarge(_)) if ids.len() > 1 => ids.truncate(ids.len() / 2),
            emitted => return Ok(emitted.map(|_| has_more_rows)?),
        }
        has_more_rows = true;
    }
    Ok(false)
}
