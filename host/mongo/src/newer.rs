//! Updates that skip a newer document, and distinguish it from a missing document.

mod condition;
mod guard;

use std::sync::atomic::Ordering::Relaxed;

use eclusa_core::message::Effect;
use eclusa_guard::Statement;

pub(crate) use self::condition::Comparison;
pub use self::guard::Guard;
use crate::Failure;
use crate::write::Pending;
use crate::writer::Writer;

/// After this many two-step statements, check again whether one step would be enough.
const RECHECK_AFTER: usize = 1000;

impl Writer<'_> {
    /// Like [`update`](Self::update), but some statements may have two steps.
    ///
    /// If most documents exist and are older, the second step alone is nearly always enough. So it
    /// is tried first, and only the statements that do not match are sent again with both steps.
    pub(crate) async fn update_unless_newer(
        &self,
        mut writes: Vec<Pending<'_, Statement>>,
    ) -> Result<(), Failure> {
        if !writes.iter().any(|(statement, _)| statement.has_steps()) {
            return self.update(writes).await;
        }
        let mostly_matches = &self.batch_sizes().mostly_matches;
        let mut rest = &mut writes[..];
        while !rest.is_empty() {
            let expects_matches = mostly_matches.load(Relaxed);
            let count = if expects_matches { rest.len() } else { rest.len().min(RECHECK_AFTER) };
            let part = rest.split_off_mut(..count).unwrap_or_default();
            if expects_matches
                && is_monotonic(part)
                && self.ordering_constraint(part).await.is_some()
            {
                self.update_existing(part).await?;
            }
            self.update_in_steps(part).await?;
            let has_matched =
                |entry: &&Pending<_>| matches!(entry.1, Some(Effect::Updated { matched: 1.., .. }));
            mostly_matches.store(2 * part.iter().filter(has_matched).count() > count, Relaxed);
        }
        Ok(())
    }

    /// Sends each statement's second step. A statement that matches nothing gets no effect.
    async fn update_existing(&self, writes: &mut [Pending<'_, Statement>]) -> Result<(), Failure> {
        let updates = Vec::from_iter(writes.iter().map(|(statement, _)| statement.second_step()));
        let effects = writes.iter_mut().map(|(_, effect)| &mut **effect);
        let steps =
            updates.iter().zip(effects).filter_map(|(step, effect)| Some((step.as_ref()?, effect)));
        let sent = self.update(steps.collect()).await;
        for (_, effect) in writes {
            effect.take_if(|effect| matches!(effect, Effect::Updated { matched: 0, .. }));
        }
        sent
    }

    /// Sends the statements that have no effect yet, with all their steps.
    async fn update_in_steps(&self, writes: &mut [Pending<'_, Statement>]) -> Result<(), Failure> {
        let steps_of = |(statement, effect): &Pending<Statement>| match effect {
            Some(_) => None,
            None => statement.guarded(),
        };
        let steps = Vec::from_iter(writes.iter().map(steps_of));
        let mut halves = vec![[None, None]; writes.len()];
        let mut commands = Vec::new();
        for (((statement, effect), steps), halves) in writes.iter_mut().zip(&steps).zip(&mut halves)
        {
            match steps {
                _ if effect.is_some() => {}
                None => commands.push((*statement, &mut **effect)),
                Some(steps) => commands.extend(steps.iter().zip(halves)),
            }
        }
        let sent = self.update(commands).await;
        for ((_, effect), halves) in writes.iter_mut().zip(halves) {
            if let [Some(found), Some(changed)] = halves {
                **effect = Some(combine(found, changed));
            }
        }
        sent
    }
}

/// Whether no statement can lower a document's guard value. A statement that found a newer document
/// then still finds one after later statements, so it may be resent after them.
fn is_monotonic(writes: &[Pending<'_, Statement>]) -> bool {
    let mut guards = writes.iter().map(|(statement, _)| Guard::of(statement));
    let Some(Some(first)) = guards.next() else { return false };
    guards.all(|guard| guard.is_some_and(|guard| guard.is_comparable(first)))
}

fn combine(found: Effect, changed: Effect) -> Effect {
    match (found, changed) {
        (_, refused @ Effect::Rejected(_)) => refused,
        (created @ Effect::Updated { upserted: true, .. }, _) => created,
        (Effect::Updated { matched: 1.., .. }, Effect::Updated { matched: 0, .. }) => {
            Effect::Skipped
        }
        (refused @ Effect::Rejected(_), Effect::Updated { matched: 0, .. }) => refused,
        (_, changed) => changed,
    }
}
