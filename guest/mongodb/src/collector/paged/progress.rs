//! The state that a paged job commits: its position and its look-back.

use std::collections::HashSet;

use eclusa_sdk::{Checkpoint, Problem, ServerInfo};

use super::Pager;
use super::page::Page;
use crate::collector::entry::Entry;
use crate::collector::horizon::EPOCH_SECONDS;
use crate::collector::look_back::{LateGroup, LookBack, LookBackLimit, StampSource, Timeline};
use crate::collector::position::Position;
use crate::collector::sample::DateSample;
use crate::collector::stamp::Level;

pub(super) struct Progress<'a> {
    pub(super) position: Position,
    look_back: Option<LookBack<'a>>,
    /// Whether the checkpoint must be committed even if no row is handed over.
    is_outdated: bool,
}

impl<'a> Progress<'a> {
    /// Fails if the source was replaced and the stamps may be a sequence, because a sequence would
    /// restart. Epoch seconds count as a sequence unless `overlap` or `look_back` is a duration.
    pub(super) fn open(
        pager: &Pager<'a>,
        mut position: Position,
        stored: Option<&Checkpoint>,
        server: &ServerInfo,
        date_sample: &DateSample,
    ) -> Result<Self, Problem> {
        let Pager { session, condition, identity, key, query, rules, .. } = pager;
        position.set_identity(identity);
        let unit = position.unit(rules);
        let is_configured_as_time = rules.overlap.millis() > 0
            || matches!(session.collector.look_back, LookBackLimit::Millis(_));
        let is_time = unit.is_some_and(|unit| unit != EPOCH_SECONDS || is_configured_as_time);
        if let Some(problem) = session.run.source_replaced().filter(|_| !is_time) {
            return Err(problem);
        }
        let is_replaced = session.is_source_replaced();
        let timeline = Timeline {
            session,
            stamp_source: StampSource::Field {
                condition,
                date_sample: date_sample.clone(),
                filter: query.filter.clone(),
            },
            identity: identity.clone(),
            key: key.clone(),
            content: query.projection.clone(),
            ceiling: Level::MAX,
        };
        let mut look_back = LookBack::open(timeline, stored, position.first_level(), server, unit)?;
        match &mut look_back {
            Some(look_back) if look_back.is_new => look_back.record(&position.seen)?,
            Some(look_back) if is_replaced => {
                let remapped = look_back.remap_rebuilt(position.floor_level())?;
                // The collection may still be loading, so keep the entries that it does not have
                // yet.
                let groups: HashSet<_> = remapped.iter().map(Entry::digest).collect();
                position.seen.retain(|entry| !groups.contains(&entry.digest()));
                position.seen.extend(remapped);
            }
            _ => {}
        }
        Ok(Self { position, look_back, is_outdated: is_replaced })
    }

    pub(super) fn search(
        &mut self,
        pager: &Pager,
        max_rows: u64,
    ) -> Result<Vec<LateGroup>, Problem> {
        let Some(look_back) = &mut self.look_back else { return Ok(Vec::new()) };
        look_back
            .search(&self.position.passed_range(&pager.condition.field, &pager.rules)?, max_rows)
    }

    /// Moves the position past an emitted page. An empty page is committed only if other state
    /// changed.
    pub(super) fn commit(&mut self, pager: &Pager, mut page: Page) -> Result<(), Problem> {
        let is_due =
            self.is_outdated || self.look_back.as_ref().is_some_and(LookBack::wants_commit);
        if page.new_rows.is_empty() && !is_due {
            return Ok(());
        }
        if let Some(look_back) = &mut self.look_back {
            look_back.record(page.new_entries())?;
            page.postponed.iter().for_each(|level| look_back.postpone_levels(*level..=*level));
        }
        let has_new_rows = page.new_rows.last().is_some_and(|last| *last >= page.late);
        let scanned = page.visited.split_off(page.late);
        let advance = || self.position.advance(scanned, !page.has_more_rows, &pager.rules);
        let warning = has_new_rows.then(advance).flatten();
        self.save(pager, page.has_more_rows)?;
        // The look-back finds the rows that did not fit into the position.
        if let Some(warning) = warning
            && (self.look_back.is_none() || warning.code() != "watermark_overflow")
        {
            pager.session.run.warn(warning);
        }
        Ok(())
    }

    pub(super) fn commit_recalled(
        &mut self,
        pager: &Pager,
        entries: &[Entry],
    ) -> Result<(), Problem> {
        self.look_back.iter_mut().try_for_each(|look_back| look_back.record_once(entries))?;
        self.save(pager, false)
    }

    pub(super) fn has_more(&self) -> bool {
        self.look_back.as_ref().is_some_and(LookBack::has_more)
    }

    fn save(&mut self, pager: &Pager, has_backlog: bool) -> Result<(), Problem> {
        self.is_outdated = false;
        pager.output.commit(Some(self.position.checkpoint(self.look_back.as_mut(), has_backlog)?))
    }
}
