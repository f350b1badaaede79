//! Continues in a collection that was recreated, for example by `$out`, where rows may have new
//! `_id`s.

use std::collections::HashMap;

use eclusa_sdk::bson::Document;
use eclusa_sdk::{Problem, problem};

use super::history::{Range, Row};
use super::{LookBack, STEP};
use crate::collector::entry::Entry;
use crate::collector::output::RowAction;
use crate::collector::stamp::Level;

impl LookBack<'_> {
    /// Treats the current rows as the rows that were handed over at the same level, unless the
    /// level now has a different number of rows or the `_id`s are unchanged. Returns the current
    /// rows from level `tail` on that the history then holds.
    ///
    /// No checkpoint is committed, so the next run repeats this if the run is interrupted.
    pub(in crate::collector) fn remap_rebuilt(
        &mut self,
        tail: Level,
    ) -> Result<Vec<Entry>, Problem> {
        let history = &self.progress.history;
        let mut remapped = Vec::new();
        let mut renamed = 0;
        let mut first = Some(history.start);
        while let Some(from) = first {
            let (mut blocks, last) = history.read_blocks(from, STEP)?;
            first = last.checked_add(1);
            let Some(newest) = blocks.last().and_then(|block| block.rows.last()) else { break };
            let levels = from..=last.min(newest.level);
            let mut present = HashMap::<_, Vec<_>>::new();
            let mut in_tail = Vec::new();
            self.timeline.scan(&levels, Document::new(), |entry| {
                if let Some(row) = Row::of(&entry) {
                    present.entry(row.level).or_default().push(row.group);
                    in_tail.extend((row.level >= tail).then_some((row.group, entry)));
                }
                Ok(RowAction::Take)
            })?;

            let known = Range::of(&blocks, last);
            if present.values().flatten().all(|group| known.find(*group).is_empty()) {
                let mut former = HashMap::<_, Vec<_>>::new();
                let rows = blocks.iter_mut().flat_map(|block| &mut block.rows);
                rows.for_each(|row| former.entry(row.level).or_default().push(row));
                for (level, groups) in present {
                    let rows = former.remove(&level).filter(|rows| rows.len() == groups.len());
                    renamed += rows.as_ref().map_or(0, Vec::len);
                    for (row, group) in rows.into_iter().flatten().zip(groups) {
                        *row = Row { level, group, tag: None };
                    }
                }
                blocks.iter().for_each(|block| history.rewrite(block));
                self.timeline.session.run.commit(None, None)?;
            }
            let known = Range::of(&blocks, last);
            in_tail.retain(|(group, _)| !known.find(*group).is_empty());
            remapped.extend(in_tail.into_iter().map(|(_, entry)| entry));
        }
        if renamed > 0 {
            let session = self.timeline.session;
            let (name, job) = (session.collection(), session.collector.job.name.as_str());
            let warning = problem!("source_replaced-ids", name = name, job = job, count = renamed);
            session.run.warn(warning);
        }
        self.progress.pace.is_owed = true;
        self.is_rebuilt = true;
        Ok(remapped)
    }
}
