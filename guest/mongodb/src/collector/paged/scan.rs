//! Reads from the floor up, a group of twins at a time, until a page is full.

use std::borrow::Cow;
use std::collections::HashMap;

use eclusa_bson::Trace;
use eclusa_sdk::bson::{Document, RawDocument, doc};
use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Cursor, Problem, Source, problem};

use super::Pager;
use super::page::Page;
use crate::collector::entry::{Entry, Id, Identity, Tag};
use crate::collector::output::{MessageBuffer, RowKind};
use crate::collector::position::Position;
use crate::collector::query::Query;
use crate::collector::stamp::{Level, Stamp};

struct Scanner<'a> {
    pager: &'a Pager<'a>,
    trace: &'a Trace,
    /// The tags of the twins that were handed over.
    seen: &'a HashMap<(&'a Stamp, &'a Id), Vec<Tag>>,
    size: u64,
    /// Whether the scan emits the new rows as it reads them.
    is_direct: bool,
    /// A row below this level is late.
    on_time: Level,
    page: Page,
}

struct Row<'b, 'c> {
    entry: Entry,
    document: Cow<'b, RawDocument>,
    source: Source<'c>,
}

impl Pager<'_> {
    pub(super) fn scan(
        &self,
        position: &Position,
        initial: Page,
        size: u64,
        is_direct: bool,
    ) -> Result<Page, Problem> {
        let projection = match (&self.identity, is_direct) {
            (Identity::Id | Identity::ShardKey(_), false) => doc! { "_id": 1 },
            _ => self.query.projection.clone(),
        };
        let mut query = Query::find(self.query.filter.clone(), projection, self.condition.order(1));
        let trace = self.trace(&mut query, true);
        let mut seen = HashMap::<_, Vec<_>>::new();
        for entry in &position.seen {
            seen.entry(entry.group()).or_default().push(entry.tag);
        }
        let ranges = position.ranges(&self.condition.field)?;

        // Read one extra row, to learn whether more rows remain.
        let mut limit = size + position.seen.len() as u64 + 1;
        let on_time = self.first_level_on_time(position);
        loop {
            let (trace, seen, page) = (&trace, &seen, initial.clone());
            let scanner = Scanner { pager: self, trace, seen, size, is_direct, on_time, page };
            let page = scanner.read(&query, &ranges, limit).map_err(|p| self.with_index_hint(p))?;
            if !(page.has_more_rows && page.new_rows.is_empty()) {
                return Ok(page);
            }
            // One group of twins, or the rows that were set aside, used up the limit.
            limit = limit.saturating_mul(4);
        }
    }

    /// Names the index to create if the server refuses to sort without one, as Cosmos DB does.
    pub(super) fn with_index_hint(&self, problem: Problem) -> Problem {
        let cause = problem.detail("cause").and_then(Value::as_str).unwrap_or_default();
        let keywords = ["index", "order by", "order-by", "sort", "$expr"];
        if problem.code() != "query_refused"
            || !keywords.iter().any(|keyword| cause.to_lowercase().contains(keyword))
        {
            return problem;
        }
        let collection = Value::from(self.session.collection());
        let order = self.condition.order(1);
        let keys = Vec::from_iter(order.keys().map(|path| format!("{}: 1", Value::from(&**path))));
        let command =
            format!("db.getCollection({collection}).createIndex({{{}}})", keys.join(", "));
        problem!("index_needed", cause = cause, command = command)
    }
}

impl Scanner<'_> {
    /// Reads the ranges in order, up to `limit` rows in total.
    fn read(mut self, query: &Query, ranges: &[Document], mut limit: u64) -> Result<Page, Problem> {
        for range in ranges {
            let cursor = self.pager.session.open(&query.narrowed(range.clone()), Some(limit))?;
            limit -= self.read_range(&cursor, limit)?;
            if self.page.has_more_rows {
                break;
            }
        }
        Ok(self.page)
    }

    fn read_range(&mut self, cursor: &Cursor, limit: u64) -> Result<u64, Problem> {
        let Pager { identity, condition, output, key, .. } = self.pager;
        let rows = RowKind::Traced(self.trace, key);
        let mut buffer = output.buffer(rows);
        let mut carried = Vec::new();
        let mut count = 0;
        'cursor: while let Some(batch) = cursor.next_batch()? {
            let mut twins: Vec<Row> = std::mem::take(&mut carried);
            for (document, source) in batch.documents() {
                count += 1;
                let entry = match identity.entry(document.as_bytes(), self.trace, &condition.field)
                {
                    Ok(entry) => entry,
                    Err(problem) => {
                        output.set_aside(document.as_bytes(), rows, problem)?;
                        continue;
                    }
                };
                let ends_group =
                    twins.first().is_some_and(|twin| twin.entry.group() != entry.group());
                if ends_group && !self.add_group(&mut twins, &mut buffer)? {
                    break 'cursor;
                }
                twins.push(Row { entry, document: document.into(), source });
            }
            carried = twins.into_iter().map(Row::into_owned).collect();
        }
        if count >= limit && !self.page.has_more_rows {
            // The limit may have cut the last group short.
            self.page.has_more_rows = true;
            self.page.is_full = true;
        } else if !carried.is_empty() {
            self.add_group(&mut carried, &mut buffer)?;
        }
        buffer.finish().map(|_| count.min(limit))
    }

    /// Moves a whole group to the page. Returns false if the group does not fit.
    fn add_group<'c>(
        &mut self,
        twins: &mut Vec<Row<'_, 'c>>,
        buffer: &mut MessageBuffer<'_, 'c>,
    ) -> Result<bool, Problem> {
        let tags = twins.iter().map(|row| row.entry.tag);
        let seen = self.seen.get(&twins[0].entry.group());
        let are_new = seen.map(|seen| self.pager.identity.find_new(seen, tags));
        let is_new = |index: usize| are_new.as_ref().is_none_or(|are_new| are_new[index]);
        if !self.page.admits((0..twins.len()).filter(|index| is_new(*index)).count(), self.size) {
            return Ok(false);
        }
        for (index, Row { entry, document, source }) in twins.drain(..).enumerate() {
            if is_new(index) && self.is_direct {
                // The rows are in ascending order, so no late row follows a row that is on time.
                if self.on_time > Level::MIN {
                    let is_late = entry.stamp.level() < Some(self.on_time);
                    buffer.set_late(is_late)?;
                    self.on_time = if is_late { self.on_time } else { Level::MIN };
                }
                buffer.push(&document, Some(source))?;
            }
            self.page.add(entry, is_new(index));
        }
        Ok(true)
    }
}

impl<'c> Row<'_, 'c> {
    fn into_owned(self) -> Row<'static, 'c> {
        let Self { entry, document, source } = self;
        Row { entry, document: Cow::Owned(document.into_owned()), source }
    }
}
