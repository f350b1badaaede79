//! Updates that leave a newer document alone, and tell that apart from one that is absent.

mod condition;
mod guard;

use std::sync::atomic::Ordering::Relaxed;

use eclusa_core::Fence;
use eclusa_core::message::Effect;
use eclusa_guard::Statement;

pub(crate) use self::condition::Comparison;
pub use self::guard::Guard;
use crate::write::Open;
use crate::{Database, Failure, Target};

/// After this many statements in two steps, it looks again at whether one would do.
const RECONSIDER: usize = 1000;

impl Database {
    /// As [`update`](Self::update), for statements of which some may have two steps.
    ///
    /// Where documents mostly exist and are older, the second step alone nearly always does. So it
    /// is tried first, and only what it does not match goes again with both.
    pub(crate) async fn update_unless_newer(
        &self,
        target: &Target<'_>,
        mut open: Vec<Open<'_, Statement>>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        if !open.iter().any(|(statement, _)| statement.has_steps()) {
            return self.update(target, open, fence).await;
        }
        let mostly_matches = &self.batch_sizes.of(target.collection).mostly_matches;
        let mut rest = &mut open[..];
        while !rest.is_empty() {
            let is_hopeful = mostly_matches.load(Relaxed);
            let count = if is_hopeful { rest.len() } else { rest.len().min(RECONSIDER) };
            let part = rest.split_off_mut(..count).unwrap_or_default();
            if is_hopeful
                && only_rises(part)
                && self.ordering_constraint(target, part).await.is_some()
            {
                self.update_existing(target, part, fence).await?;
            }
            self.update_in_steps(target, part, fence).await?;
            let has_matched =
                |own: &&Open<_>| matches!(own.1, Some(Effect::Updated { matched: 1.., .. }));
            mostly_matches.store(2 * part.iter().filter(has_matched).count() > count, Relaxed);
        }
        Ok(())
    }

    /// Sends the second step of each, and leaves those that match nothing without an effect.
    async fn update_existing(
        &self,
        target: &Target<'_>,
        open: &mut [Open<'_, Statement>],
        fence: &Fence,
    ) -> Result<(), Failure> {
        let seconds = Vec::from_iter(open.iter().map(|(statement, _)| statement.second_step()));
        let effects = open.iter_mut().map(|(_, effect)| &mut **effect);
        let steps =
            seconds.iter().zip(effects).filter_map(|(own, effect)| Some((own.as_ref()?, effect)));
        let sent = self.update(target, steps.collect(), fence).await;
        for (_, effect) in open {
            effect.take_if(|own| matches!(own, Effect::Updated { matched: 0, .. }));
        }
        sent
    }

    /// Sends those that have no effect yet.
    async fn update_in_steps(
        &self,
        target: &Target<'_>,
        open: &mut [Open<'_, Statement>],
        fence: &Fence,
    ) -> Result<(), Failure> {
        let steps_of = |(statement, effect): &Open<Statement>| match effect {
            Some(_) => None,
            None => statement.guarded(),
        };
        let steps = Vec::from_iter(open.iter().map(steps_of));
        let mut halves = vec![[None, None]; open.len()];
        let mut commands = Vec::new();
        for (((statement, effect), steps), halves) in open.iter_mut().zip(&steps).zip(&mut halves) {
            match steps {
                _ if effect.is_some() => {}
                None => commands.push((*statement, &mut **effect)),
                Some(steps) => commands.extend(steps.iter().zip(halves)),
            }
        }
        let sent = self.update(target, commands, fence).await;
        for ((_, effect), halves) in open.iter_mut().zip(halves) {
            if let [Some(found), Some(changed)] = halves {
                **effect = Some(combine(found, changed));
            }
        }
        sent
    }
}

/// Whether no statement can lower a document's value. One that found a newer document then still
/// does after later ones, so it may go again behind them.
fn only_rises(open: &[Open<'_, Statement>]) -> bool {
    let mut guards = open.iter().map(|(statement, _)| Guard::of(statement));
    let Some(Some(first)) = guards.next() else { return false };
    guards.all(|own| own.is_some_and(|own| own.is_comparable(first)))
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
