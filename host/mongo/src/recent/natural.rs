//! Finds recent inserts by the order of storage.
//!
//! The server numbers a collection's documents as it stores them, and can scan them backwards. A
//! number is assigned before its insert commits, so a gap among the newest numbers is checked once
//! more. Updates do not show here, except in the count of write commands.

use std::collections::{BTreeSet, VecDeque};

use bson::{Bson, Document, RawDocument, doc};
use eclusa_core::Result;
use eclusa_guard::Operation;

use super::{Missed, RecentQuery, RecentWrites, unless_refused};
use crate::ReadSession;
use crate::layout::first_result;

/// How many of the newest documents are checked for gaps left by uncommitted inserts.
const NEWEST: i64 = 1000;

/// Extra documents to read, so that inserts between two queries do not force a third query.
const SLACK: i64 = 16;

/// In effect no limit: a scan ends when it meets an old document.
const ALL: i64 = 1 << 40;

#[derive(Clone, Default)]
struct Token {
    /// The collection and the node. Each node of a replica set has its own record numbers.
    numbering: String,
    /// The last number that was looked at.
    last: i64,
    /// The `_id` of a document with that number or a lower one.
    anchor: Bson,
    /// Lower numbers that no document had.
    gaps: Vec<i64>,
    /// The server's process id, with its count of write commands on the collection.
    writes: Option<String>,
}

struct Row {
    number: i64,
    id: Bson,
    is_wanted: bool,
}

impl ReadSession {
    /// `None` if the token is for another numbering, or the documents have no numbers.
    pub(super) async fn read_natural_order(
        &self,
        collection: &str,
        token: Option<&Document>,
        query: &RecentQuery,
    ) -> Result<Option<RecentWrites>> {
        let hello = self.hello().await?;
        let id = self.layout(collection).await?.id;
        let numbering = format!("{} {}", id.unwrap_or_default(), hello.node.unwrap_or_default());
        let former = token.and_then(Token::decode).filter(|token| token.numbering == numbering);
        if token.is_some() && former.is_none() {
            return Ok(None);
        }
        // Read the count first, so that a write which the scans miss changes it afterwards.
        let count = self.count_writes(collection).await?;
        let writes = hello.process.zip(count).map(|(process, count)| format!("{process} {count}"));
        let scan = Scan { session: self, collection, query };
        let Some(top) = scan.newest(1).await? else { return Ok(None) };
        let mut token = Token { numbering, writes, ..Token::at(&top) };
        let Some(former) = former else { return Ok(Some(token.answer(Missed::Possible))) };

        let is_quiet = token.writes.is_some() && token.writes == former.writes;
        if token.last == former.last && is_quiet {
            return Ok(Some(former.answer(Missed::Unlikely)));
        }
        let lowest = former.gaps.iter().copied().fold(former.last + 1, i64::min);
        if token.last < lowest {
            return Ok(Some(token.answer(Missed::Possible)));
        }
        let size = NEWEST.min(token.last - lowest + SLACK);
        let Some(newest) = scan.newest(size).await? else { return Ok(None) };
        let reached =
            newest.last().filter(|_| newest.len() as i64 == size).map_or(0, |row| row.number);
        token = Token { numbering: token.numbering, writes: token.writes, ..Token::at(&newest) };
        let present = BTreeSet::from_iter(newest.iter().map(|row| row.number));
        let first = reached.max(former.last + 1).max(token.last - NEWEST);
        token.gaps = (first..token.last).filter(|number| !present.contains(number)).collect();

        // Keep only the oldest rows, so that the next call can continue after them.
        let mut found = VecDeque::new();
        let mut has_more = false;
        let mut keep = |row: Row| {
            if row.is_wanted && (row.number > former.last || former.gaps.contains(&row.number)) {
                found.push_front(row);
                has_more |= found.len() > query.limit as usize;
                found.truncate(query.limit as usize);
            }
        };
        newest.into_iter().for_each(&mut keep);
        if reached > lowest {
            scan.older(lowest..reached, &former.anchor, keep).await?;
        }
        if let Some(row) = found.back().filter(|_| has_more) {
            let gaps = former.gaps.iter().copied().filter(|gap| *gap > row.number).collect();
            let last = former.last.max(row.number);
            token = Token { last, gaps, writes: None, ..former };
        }
        let inserted = found.into_iter().map(|row| row.id).collect();
        Ok(Some(RecentWrites { inserted, has_more, ..token.answer(Missed::Possible) }))
    }

    /// `None` if the user may not ask. The server does not count the writes of `$merge`.
    async fn count_writes(&self, collection: &str) -> Result<Option<i64>> {
        let stages = [
            doc! { "$collStats": { "latencyStats": {} } },
            doc! { "$project": { "count": "$latencyStats.writes.ops" } },
        ];
        let command = doc! { "aggregate": collection, "pipeline": stages.to_vec(), "cursor": {} };
        let count = |reply: Document| first_result(&reply)?.get_i64("count").ok();
        unless_refused(self.database.command(command).await.map(count))
    }
}

struct Scan<'a> {
    session: &'a ReadSession,
    collection: &'a str,
    query: &'a RecentQuery,
}

impl Scan<'_> {
    /// The last `count` rows, newest first. `None` if the documents have no numbers, as in a
    /// clustered collection.
    async fn newest(&self, count: i64) -> Result<Option<Vec<Row>>> {
        let is_wanted = self.query.bound.as_ref().map(|(path, until)| {
            doc! { "$lte": [format!("${path}"), { "$literal": until }] }
        });
        let mut rows = Vec::new();
        let visit = |row| {
            rows.push(row);
            true
        };
        let are_numbered = self.visit(Document::new(), is_wanted, count, visit).await?;
        Ok(are_numbered.then_some(rows))
    }

    /// Calls `keep` for the rows in `numbers` that are within the bound, and for a few others.
    async fn older(
        &self,
        numbers: std::ops::Range<i64>,
        anchor: &Bson,
        mut keep: impl FnMut(Row),
    ) -> Result<()> {
        // A filter cannot test the number. The second branch matches old rows, which end the scan.
        let filter = self.query.bound.as_ref().map(|(path, until)| {
            doc! { "$or": [{ path: { "$lte": until } }, { "_id": { "$lte": anchor } }] }
        });
        let visit = |row: Row| {
            let should_continue = row.number >= numbers.start;
            if numbers.contains(&row.number) {
                keep(row);
            }
            should_continue
        };
        self.visit(filter.unwrap_or_default(), None, ALL, visit).await.map(drop)
    }

    /// Scans while `visit` returns true. Returns false at a document without a number.
    async fn visit(
        &self,
        filter: Document,
        is_wanted: Option<Document>,
        limit: i64,
        mut visit: impl FnMut(Row) -> bool,
    ) -> Result<bool> {
        let mut projection = doc! { "_id": 1, "number": { "$meta": "recordId" } };
        projection.extend(is_wanted.map(|test| ("is_wanted".into(), test.into())));
        let sort = Some(doc! { "$natural": -1 });
        let find =
            Operation::Find { filter, projection: Some(projection), sort, limit: Some(limit) };
        let mut cursor = self.session.open(self.collection, find).await?;
        while let batch @ [_, ..] = &cursor.next().await?[..] {
            for document in eclusa_guard::split(batch) {
                let Some(row) = Row::read(document?) else { return Ok(false) };
                if !visit(row) {
                    return Ok(true);
                }
            }
        }
        Ok(true)
    }
}

impl Row {
    fn read(document: &RawDocument) -> Option<Self> {
        let field = |name| eclusa_bson::raw::field(document.as_bytes(), name);
        let number = field("number").filter(|raw| raw.kind == bson::spec::ElementType::Int64)?;
        // No query could name an `_id` that is not UTF-8.
        let id = document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok());
        Some(Self {
            number: i64::from_le_bytes(*number.bytes.first_chunk()?),
            is_wanted: id.is_some() && field("is_wanted").is_none_or(|flag| flag.bytes == [1]),
            id: id.unwrap_or_default(),
        })
    }
}

impl Token {
    /// The token after these rows, which come newest first.
    fn at(rows: &[Row]) -> Self {
        let (last, anchor) =
            rows.first().map(|row| (row.number, row.id.clone())).unwrap_or_default();
        Self { last, anchor, ..Self::default() }
    }

    /// The token comes from a guest, so its numbers are validated.
    fn decode(token: &Document) -> Option<Self> {
        let number =
            |value: &Bson| value.as_i64().filter(|number| (0..i64::MAX / 2).contains(number));
        let gaps = token.get_array("gaps").ok()?.iter().take(NEWEST as usize);
        Some(Self {
            numbering: token.get_str("numbering").ok()?.into(),
            last: number(token.get("last")?)?,
            anchor: token.get("anchor")?.clone(),
            gaps: gaps.map(number).collect::<Option<_>>()?,
            writes: token.get_str("writes").ok().map(Into::into),
        })
    }

    fn answer(self, missed: Missed) -> RecentWrites {
        let Self { numbering, last, anchor, gaps, writes } = self;
        let token = doc! { "numbering": numbering, "last": last, "anchor": anchor, "gaps": gaps, "writes": writes };
        RecentWrites { token: Some(doc! { "natural": token }), missed, ..RecentWrites::default() }
    }
}
