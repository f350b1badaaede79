//! The one pass over the whole source.

use std::sync::Arc;

use eclusa_core::{Problem, Result, problem};
use eclusa_engine::collect::Batch;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::Verifier;
use super::destination::Destination;
use super::expected::{Content, Fault, NO_TIME, Target, hash};
use super::suspects::{Suspect, Suspects};

/// Batches that are compared at once, so that neither server waits for the other.
const AT_ONCE: usize = 3;

/// What one batch showed of one destination.
#[derive(Default)]
struct Compared {
    suspects: Vec<Suspect>,
    /// Each with the key of its source.
    rejected: Vec<(Vec<u8>, Problem)>,
    claims: Vec<Claim>,
    /// The hash of each stored document that was looked at, by the source's key.
    met: Vec<u64>,
}

/// The hash of a destination's key, and a part of that of the source's document which wants it.
type Claim = ([u8; 8], [u8; 2]);

/// What the scan has shown of one destination so far. It takes about ten bytes for each document.
#[derive(Default)]
struct Tally {
    suspects: Suspects,
    claims: Vec<Claim>,
    /// The hashes of all that a mirror held before the scan, in order, and whether each was met.
    held: Vec<u64>,
    is_met: Vec<bool>,
}

impl Verifier {
    /// For each destination: the documents that seem extra, and those that seem missing or different.
    pub(super) async fn scan(&self) -> Result<Vec<[Suspects; 2]>> {
        let mut tallies = Vec::new();
        for destination in &self.destinations {
            tallies.push(Tally::of(destination).await?);
        }
        let mut source = self.reread(None, NO_TIME);
        let batches = stream::try_unfold(&mut source, async |source| {
            Ok(source.next_keyed().await?.map(|batch| (batch, source)))
        });
        let compare = |batch| {
            let compare =
                eclusa_core::budget::inherit(compare_all(self.destinations.clone(), batch));
            let task = AbortOnDropHandle::new(tokio::spawn(compare));
            async { task.await.map_err(|panic| problem!("internal", cause = panic))? }
        };
        let mut compared = batches.map_ok(compare).try_buffered(AT_ONCE).boxed();
        while let Some(all) = compared.try_next().await? {
            for ((destination, tally), one) in self.destinations.iter().zip(&mut tallies).zip(all) {
                self.report.lock().checked += one.claims.len() as u64;
                one.rejected
                    .iter()
                    .for_each(|(key, problem)| self.is_refused(destination, key, problem));
                tally.add(destination, one)?;
            }
        }
        drop(compared);

        source.warnings.into_iter().for_each(|warning| self.warn(warning));
        let mut all = Vec::new();
        for (destination, mut tally) in self.destinations.iter().zip(tallies) {
            source
                .set_aside
                .iter()
                .for_each(|(key, problem)| self.is_refused(destination, key, problem));
            tally.expect_own_targets(destination)?;
            if self.repairs && !tally.held.is_empty() && !tally.is_met.contains(&true) {
                return Err(problem!(
                    "verify_unsupported-unrelated",
                    name = destination.job.config.name
                ));
            }
            all.push([tally.unmet(destination).await?, tally.suspects]);
        }
        Ok(all)
    }

    /// A document that no plugin takes cannot be in the destination as it is.
    fn is_refused(&self, destination: &Destination, key: &[u8], problem: &Problem) {
        self.report.lock().checked += 1;
        self.differs(destination, key, Fault::Missing, Some(problem.clone()));
    }
}

async fn compare_all(destinations: Vec<Arc<Destination>>, batch: Batch) -> Result<Vec<Compared>> {
    let mut all = Vec::new();
    for destination in &destinations {
        let planned = destination.plan(&batch).await?;
        let targets = Vec::from_iter(planned.expected.iter().map(|(_, own)| &own.target));
        let stored = destination.stored(&targets).await?;
        let mut compared = Compared::default();
        for (message, own) in planned.expected {
            let key = &batch.keys[message];
            let found = stored.at(&own.target);
            compared.claims.push((own.target.hash.to_le_bytes(), (hash(key) as u16).to_le_bytes()));
            if let Some(paths) = &destination.own_key {
                compared.met.extend(found.iter().map(|document| Target::of(document, paths).hash));
            }
            if own.content.judge(found).is_some() {
                let key = key.clone();
                let digest = own.content.digest();
                compared.suspects.push(Suspect { key, target: own.target, digest });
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
    /// A mirror is listed first. What reaches it during the scan may come from a document that the
    /// scan has passed, and must not be taken for extra.
    async fn of(destination: &Destination) -> Result<Self> {
        let mut held = Vec::new();
        if let Some(paths) = &destination.own_key {
            destination
                .visit_keys(paths, |key| {
                    held.push(key.hash);
                    Ok(())
                })
                .await?;
        }
        held.sort_unstable();
        held.dedup();
        Ok(Self { is_met: vec![false; held.len()], held, ..Self::default() })
    }

    fn add(&mut self, destination: &Destination, compared: Compared) -> Result<()> {
        for at in compared.met.iter().filter_map(|hash| self.held.binary_search(hash).ok()) {
            self.is_met[at] = true;
        }
        // A mirror writes each document under its own key.
        if !destination.is_mirror() {
            let magnitude = self.claims.len().checked_ilog2();
            self.claims.extend(compared.claims);
            if self.claims.len().checked_ilog2() > magnitude {
                self.expect_own_targets(destination)?;
            }
        }
        compared.suspects.iter().try_for_each(|suspect| self.suspects.add(suspect))
    }

    /// Where two documents go to one, what that should hold depends on their order. A scan can meet
    /// one document twice, if it changes meanwhile.
    fn expect_own_targets(&mut self, destination: &Destination) -> Result<()> {
        self.claims.sort_unstable();
        let is_shared = |[a, b]: &[Claim; 2]| a.0 == b.0 && a.1 != b.1;
        match self.claims.array_windows().any(is_shared) {
            true => Err(problem!("verify_unsupported-shared", name = destination.job.config.name)),
            false => Ok(()),
        }
    }

    /// What a mirror held before the scan and still holds, and no document of the source has met.
    async fn unmet(&self, destination: &Destination) -> Result<Suspects> {
        let mut suspects = Suspects::default();
        if let Some(paths) = destination.own_key.as_ref().filter(|_| self.is_met.contains(&false)) {
            let digest = Content::Absent.digest();
            let visit = |target: Target| match self.held.binary_search(&target.hash) {
                Ok(at) if !self.is_met[at] => {
                    suspects.add(&Suspect { key: target.key.clone(), target, digest })
                }
                _ => Ok(()),
            };
            destination.visit_keys(paths, visit).await?;
        }
        Ok(suspects)
    }
}
