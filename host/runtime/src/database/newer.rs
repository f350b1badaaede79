//! Updates that leave a newer document alone, and tell that apart from one that is absent.

use eclusa_guard::Statement;

use super::write::Open;
use super::{Database, Failure, Target};
use crate::message::Effect;
use crate::store::Fence;

impl Database {
    /// As [`update`](Self::update), with each statement that has two steps sent in those.
    pub(super) async fn update_unless_newer(
        &self,
        target: &Target<'_>,
        open: Vec<Open<'_, Statement>>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let mut guarded: Vec<_> =
            open.iter().map(|(statement, _)| Some((statement.guarded()?, [None, None]))).collect();
        let (mut steps, mut outcomes) = (Vec::new(), Vec::new());
        for ((statement, effect), guarded) in open.into_iter().zip(&mut guarded) {
            match guarded {
                None => steps.push((statement, effect)),
                Some((statements, effects)) => {
                    steps.extend(statements.iter().zip(effects));
                    outcomes.push(effect);
                }
            }
        }
        let sent = self.update(target, steps, fence).await;
        for (outcome, (_, [found, changed])) in
            outcomes.into_iter().zip(guarded.into_iter().flatten())
        {
            *outcome = found.zip(changed).map(combine);
        }
        sent
    }
}

fn combine((found, changed): (Effect, Effect)) -> Effect {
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
