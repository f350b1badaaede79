//! Looks at the suspects again, until each is cleared or is known to be wrong.
//!
//! A suspect is wrong if its source was the same before and after the destination was read, and no
//! message for it was on its way in between.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use eclusa_core::{Problem, Result, problem};
use indexmap::IndexSet;

use super::Verifier;
use super::destination::Destination;
use super::expected::{Content, Fault, NO_TIME};
use super::suspects::{Suspect, Suspects};
use super::underway::Passage;

/// Suspects that are looked at, and repaired, at a time.
const GROUP: usize = 1000;

/// A document that changes and changes back during one look seems to have stood still, so there
/// are two, this far apart.
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// What one look shows of a suspect that it does not clear.
enum Seen {
    /// Its source has changed since it was last read.
    Changing,
    /// With the reason, if no message can mend it.
    Wrong(Fault, Option<Problem>),
}

impl Verifier {
    /// The extra ones come first, since a missing one may need a key that they hold.
    pub(super) async fn settle(
        &self,
        destination: &Destination,
        mut all: [Suspects; 2],
    ) -> Result<()> {
        for is_last in [false, true] {
            if all.iter().all(Suspects::is_empty) {
                break;
            }
            if is_last {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            let under_way = self.under_way(destination).await?;
            for (suspects, is_of_source) in all.iter_mut().zip([false, true]) {
                let mut lineup = std::mem::take(suspects).line_up()?;
                while let group = lineup.take(GROUP)?
                    && !group.is_empty()
                {
                    let mut mendable = Vec::new();
                    for (suspect, seen) in self.look(destination, group).await? {
                        match (seen, under_way.get(&suspect.target.hash)) {
                            (_, Some(Passage::InFlight)) => {
                                self.report.lock().waiting += u64::from(is_of_source)
                            }
                            _ if !is_last => suspects.add(&suspect)?,
                            (Seen::Changing, _) => {
                                self.report.lock().waiting += u64::from(is_of_source)
                            }
                            (Seen::Wrong(fault, _), Some(Passage::Blocked(entry))) => {
                                let problem = problem!(
                                    entry,
                                    job = self.checkpoint_id.job,
                                    name = destination.job.config.name
                                );
                                self.differs(
                                    destination,
                                    &suspect.target.key,
                                    fault,
                                    Some(problem),
                                );
                            }
                            (Seen::Wrong(fault, obstacle), None) => {
                                let obstacle = obstacle.filter(|_| self.repairs);
                                let mends = self.repairs && obstacle.is_none();
                                self.differs(destination, &suspect.target.key, fault, obstacle);
                                mendable.extend(mends.then_some(suspect));
                            }
                        }
                    }
                    self.repair(destination, mendable).await?;
                }
            }
        }
        Ok(())
    }

    /// Reads the destination, then the source. Each suspect that is left has its new digest.
    async fn look(
        &self,
        destination: &Destination,
        group: Vec<Suspect>,
    ) -> Result<Vec<(Suspect, Seen)>> {
        let stored =
            destination.stored(&Vec::from_iter(group.iter().map(|one| &one.target))).await?;
        let mut expected = HashMap::new();
        let mut refused = HashSet::new();
        let mut source = self.reread(Some(keys(&group)), NO_TIME);
        while let Some(batch) = source.next_keyed().await? {
            let planned = destination.plan(&batch).await?;
            // A delete for another spelling of the same key comes after the document.
            for (_, own) in planned.expected {
                expected.entry(own.target.hash).or_insert(own.content);
            }
            refused
                .extend(planned.rejected.iter().map(|(message, _)| batch.keys[*message].clone()));
        }
        refused.extend(source.set_aside.into_iter().map(|(key, _)| key));

        let judge = |mut suspect: Suspect| {
            let own = expected.get(&suspect.target.hash);
            // Only a mirror is to lose what its source has lost.
            let is_absent = destination.is_mirror() && !refused.contains(&suspect.key);
            let content = own.or(is_absent.then_some(&Content::Absent))?;
            let fault = content.judge(stored.at(&suspect.target))?;
            if std::mem::replace(&mut suspect.digest, content.digest()) != suspect.digest {
                return Some((suspect, Seen::Changing));
            }
            let obstacle = match (own, &fault) {
                (_, Fault::Repeated) => Some(problem!("verify_unmended-repeated")),
                (Some(Content::Inserted(_)), Fault::Different(_)) => {
                    Some(problem!("verify_unmended-insert"))
                }
                (None, _) => Some(problem!("verify_unmended-extra")),
                _ => None,
            };
            Some((suspect, Seen::Wrong(fault, obstacle)))
        };
        Ok(group.into_iter().filter_map(judge).collect())
    }
}

/// Those of their sources, each once.
pub(super) fn keys(suspects: &[Suspect]) -> Vec<Vec<u8>> {
    IndexSet::<_>::from_iter(suspects.iter().map(|suspect| suspect.key.clone()))
        .into_iter()
        .collect()
}
