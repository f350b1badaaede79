//! Recent inserts, by the order of storage.
//!
//! The server numbers the documents of a collection as it stores them, and can scan them from the
//! last backwards. A number is drawn before its insert ends, so one that is absent among the newest
//! is looked for once more. Updates leave no trace here, except in a count of the write commands.

use std::collections::{BTreeSet, VecDeque};

use bson::{Bson, Document, RawDocument, doc};
use eclusa_core::Result;
use eclusa_guard::Operation;

use super::{Missed, RecentQuery, RecentWrites, unless_refused};
use crate::ReadSession;

/// The newest documents, among which an insert that has not ended can leave a gap.
const NEWEST: i64 = 1000;

/// The documents that may be stored between two queries, which would otherwise need a third.
const SLACK: i64 = 16;

/// A scan is given up when it meets an old document, and not by its limit.
const ALL: i64 = 1 << 40;

#[derive(Clone, Default)]
struct Token {
    /// What the numbers belong to. Each node of a replica set has its own.
    numbering: String,
    /// The last number that was looked at.
    last: i64,
    /// The `_id` of a document with that number or a lower one.
    anchor: Bson,
    /// Lower numbers that no document had.
    gaps: Vec<i64>,
    /// The server's process, with its count of the collection's write commands.
    writes: Option<String>,
}

struct Row {
    number: i64,
    id: Bson,
    /// Whether it is within the query's bound.
    is_wanted: bool,
}

impl ReadSession {
    /// `None` if the token is for other numbers, or the documents have none.
    pub(super) async fn stored_last(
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
        // It is read first, so that a write which the scans miss changes it afterwards.
        let count = self.count_writes(collection).await?;
        let writes = hello.process.zip(count).map(|(process, count)| format!("{process} {count}"));
        let scan = Scan { reading: self, collection, query };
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

        // Only the oldest are kept, so that the next call can go on from them.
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

    /// `None` if the user may not ask. The server leaves the writes of `$merge` out.
    async fn count_writes(&self, collection: &str) -> Result<Option<i64>> {
        let stages = [
            doc! { "$collStats": { "latencyStats": {} } },
            doc! { "$project": { "count": "$latencyStats.writes.ops" } },
        ];
        let command = doc! { "aggregate": collection, "pipeline": stages.to_vec(), "cursor": {} };
        let count = |reply: Document| {
            let rows = reply.get_document("cursor").ok()?.get_array("firstBatch").ok()?;
            rows.first()?.as_document()?.get_i64("count").ok()
        };
        unless_refused(self.database.command(command).await.map(count))
    }
}

struct Scan<'a> {
    reading: &'a ReadSession,
    collection: &'a str,
    query: &'a RecentQuery,
}

impl Scan<'_> {
    /// From the last backwards. `None` if the documents are not numbered, as those of a clustered
    /// collection are not.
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

    /// Shows `keep` those with these numbers that are within the bound, and a few others.
    async fn older(
        &self,
        numbers: std::ops::Range<i64>,
        anchor: &Bson,
        mut keep: impl FnMut(Row),
    ) -> Result<()> {
        // A filter cannot name a number. The second branch matches old documents, which end the scan.
        let filter = self.query.bound.as_ref().map(|(path, until)| {
            doc! { "$or": [{ path: { "$lte": until } }, { "_id": { "$lte": anchor } }] }
        });
        let visit = |row: Row| {
            let goes_on = row.number >= numbers.start;
            if numbers.contains(&row.number) {
                keep(row);
            }
            goes_on
        };
        self.visit(filter.unwrap_or_default(), None, ALL, visit).await.map(drop)
    }

    /// Goes on while `visit` says so. False if it meets a document without a number.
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
        let mut cursor = self.reading.open(self.collection, find).await?;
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
        let number = field("number").filter(|own| own.kind == bson::spec::ElementType::Int64)?;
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
    /// Past these rows, of which the newest is the first.
    fn at(rows: &[Row]) -> Self {
        let (last, anchor) =
            rows.first().map(|row| (row.number, row.id.clone())).unwrap_or_default();
        Self { last, anchor, ..Self::default() }
    }

    /// A guest keeps the token, so its numbers are checked.
    fn decode(token: &Document) -> Option<Self> {
        let number =
            |value: &Bson| value.as_i64().filter(|number| (0..i64::MAX / 2).contains(number));
        Some(Self {
            numbering: token.get_str("numbering").ok()?.into(),
            last: number(token.get("last")?)?,
            anchor: token.get("anchor")?.clone(),
            gaps: token
                .get_array("gaps")
                .ok()?
                .iter()
                .take(NEWEST as usize)
                .map(number)
                .collect::<Option<_>>()?,
            writes: token.get_str("writes").ok().map(Into::into),
        })
    }

    fn answer(self, missed: Missed) -> RecentWrites {
        let Self { numbering, last, anchor, gaps, writes } = self;
        let token = doc! { "numbering": numbering, "last": last, "anchor": anchor, "gaps": gaps, "writes": writes };
        RecentWrites { token: Some(doc! { "natural": token }), missed, ..RecentWrites::default() }
    }
}
