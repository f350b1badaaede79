//! A job whose watermark is a position in the data.
//!
//! A run scans from the floor in (stamp, `_id`) order and takes the first `limit` rows that it has
//! not seen. If that order is the output's too, the scan carries the documents. Otherwise it reads
//! their entries, and the page is then fetched. Rows that [came late](super::look_back) go first.

mod fetch;
mod page;
mod progress;
mod scan;

use eclusa_guard::shared::Trace;
use eclusa_sdk::{Problem, ServerInfo};

use self::page::Page;
use self::progress::Progress;
use super::entry::Identity;
use super::horizon::Rules;
use super::look_back::Late;
use super::output::{Choice, Halt, Output, Rows};
use super::position::{self, Position};
use super::query::{Query, number};
use super::session::{METERED_COMMIT, Session};
use super::stamp::{Kind, Level};
use super::survey::Survey;
use super::watermark::Condition;
use super::{diagnose, recall, start};

/// The most documents in a page. A larger run commits one page after another,
/// which bounds the guest's memory.
const PAGE: u64 = 250_000;

/// The most bytes of `_id`s in a page: half of what one command may hold.
pub(super) const ID_BUDGET: usize = 8 << 20;

/// A stamp up to a day ahead of the server's clock may be right, by a fast clock or a wrong time zone.
/// One beyond that makes no other row late.
const PLAUSIBLE_LEAD: i64 = 86_400_000;

struct Pager<'a> {
    session: &'a Session<'a>,
    condition: &'a Condition,
    identity: Identity,
    /// The paths that a document is set aside by.
    key: Vec<String>,
    query: Query,
    output: Output<'a>,
    rules: Rules,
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
    let mut survey = Survey::take(&session, &pager.query, condition)?;

    let position = match stored {
        Some(position) => Some(position),
        None => start::position(&session, &pager.query, condition, &survey)?,
    };
    let mut count = 0;
    let mut left_some = false;
    if let Some(position) = position {
        let mut progress = Progress::open(&pager, position, checkpoint.as_ref(), &server, &survey)?;
        pager.recall(&mut progress)?;
        (count, left_some) = pager.emit_pages(progress, &mut survey)?;
    }
    if checkpoint.is_none() {
        diagnose::watermark(&session, condition, count == 0);
    }
    match survey.problem().map(|problem| problem.at(collector.query.filter_key())) {
        // A run that fails is not followed at once by the next.
        Some(problem) if left_some => session.run.warn(problem),
        Some(problem) => return Err(problem),
        None => {}
    }
    if left_some {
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
        let key = session.reader.describe(session.collection())?.key;
        let identity = Identity::new(key.as_deref());
        // A row of a view may have no `_id`, and many may share one.
        let key = key.unwrap_or_else(|| match condition.field.as_str() {
            field if field == "_id" || collector.post_collect.is_some() => vec!["_id".into()],
            field => vec![field.into(), "_id".into()],
        });
        let rules = Rules {
            kind: condition.kind,
            now: server.now.timestamp_millis(),
            overlap: collector.overlap,
            remember: collector.remember,
        };
        let page_size = if server.is_metered && !collector.single { METERED_COMMIT } else { PAGE };
        Ok(Self { session, condition, identity, key, query, output, rules, page_size })
    }

    /// Commits pages up to the job's limit. Counts their rows, and says whether any were left.
    fn emit_pages(
        &self,
        mut progress: Progress,
        survey: &mut Survey,
    ) -> Result<(u64, bool), Problem> {
        let limit = self.session.collector.limit();
        let mut late = progress.search(self, self.page_size.min(limit))?;
        let mut count = 0;
        loop {
            let size = self.page_size.min(limit - count);
            let page = self.emit_page(&progress.position, std::mem::take(&mut late), size)?;
            survey.meet(page.visited.iter().map(|entry| &entry.stamp));
            let Page { left_some, is_full, .. } = page;
            let taken = page.fresh.len() as u64;
            let is_last = count + size == limit && is_full || self.output.single;
            count += taken;
            progress.commit(self, page)?;
            if taken == 0 || !left_some || is_last || count >= limit {
                return Ok((count, left_some || progress.has_more()));
            }
        }
    }

    /// The page begins with the `late` rows.
    fn emit_page(&self, position: &Position, late: Vec<Late>, size: u64) -> Result<Page, Problem> {
        // Whole documents are worth scanning only if few are to be skipped, or all must be read.
        let is_worth_it =
            position.seen.len() as u64 <= size / 4 || self.identity == Identity::Content;
        let is_direct = is_worth_it && late.is_empty() && self.is_in_scan_order();
        let mut page = self.scan(position, Page::of_late(late), size, is_direct)?;
        let on_time = self.first_level_on_time(position);
        self.output.set_late(!is_direct && page.has_row_below(on_time));
        while !is_direct && !page.fresh.is_empty() {
            match self.fetch(&page) {
                Err(Halt::TooLarge(_)) if page.halve() => {}
                emitted => return Ok(emitted.map(|()| page)?),
            }
        }
        Ok(page)
    }

    /// A row below this level may be older than one that was handed over.
    fn first_level_on_time(&self, position: &Position) -> Level {
        let has_order_within = matches!(self.condition.kind, Kind::ObjectId | Kind::Timestamp);
        position.newest(&self.rules, PLAUSIBLE_LEAD).saturating_add(has_order_within.into())
    }

    /// Whether a scan's rows are the messages, in their order.
    fn is_in_scan_order(&self) -> bool {
        let order = self.condition.order(1);
        let mut sort = self.query.sort.iter().enumerate();
        !self.output.single
            && self.query.stages.is_none()
            && sort.all(|(n, (path, way))| {
                order.keys().nth(n) == Some(path) && number(way) == Some(1.0)
            })
    }

    /// Has a query bring along what its rows' entries are made of, their content only if `whole`.
    fn trace(&self, query: &mut Query, whole: bool) -> Trace {
        let paths = self.key.iter().map(String::as_str).chain([self.condition.field.as_str()]);
        query.trace(paths.chain(whole.then_some(Trace::WHOLE)))
    }

    /// One that was mended with a newer stamp is left to the scan, or it would come twice.
    fn recall(&self, progress: &mut Progress) -> Result<(), Problem> {
        let recalled = self.session.run.recalled()?;
        if recalled.is_empty() {
            return Ok(());
        }
        let mut query = self.query.clone();
        let trace = self.trace(&mut query, false);
        let rows = Rows::Traced(&trace, &self.key);
        let query = recall::filter(&recalled).map(|filter| query.narrowed(filter));
        let cursor = query.map(|query| self.session.open(&query, None)).transpose()?;
        let mut taken = Vec::new();
        let awaits = progress.position.awaited();
        self.output.set_late(true);
        recall::emit(&self.output, &recalled, cursor, rows, |row| {
            match self.identity.entry(row.as_bytes(), &trace, &self.condition.field) {
                Ok(entry) if entry.stamp.kind() != self.condition.kind => Ok(Choice::Take),
                Ok(entry) if awaits(&entry) => Ok(Choice::Skip),
                Ok(entry) => {
                    taken.push(entry);
                    Ok(Choice::Take)
                }
                Err(problem) => {
                    self.output.set_aside(row.as_bytes(), rows, problem).map(|()| Choice::Skip)
                }
            }
        })?;
        drop(awaits);
        progress.commit_recalled(self, &taken)
    }
}
