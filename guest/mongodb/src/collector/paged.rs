//! A job whose watermark is a position in the data.
//!
//! A run scans from the floor in (stamp, `_id`) order and takes the first `limit` rows that it has
//! not seen. If the output has the same order, the scan reads whole documents. Otherwise the scan
//! reads only entries, and a second query fetches the page. [Late rows](super::look_back) go first.

mod fetch;
mod page;
mod progress;
mod scan;

use eclusa_bson::Trace;
use eclusa_sdk::{Problem, ServerInfo};

use self::page::Page;
use self::progress::Progress;
use super::entry::Identity;
use super::horizon::HorizonRules;
use super::look_back::LateGroup;
use super::output::{EmitError, Output, RowAction, RowKind};
use super::position::{self, Position};
use super::query::{Query, number};
use super::sample::DateSample;
use super::session::{METERED_COMMIT, Session};
use super::stamp::{Kind, Level};
use super::watermark::Condition;
use super::{diagnose, recall, start};

/// The most documents in a page. A larger run commits one page after another,
/// which bounds the guest's memory.
const PAGE: u64 = 250_000;

/// The most bytes of `_id`s in a page: half of what one command may hold.
pub(super) const ID_BUDGET: usize = 8 << 20;

/// A stamp up to a day ahead of the server's clock may come from a fast clock or a wrong time zone.
/// A stamp further ahead is ignored when deciding whether other rows are late.
const MAX_CLOCK_SKEW: i64 = 86_400_000;

struct Pager<'a> {
    session: &'a Session<'a>,
    condition: &'a Condition,
    identity: Identity,
    /// The paths that identify a document when it is set aside.
    key: Vec<String>,
    query: Query,
    output: Output<'a>,
    rules: HorizonRules,
    page_size: u64,
}

pub(super) fn collect(mut session: Session, condition: &Condition) -> Result<(), Problem> {
    let collector = session.collector;
    let (stored, checkpoint) = session.position()?.unzip();
    if stored.as_ref().is_some_and(|position| position.floor.kind() != condition.kind) {
        return Err(position::unreadable());
    }
    let server = session.reader.server_info()?;
    session.set_clock(server.now);
    let pager = Pager::new(&session, condition, &server)?;
    let mut date_sample = DateSample::read(&session, &pager.query, condition)?;

    let position = match stored {
        Some(position) => Some(position),
        None => start::position(&session, &pager.query, condition, &date_sample)?,
    };
    let mut count = 0;
    let mut has_more_rows = false;
    if let Some(position) = position {
        let mut progress =
            Progress::open(&pager, position, checkpoint.as_ref(), &server, &date_sample)?;
        pager.recall(&mut progress)?;
        (count, has_more_rows) = pager.emit_pages(progress, &mut date_sample)?;
    }
    if checkpoint.is_none() {
        diagnose::watermark(&session, condition, count == 0);
    }
    match date_sample.problem().map(|problem| problem.at(collector.query.filter_key())) {
        // While rows remain, only warn: the next run would not start at once after a failure.
        Some(problem) if has_more_rows => session.run.warn(problem),
        Some(problem) => return Err(problem),
        None => {}
    }
    if has_more_rows {
        session.run.more();
    }
    Ok(())
}

impl<'a> Pager<'a> {
    fn new(
        session: &'a Session<'a>,
        condition: &'a Condition,
        server: &ServerInfo,
    ) -> Result<Self, Problem> {
        let collector = session.collector;
        let (query, output) = session.prepare()?;
        let key = session.describe()?.key;
        let identity = Identity::new(key.as_deref());
        // A row of a view may have no `_id`, and many may share one.
        let key = key.unwrap_or_else(|| match condition.field.as_str() {
            field if field == "_id" || collector.post_collect.is_some() => vec!["_id".into()],
            field => vec![field.into(), "_id".into()],
        });
        let rules = HorizonRules {
            kind: condition.kind,
            now: server.now.timestamp_millis(),
            overlap: collector.overlap,
            remember: collector.remember,
        };
        let page_size = if server.is_metered && !collector.single { METERED_COMMIT } else { PAGE };
        Ok(Self { session, condition, identity, key, query, output, rules, page_size })
    }

    /// Commits pages up to the job's limit. Returns the number of rows, and whether more rows
    /// remain.
    fn emit_pages(
        &self,
        mut progress: Progress,
        date_sample: &mut DateSample,
    ) -> Result<(u64, bool), Problem> {
        let limit = self.session.collector.limit();
        let mut late = progress.search(self, self.page_size.min(limit))?;
        let mut count = 0;
        loop {
            let size = self.page_size.min(limit - count);
            let page = self.emit_page(&progress.position, std::mem::take(&mut late), size)?;
            date_sample.observe(page.visited.iter().map(|entry| &entry.stamp));
            let Page { has_more_rows, is_full, .. } = page;
            let taken = page.new_rows.len() as u64;
            let is_last = count + size == limit && is_full || self.output.single;
            count += taken;
            progress.commit(self, page)?;
            if taken == 0 || !has_more_rows || is_last || count >= limit {
                return Ok((count, has_more_rows || progress.has_more()));
            }
        }
    }

    /// The page begins with the `late` rows.
    fn emit_page(
        &self,
        position: &Position,
        late: Vec<LateGroup>,
        size: u64,
    ) -> Result<Page, Problem> {
        // Scan whole documents only if few rows will be skipped, or if tags need the content
        // anyway.
        let is_cheap = position.seen.len() as u64 <= size / 4 || self.identity == Identity::Content;
        let is_direct = is_cheap && late.is_empty() && self.is_in_scan_order();
        let mut page = self.scan(position, Page::of_late(late), size, is_direct)?;
        let on_time = self.first_level_on_time(position);
        self.output.set_late(!is_direct && page.has_row_below(on_time));
        while !is_direct && !page.new_rows.is_empty() {
            match self.fetch(&page) {
                Err(EmitError::TooLarge(_)) if page.halve() => {}
                emitted => return Ok(emitted.map(|()| page)?),
            }
        }
        Ok(page)
    }

    /// A row below this level may be older than one that was handed over.
    fn first_level_on_time(&self, position: &Position) -> Level {
        let has_order_within = matches!(self.condition.kind, Kind::ObjectId | Kind::Timestamp);
        position.newest(&self.rules, MAX_CLOCK_SKEW).saturating_add(has_order_within.into())
    }

    /// Whether the scan's rows can be emitted directly, as messages in the right order.
    fn is_in_scan_order(&self) -> bool {
        let order = self.condition.order(1);
        let mut sort = self.query.sort.iter().enumerate();
        !self.output.single
            && self.query.stages.is_none()
            && sort.all(|(n, (path, direction))| {
                order.keys().nth(n) == Some(path) && number(direction) == Some(1.0)
            })
    }

    /// Rewrites a query to return the fields that entries need. `whole` adds the whole content.
    fn trace(&self, query: &mut Query, whole: bool) -> Trace {
        let paths = self.key.iter().map(String::as_str).chain([self.condition.field.as_str()]);
        query.trace(paths.chain(whole.then_some(Trace::WHOLE)))
    }

    /// Emits the recalled documents. A document that was fixed and now has a newer stamp is left to
    /// the scan, or it would be emitted twice.
    fn recall(&self, progress: &mut Progress) -> Result<(), Problem> {
        let recalled = self.session.run.recalled()?;
        if recalled.is_empty() {
            return Ok(());
        }
        let mut query = self.query.clone();
        let trace = self.trace(&mut query, false);
        let rows = RowKind::Traced(&trace, &self.key);
        let query = recall::filter(&recalled).map(|filter| query.narrowed(filter));
        let cursor = query.map(|query| self.session.open(&query, None)).transpose()?;
        let mut taken = Vec::new();
        let will_scan = progress.position.will_scan();
        self.output.set_late(true);
        recall::emit(&self.output, &recalled, cursor, rows, |row| {
            match self.identity.entry(row.as_bytes(), &trace, &self.condition.field) {
                Ok(entry) if entry.stamp.kind() != self.condition.kind => Ok(RowAction::Take),
                Ok(entry) if will_scan(&entry) => Ok(RowAction::Skip),
                Ok(entry) => {
                    taken.push(entry);
                    Ok(RowAction::Take)
                }
                Err(problem) => {
                    self.output.set_aside(row.as_bytes(), rows, problem).map(|()| RowAction::Skip)
                }
            }
        })?;
        drop(will_scan);
        progress.commit_recalled(self, &taken)
    }
}
