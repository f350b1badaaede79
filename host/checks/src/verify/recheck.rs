//! Checks the suspects again, until each is cleared or is known to be wrong.
//!
//! A suspect is wrong if its source was the same before and after the destination was read, and no
//! message for it was in flight in between.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use eclusa_core::{Problem, Result, problem};
use indexmap::IndexSet;

use super::destination::Destination;
use super::expected::{Content, FAKE_NOW, Fault};
use super::in_flight::Progress;
use super::suspects::{Suspect, Suspects};
use super::{Comparison, is_archive};

const GROUP_SIZE: usize = 1000;

/// A document that changes and changes back during one check seems unchanged, so there are two
/// checks, this far apart.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The result of one check for a suspect that is not cleared.
enum Outcome {
    /// The source document has changed since it was last read.
    Changing,
    /// Has the reason, if no message can repair the document.
    Wrong(Fault, Option<Problem>),
}

impl Comparison {
    /// Extra documents come first, since a missing document may need a key that they hold.
    pub(super) async fn settle(
        &self,
        destination: &Destination,
        mut all: [Suspects; 2],
    ) -> Result<()> {
        let job = &self.collector.config.name;
        let name = &destination.job.config.name;
        for is_last in [false, true] {
            if all.iter().all(Suspects::is_empty) {
                break;
            }
            if is_last {
                tokio::time::sleep(RECHECK_INTERVAL).await;
            }
            let in_flight = self.in_flight(destination).await?;
            for (suspects, is_of_source) in all.iter_mut().zip([false, true]) {
                let mut reader = std::mem::take(suspects).into_reader()?;
                while let group = reader.take(GROUP_SIZE)?
                    && !group.is_empty()
                {
                    let mut repairable = Vec::new();
                    for (suspect, outcome) in self.recheck(destination, group).await? {
                        let progress = in_flight.get(&suspect.target.hash);
                        let is_in_flight = progress == Some(&Progress::InFlight);
                        match outcome {
                            _ if !is_in_flight && !is_last => suspects.add(&suspect)?,
                            Outcome::Wrong(fault, obstacle) if !is_in_flight => {
                                let obstacle = match progress {
                                    Some(Progress::Blocked(entry)) => {
                                        Some(problem!(entry, job = job, name = name))
                                    }
                                    _ => obstacle.filter(|_| self.repairs),
                                };
                                let can_repair = self.repairs && obstacle.is_none();
                                self.add_fault(destination, &suspect.target.key, fault, obstacle);
                                repairable.extend(can_repair.then_some(suspect));
                            }
                            _ => self.report.lock().waiting += u64::from(is_of_source),
                        }
                    }
                    self.repair(destination, &repairable).await?;
                }
            }
        }
        Ok(())
    }

    /// Reads the destination, then the source. Returns the remaining suspects with new digests.
    async fn recheck(
        &self,
        destination: &Destination,
        group: Vec<Suspect>,
    ) -> Result<Vec<(Suspect, Outcome)>> {
        let stored =
            destination.stored(&Vec::from_iter(group.iter().map(|item| &item.target))).await?;
        let mut expected = HashMap::new();
        let mut refused = HashSet::new();
        let mut source = self.reread(Some(keys(&group)), FAKE_NOW);
        while let Some(batch) = source.next_keyed().await? {
            let planned = destination.plan(&batch).await?;
            // Keep the first write: a delete for another spelling of the key follows the document.
            for (_, entry) in planned.expected {
                expected.entry(entry.target.hash).or_insert(entry.content);
            }
            let rejected = planned.rejected.iter();
            refused.extend(rejected.map(|(message, _)| batch.keys[*message].clone()));
        }
        refused.extend(source.set_aside.into_iter().map(|(key, _)| key));

        // Only a mirror must drop a document that its source no longer has.
        let follows_deletes = destination.is_mirror() && !is_archive(&self.collector);
        let judge = |mut suspect: Suspect| {
            let planned_content = expected.get(&suspect.target.hash);
            let is_absent = follows_deletes && !refused.contains(&suspect.key);
            let content = planned_content.or(is_absent.then_some(&Content::Absent))?;
            let fault = content.judge(stored.at(&suspect.target))?;
            if std::mem::replace(&mut suspect.digest, content.digest()) != suspect.digest {
                return Some((suspect, Outcome::Changing));
            }
            let obstacle = match (planned_content, &fault) {
                (_, Fault::Repeated) => Some(problem!("verify_unmended-repeated")),
                (Some(Content::Inserted(_)), Fault::Different(_)) => {
                    Some(problem!("verify_unmended-insert"))
                }
                (None, _) => Some(problem!("verify_unmended-extra")),
                _ => None,
            };
            Some((suspect, Outcome::Wrong(fault, obstacle)))
        };
        Ok(group.into_iter().filter_map(judge).collect())
    }
}

/// The distinct source keys of the suspects.
pub(super) fn keys(suspects: &[Suspect]) -> Vec<Vec<u8>> {
    let keys = IndexSet::<_>::from_iter(suspects.iter().map(|suspect| &suspect.key));
    keys.into_iter().cloned().collect()
}
