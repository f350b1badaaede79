//! Writes the statements of one key as one.

mod merger;

use std::collections::HashMap;

use eclusa_core::Fence;
use eclusa_core::key::{self, Collation, Equality, Key};
use eclusa_core::message::Effect;
use eclusa_guard::Statement;

use self::merger::{Admission, Merger};
use crate::write::Open;
use crate::{Database, Failure, Target};

/// The last statements of one key, by their positions. Nothing for that key follows them, so they
/// can still go singly after the server has refused their merger.
struct Group<'a> {
    key: Key,
    merger: Merger<'a>,
    /// The last that takes effect. The merged write goes in its place, and is credited to it.
    carrier: usize,
    superseded: Vec<usize>,
    /// Those that are older than one before them.
    stale: Vec<usize>,
}

impl Database {
    pub(crate) async fn update_coalesced(
        &self,
        target: &Target<'_>,
        mut open: Vec<Open<'_, Statement>>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let collation = match self.ordering_constraint(target, &open).await {
            None => return self.update_unless_newer(target, open, fence).await,
            Some(Collation::Unknown) => {
                let values = open.iter().flat_map(|(statement, _)| key::values(statement));
                let texts = values.flat_map(|(_, value)| key::texts(value)).collect();
                self.collation_of(target.collection, &texts).await.unwrap_or(Collation::Unknown)
            }
            Some(known) => known,
        };
        let mut writes = Vec::from_iter(open.iter().map(|(statement, _)| Some(*statement)));
        let groups = groups(&open, &collation);
        let groups = Vec::from_iter(groups.filter_map(|own| Some((own.merger.statement()?, own))));
        for (statement, Group { carrier, superseded, stale, .. }) in &groups {
            writes[*carrier] = Some(statement);
            superseded.iter().chain(stale).for_each(|at| writes[*at] = None);
        }
        let effects = open.iter_mut().map(|(_, effect)| &mut **effect);
        let first =
            writes.into_iter().zip(effects).filter_map(|(own, effect)| Some((own?, effect)));
        let sent = self.update_unless_newer(target, first.collect(), fence).await;

        for (_, Group { carrier, superseded, stale, .. }) in groups {
            open[carrier].1.take_if(|effect| matches!(effect, Effect::Rejected(_)));
            let (of_superseded, of_stale) = match &*open[carrier].1 {
                None => continue,
                Some(
                    none @ (Effect::Skipped | Effect::Updated { matched: 0, upserted: false, .. }),
                ) => (none.clone(), none.clone()),
                Some(_) => (Effect::Coalesced, Effect::Skipped),
            };
            superseded.into_iter().for_each(|at| *open[at].1 = Some(of_superseded.clone()));
            stale.into_iter().for_each(|at| *open[at].1 = Some(of_stale.clone()));
        }
        sent?;
        open.retain(|(_, effect)| effect.is_none());
        self.update_unless_newer(target, open, fence).await
    }
}

/// Those of more than one statement.
fn groups<'a>(
    open: &[Open<'a, Statement>],
    collation: &Collation,
) -> impl Iterator<Item = Group<'a>> + use<'a> {
    let mut by_key = HashMap::<u64, Group>::new();
    for (at, &(statement, _)) in open.iter().enumerate() {
        let key = Key::of_statement(statement, collation);
        let hash = key.group;
        let own = by_key.get_mut(&hash).filter(|own| own.key.compare(&key) == Equality::Equal);
        let admitted = own.and_then(|own| Some((own.merger.admit(statement)?, own)));
        match admitted {
            Some((Admission::Stale, group)) => group.stale.push(at),
            Some((Admission::Supersedes, group)) => {
                group.superseded.push(std::mem::replace(&mut group.carrier, at));
            }
            None => {
                by_key.remove(&hash);
                let group = |merger| Group {
                    key,
                    merger,
                    carrier: at,
                    superseded: Vec::new(),
                    stale: Vec::new(),
                };
                by_key.extend(Merger::new(statement).map(|merger| (hash, group(merger))));
            }
        }
    }
    by_key.into_values().filter(|group| !(group.superseded.is_empty() && group.stale.is_empty()))
}
