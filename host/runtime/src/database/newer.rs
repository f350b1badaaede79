//! Updates that leave a newer document alone, and tell that apart from one that is absent.

mod guard;

use std::sync::atomic::Ordering::Relaxed;

use eclusa_guard::Statement;

pub(super) use self::guard::Guard;
use super::update::Latitude;
use super::write::Open;
use super::{Database, Failure, Target};
use crate::message::Effect;
use crate::store::Fence;

impl Database {
    /// As [`update`](Self::update), for statements of which some may have two steps.
    ///
    /// Where documents mostly exist and are older, the second step alone nearly always does. So it
    /// is tried first, and only what it does not match goes again with both.
    pub(super) async fn update_unless_newer(
        &self,
        target: &Target<'_>,
        mut open: Vec<Open<'_, Statement>>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let steps = Vec::from_iter(open.iter().map(|(statement, _)| statement.guarded()));
        if steps.iter().all(Option::is_none) {
            return self.update(target, open, fence).await;
        }
        let strides = self.strides.of(target.collection);
        let may_try = strides.mostly_matches.load(Relaxed)
            && only_rises(&open)
            && self.latitude(target, &open).await != Latitude::InOrder;
        if may_try {
            let seconds = steps.iter().flatten().map(|[_, second]| second);
            let effects = open.iter_mut().map(|(_, effect)| &mut **effect);
            let sent = self.update(target, seconds.zip(effects).collect(), fence).await;
            for (_, effect) in &mut open {
                effect.take_if(|own| matches!(own, Effect::Updated { matched: 0, .. }));
            }
            sent?;
        }
        self.update_in_steps(target, &mut open, &steps, fence).await?;
        let has_matched =
            |own: &&Open<_>| matches!(own.1, Some(Effect::Updated { matched: 1.., .. }));
        let matched = open.iter().filter(has_matched).count();
        strides.mostly_matches.store(2 * matched > open.len(), Relaxed);
        Ok(())
    }

    /// Sends those that have no effect yet. `steps` has an entry for each of `open`.
    async fn update_in_steps(
        &self,
        target: &Target<'_>,
        open: &mut [Open<'_, Statement>],
        steps: &[Option<[Statement; 2]>],
        fence: &Fence,
    ) -> Result<(), Failure> {
        let mut halves = vec![[None, None]; open.len()];
        let mut commands = Vec::new();
        for (((statement, effect), steps), halves) in open.iter_mut().zip(steps).zip(&mut halves) {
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
