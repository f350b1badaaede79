//! The one pass over the whole source.

use std::sync::Arc;

use eclusa_core::{Problem, Result, budget, problem};
use eclusa_engine::collect::Batch;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::Comparison;
use super::destination::Destination;
use super::expected::{Content, FAKE_NOW, Fault, Target, hash};
use super::suspects::{Suspect, Suspects};

/// Batches that are compared at once, so that neither server waits for the other.
const CONCURRENCY: usize = 3;

#[derive(Default)]
struct Compared {
    suspects: Vec<Suspect>,
    /// Each problem comes with the key of its source document.
    rejected: Vec<(Vec<u8>, Problem)>,
    claims: Vec<Claim>,
    /// The hash of the source key in each stored document that was matched.
    seen: Vec<u64>,
}

/// The hash of a destination key, and a short hash of the source key that writes to it.
type Claim = ([u8; 8], [u8; 2]);

/// The scan's results for one destination so far. They take about ten bytes for each document.
#[derive(Default)]
struct Tally {
    suspects: Suspects,
    claims: Vec<Claim>,
    /// The sorted key hashes that a mirror held before the scan, and whether each was matched.
    existing: Vec<u64>,
    is_seen: Vec<bool>,
}

impl Comparison {
    /// For each destination: the documents that seem extra, and those that seem missing or different.
    pub(super) async fn scan(&self) -> Result<Vec<[Suspects; 2]>> {
        let mut tallies = Vec::new();
        for destination in &self.destinations {
            tallies.push(Tally::of(destination).await?);
        }
        let mut source = self.reread(None, FAKE_NOW);
        let batches = stream::try_unfold(&mut source, async |source| {
            Ok(source.next_keyed().await?.map(|batch| (batch, source)))
        });
        let compare = |batch| {
            let compare = budget::inherit(compare_all(self.destinations.clone(), batch));
            let task = AbortOnDropHandle::new(tokio::spawn(compare));
            async { task.await.map_err(|panic| problem!("internal", cause = panic))? }
        };
        let mut compared = batches.map_ok(compare).try_buffered(CONCURRENCY).boxed();
        while let Some(all) = compared.try_next().await? {
            let destinations = self.destinations.iter().zip(&mut tallies);
            for ((destination, tally), result) in destinations.zip(all) {
                self.report.lock().checked += result.claims.len() as u64;
                self.count_rejected(destination, &result.rejected);
                tally.add(destination, result)?;
            }
        }
        drop(compared);

        source.warnings.into_iter().for_each(|warning| self.warn(warning));
        let mut all = Vec::new();
        for (destination, mut tally) in self.destinations.iter().zip(tallies) {
            self.count_rejected(destination, &source.set_aside);
            tally.expect_distinct_targets(destination)?;
            if self.repairs
                && !self.is_proven
                && !tally.existing.is_empty()
                && !tally.is_seen.contains(&true)
            {
                let name = &destination.job.config.name;
                return Err(problem!("verify_unsupported-unrelated", name = name));
            }
            all.push([tally.unseen(destination).await?, tally.suspects]);
        }
        Ok(all)
    }

    /// Counts the documents that a plugin rejected as missing from the destination.
    fn count_rejected(&self, destination: &Destination, rejected: &[(Vec<u8>, Problem)]) {
        for (key, problem) in rejected {
            self.report.lock().checked += 1;
            self.add_fault(destination, key, Fault::Missing, Some(problem.clone()));
        }
    }
}

async fn compare_all(destinations: Vec<Arc<Destination>>, batch: Batch) -> Result<Vec<Compared>> {
    let mut all = Vec::new();
    for destination in &destinations {
        let planned = destination.plan(&batch).await?;
        let targets = Vec::from_iter(planned.expected.iter().map(|(_, entry)| &entry.target));
        let stored = destination.stored(&targets).await?;
        let mut compared = Compared::default();
        for (message, entry) in planned.expected {
            let key = &batch.keys[message];
            let found = stored.at(&entry.target);
            let claim = (entry.target.hash.to_le_bytes(), (hash(key) as u16).to_le_bytes());
            compared.claims.push(claim);
            if let Some(paths) = &destination.source_key {
                compared.seen.extend(found.iter().map(|document| Target::of(document, paths).hash));
            }
            if entry.content.judge(found).is_some() {
                let key = key.clone();
                let digest = entry.content.digest();
                compared.suspects.push(Suspect { key, target: entry.target, digest });
            }
        }
        let rejected = planned.rejected.into_iter();
        compared.rejected =
            rejected.map(|(message, why)| (batch.keys[message].clone(), why)).collect();
        all.push(compared);
    }
    Ok(all)
}

impl Tally {
    /// Lists a mirror's keys before the scan. A document that arrives during the scan may come from
    /// a part of the source that was already scanned, and must not count as extra.
    async fn of(destination: &Destination) -> Result<Self> {
        let mut existing = Vec::new();
        if let Some(paths) = &destination.source_key {
            let note = |key: Target| {
                existing.push(key.hash);
                Ok(())
            };
            destination.visit_keys(paths, note).await?;
        }
        existing.sort_unstable();
        existing.dedup();
        Ok(Self { is_seen: vec![false; existing.len()], existing, ..Self::default() })
    }

    fn add(&mut self, destination: &Destination, compared: Compared) -> Result<()> {
        for at in compared.seen.iter().filter_map(|hash| self.existing.binary_search(hash).ok()) {
            self.is_seen[at] = true;
        }
        // A mirror writes each document under its own key.
        if !destination.is_mirror() {
            let magnitude = self.claims.len().checked_ilog2();
            self.claims.extend(compared.claims);
            if self.claims.len().checked_ilog2() > magnitude {
                self.expect_distinct_targets(destination)?;
            }
        }
        compared.suspects.iter().try_for_each(|suspect| self.suspects.add(suspect))
    }

    /// Fails if two source documents write to one target, since the result depends on their order.
    /// The same source document may appear twice, if it changes during the scan.
    fn expect_distinct_targets(&mut self, destination: &Destination) -> Result<()> {
        self.claims.sort_unstable();
        let is_shared = |[a, b]: &[Claim; 2]| a.0 == b.0 && a.1 != b.1;
        match self.claims.array_windows().any(is_shared) {
            true => Err(problem!("verify_unsupported-shared", name = destination.job.config.name)),
            false => Ok(()),
        }
    }

    /// The documents that a mirror held before the scan, still holds, and the source lacks.
    async fn unseen(&self, destination: &Destination) -> Result<Suspects> {
        let mut suspects = Suspects::default();
        if let Some(paths) =
            destination.source_key.as_ref().filter(|_| self.is_seen.contains(&false))
        {
            let digest = Content::Absent.digest();
            let visit = |target: Target| match self.existing.binary_search(&target.hash) {
                Ok(at)
                    if !self.is_seen[at]
                        && let Some(key) = destination.key_at_source(&target) =>
                {
                    suspects.add(&Suspect { key, target, digest })
                }
                _ => Ok(()),
            };
            destination.visit_keys(paths, visit).await?;
        }
        Ok(suspects)
    }
}
