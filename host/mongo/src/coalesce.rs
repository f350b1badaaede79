//! Merges the statements for one key into one write.

mod merger;

use std::collections::HashMap;

use eclusa_core::key::{self, Collation, Equality, Key};
use eclusa_core::message::Effect;
use eclusa_guard::Statement;

use self::merger::{Admission, Merger};
use crate::Failure;
use crate::write::Pending;
use crate::writer::Writer;

/// The last statements for one key, by position. No later statement has that key, so they can still
/// be sent one by one if the server refuses the merged statement.
struct Group<'a> {
    key: Key,
    merger: Merger<'a>,
    /// The last statement that takes effect. The merged write takes its place and its result.
    carrier: usize,
    superseded: Vec<usize>,
    /// The statements that are older than an earlier one in the group.
    stale: Vec<usize>,
}

impl Writer<'_> {
    pub(crate) async fn update_coalesced(
        &self,
        mut pending: Vec<Pending<'_, Statement>>,
    ) -> Result<(), Failure> {
        let collation = match self.ordering_constraint(&pending).await {
            None => return self.update_unless_newer(pending).await,
            Some(Collation::Unknown) => {
                let values = pending.iter().flat_map(|(statement, _)| key::values(statement));
                let texts = values.flat_map(|(_, value)| key::texts(value)).collect();
                let collation = self.database.collation_of(self.target.collection, &texts).await;
                collation.unwrap_or(Collation::Unknown)
            }
            Some(known) => known,
        };
        let mut writes = Vec::from_iter(pending.iter().map(|(statement, _)| Some(*statement)));
        let groups = groups(&pending, &collation);
        let groups =
            Vec::from_iter(groups.filter_map(|group| Some((group.merger.statement()?, group))));
        for (statement, Group { carrier, superseded, stale, .. }) in &groups {
            writes[*carrier] = Some(statement);
            superseded.iter().chain(stale).for_each(|at| writes[*at] = None);
        }
        let effects = pending.iter_mut().map(|(_, effect)| &mut **effect);
        let first =
            writes.into_iter().zip(effects).filter_map(|(write, effect)| Some((write?, effect)));
        let sent = self.update_unless_newer(first.collect()).await;

        for (_, Group { carrier, superseded, stale, .. }) in groups {
            pending[carrier].1.take_if(|effect| matches!(effect, Effect::Rejected(_)));
            let (of_superseded, of_stale) = match &*pending[carrier].1 {
                None => continue,
                Some(
                    none @ (Effect::Skipped | Effect::Updated { matched: 0, upserted: false, .. }),
                ) => (none.clone(), none.clone()),
                Some(_) => (Effect::Coalesced, Effect::Skipped),
            };
            superseded.into_iter().for_each(|at| *pending[at].1 = Some(of_superseded.clone()));
            stale.into_iter().for_each(|at| *pending[at].1 = Some(of_stale.clone()));
        }
        sent?;
        pending.retain(|(_, effect)| effect.is_none());
        self.update_unless_newer(pending).await
    }
}

/// The groups that have more than one statement.
fn groups<'a>(
    pending: &[Pending<'a, Statement>],
    collation: &Collation,
) -> impl Iterator<Item = Group<'a>> + use<'a> {
    let mut by_key = HashMap::<u64, Group>::new();
    for (at, &(statement, _)) in pending.iter().enumerate() {
        let key = Key::of_statement(statement, collation);
        let hash = key.group;
        let same_key =
            by_key.get_mut(&hash).filter(|group| group.key.compare(&key) == Equality::Equal);
        let admitted = same_key.and_then(|group| Some((group.merger.admit(statement)?, group)));
        match admitted {
            Some((Admission::Stale, group)) => group.stale.push(at),
            Some((Admission::Supersedes, group)) => {
                group.superseded.push(std::mem::replace(&mut group.carrier, at));
            }
            None => {
                by_key.remove(&hash);
                let (superseded, stale) = Default::default();
                let group = |merger| Group { key, merger, carrier: at, superseded, stale };
                by_key.extend(Merger::new(statement).map(|merger| (hash, group(merger))));
            }
        }
    }
    by_key.into_values().filter(|group| !(group.superseded.is_empty() && group.stale.is_empty()))
}
