//! A job whose watermark is a position in the data.
//!
//! A run scans from the floor in (stamp, `_id`) order and takes the first `limit` rows that it has
//! not seen. If that order is the output's too, the scan carries the documents. Otherwise it reads
//! their entries, and the page is then fetched.

mod fetch;
mod page;
mod scan;

use eclusa_guard::shared::Trace;
use eclusa_sdk::Problem;

use self::page::Page;
use super::entry::Identity;
use super::horizon::Rules;
use super::output::{Choice, Halt, Output, Rows};
use super::position::{self, Position};
use super::query::{Query, number};
use super::session::{METERED_COMMIT, Session};
use super::survey::Survey;
use super::watermark::{Condition, NOW};
use super::{diagnose, recall, start};

/// The most documents in a page. A larger run commits one page after another,
/// which bounds the guest's memory.
const PAGE: u64 = 250_000;

/// The most bytes of `_id`s in a page: half of what one command may hold.
pub(super) const ID_BUDGET: usize = 8 << 20;

struct Pager<'a> {
    session: &'a Session<'a>,
    condition: &'a Condition,
    identity: Identity,
    /// The paths that a document is set aside by.
    key: Vec<String>,
    query: Query,
    output: Output<'a>,
}

pub(super) fn collect(mut session: Session, condition: &Condition) -> Result<(), Problem> {
    let collector = session.collector;
    let stored = session.position()?;
    if stored.as_ref().is_some_and(|position| position.floor.kind() != condition.kind) {
        return Err(position::unreadable());
    }
    let server = session.reader.server_info()?;
    let now = server.now.timestamp_millis();
    session.bind_date(NOW, now.saturating_sub(collector.overlap.millis()));
    let rules = Rules {
        kind: condition.kind,
        now,
        overlap: collector.overlap,
        remember: collector.remember,
    };
    let pager = Pager::new(&session, condition)?;
    let mut survey = Survey::take(&session, &pager.query, condition)?;

    let page_size = if server.is_metered && !collector.single { METERED_COMMIT } else { PAGE };
    let is_first = stored.is_none();
    let position = match stored {
        Some(position) => Some(position),
        None => start::position(&session, &pager.query, condition, &survey)?,
    };
    let mut count = 0;
    let mut left_some = false;
    if let Some(mut position) = position {
        position.identify_by(&pager.identity);
        pager.recall(&position)?;
        (count, left_some) = pager.emit_pages(position, page_size, &rules, &mut survey)?;
    }
    if is_first {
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
    fn new(session: &'a Session<'a>, condition: &'a Condition) -> Result<Self, Problem> {
        let (query, output) = session.prepare()?;
        let key = session.reader.describe(session.collection())?.key;
        let identity = Identity::new(key.as_deref());
        // A row of a view may have no `_id`, and many may share one.
        let key = key.unwrap_or_else(|| match condition.field.as_str() {
            field if field == "_id" || session.collector.post_collect.is_some() => {
                vec!["_id".into()]
            }
            field => vec![field.into(), "_id".into()],
        });
        Ok(Self { session, condition, identity, key, query, output })
    }

    /// Commits pages up to the job's limit. Counts their rows, and says whether any were left.
    fn emit_pages(
        &self,
        mut position: Position,
        page_size: u64,
        rules: &Rules,
        survey: &mut Survey,
    ) -> Result<(u64, bool), Problem> {
        let limit = self.session.collector.limit();
        let mut count = 0;
        loop {
            let size = page_size.min(limit - count);
            let page = self.emit_page(&position, size)?;
            survey.meet(page.visited.iter().map(|entry| &entry.stamp));
            if page.fresh.is_empty() {
                return Ok((count, false));
            }
            let is_last = count + size == limit && page.is_full || self.output.single;
            count += page.fresh.len() as u64;
            let warning = position.advance(page.visited, !page.left_some, rules);
            self.output.commit(Some(position.encode()))?;
            if let Some(warning) = warning {
                self.session.run.warn(warning);
            }
            if !page.left_some || is_last || count >= limit {
                return Ok((count, page.left_some));
            }
        }
    }

    fn emit_page(&self, position: &Position, size: u64) -> Result<Page, Problem> {
        // Whole documents are worth scanning only if few are to be skipped, or all must be read.
        let is_worth_it =
            position.seen.len() as u64 <= size / 4 || self.identity == Identity::Content;
        let is_direct = is_worth_it && self.is_in_scan_order();
        let mut page = self.scan(position, size, is_direct)?;
        while !is_direct && !page.fresh.is_empty() {
            match self.fetch(&page) {
                Err(Halt::TooLarge(_)) if page.halve() => {}
                emitted => return Ok(emitted.map(|()| page)?),
            }
        }
        Ok(page)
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
    fn recall(&self, position: &Position) -> Result<(), Problem> {
        let recalled = self.session.run.recalled()?;
        if recalled.is_empty() {
            return Ok(());
        }
        let mut query = self.query.clone();
        let trace = self.trace(&mut query, false);
        let rows = Rows::Traced(&trace, &self.key);
        let query = recall::filter(&recalled).map(|filter| query.narrowed(filter));
        let cursor = query.map(|query| self.session.open(&query, None)).transpose()?;
        recall::emit(&self.output, &recalled, cursor, rows, |row| {
            match self.identity.entry(row.as_bytes(), &trace, &self.condition.field) {
                Ok(entry)
                    if entry.stamp.kind() == self.condition.kind && position.awaits(&entry) =>
                {
                    Ok(Choice::Skip)
                }
                Ok(_) => Ok(Choice::Take),
                Err(problem) => {
                    self.output.set_aside(row.as_bytes(), rows, problem).map(|()| Choice::Skip)
                }
            }
        })?;
        self.output.commit(None)
    }
}
