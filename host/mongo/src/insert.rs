//! Inserts that are safe to repeat.

use std::collections::HashSet;

use bson::{Bson, RawDocument, RawDocumentBuf, doc};
use eclusa_core::isolation::Isolation;
use eclusa_core::message::Effect;
use eclusa_core::{Code, Fence, Problem, problem};
use futures_util::TryStreamExt;
use mongodb::error::ErrorKind;

use crate::failure::{duplicate_index, unconfirmed};
use crate::write::{Pending, check_fence, fenced};
use crate::{Database, Disposition, Failure, Insert, Target, batching};

const COMMAND_BYTES: usize = 8 << 20;

impl Database {
    pub(crate) async fn insert(
        &self,
        target: &Target<'_>,
        writes: &mut Vec<Pending<'_, Insert>>,
        in_doubt: &mut bool,
        fence: &Fence,
    ) -> Result<(), Failure> {
        if *in_doubt && !writes.is_empty() && self.find_stored_readings(target, writes).await? {
            writes.retain(|(_, effect)| effect.is_none());
        }
        let batch_size = &self.batch_sizes.of(target.collection).inserts;
        let mut isolation = Isolation::new(0..writes.len());
        let mut credited = HashSet::new();
        while let Some(part) = isolation.next_part(batch_size.size()) {
            check_fence(fence)?;
            let writes = &mut writes[part];
            let mut bytes = 0;
            let fits = |(insert, _): &&Pending<Insert>| {
                bytes += insert.document.as_bytes().len();
                bytes <= COMMAND_BYTES
            };
            let count = writes.iter().take_while(fits).count().max(1);
            let sent =
                self.insert_once(target, &mut writes[..count], *in_doubt, &mut credited, fence);
            let sent = batching::measure(batch_size, count, sent).await;
            let is_untouched = writes[..count].iter().all(|(_, effect)| effect.is_none());
            match sent {
                // A time series accepts duplicates, so a retry must first check what is stored.
                Err(failure @ Failure { disposition: Disposition::Unexplained, .. })
                    if self.time_series(target).await?.is_some() =>
                {
                    return Err(failure);
                }
                // One document may have made the server refuse the whole command.
                Err(Failure {
                    disposition: disposition @ (Disposition::Refused | Disposition::Unexplained),
                    ..
                }) if count > 1 && is_untouched => {
                    *in_doubt |= disposition.is_in_doubt();
                    isolation.failed(0);
                    continue;
                }
                Err(Failure { disposition: Disposition::Refused, problem, .. }) => {
                    *writes[0].1 = Some(Effect::Rejected(problem))
                }
                sent => sent?,
            }
            isolation.succeeded(count);
        }
        Ok(())
    }

    async fn insert_once(
        &self,
        target: &Target<'_>,
        writes: &mut [Pending<'_, Insert>],
        in_doubt: bool,
        credited: &mut HashSet<Vec<u8>>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let documents: Vec<_> = writes.iter().map(|(insert, _)| insert.document.clone()).collect();
        let concern = self.concern_for(target).await?;
        let sent = self.attempt(|database| {
            let collection = target.within(&database, concern).clone_with_type::<RawDocumentBuf>();
            fenced(fence, async move {
                collection.insert_many(documents).ordered(false).await.map(drop)
            })
        });
        let errors = match sent.await? {
            Ok(()) => Vec::new(),
            Err(error) => match *error.kind {
                ErrorKind::InsertMany(failed) => match failed.write_concern_error {
                    Some(error) => return Err(unconfirmed(&error.message)),
                    None => failed.write_errors.unwrap_or_default(),
                },
                _ => return Err(self.explain(&error)),
            },
        };

        let mut effects = vec![Some(Effect::Inserted); writes.len()];
        let mut stall = None::<Failure>;
        let mut suspects = Vec::new();
        for error in errors.iter().filter(|error| error.index < writes.len()) {
            let failure = self.explain_write(error.code, &error.message, error.details.as_ref());
            if failure.problem.is(Code::DuplicateKey)
                && (in_doubt || writes[error.index].0.is_derived)
            {
                suspects.push(error.index);
            }
            effects[error.index] = (failure.disposition == Disposition::Refused)
                .then(|| Effect::Rejected(failure.problem.clone()));
            if failure.disposition != Disposition::Refused
                && stall.as_ref().is_none_or(|stall| !stall.disposition.is_in_doubt())
            {
                stall = Some(failure);
            }
        }
        if in_doubt {
            // If this command inserted a document, another with its `_id` is a true duplicate.
            let fresh = writes
                .iter()
                .zip(&effects)
                .filter(|(_, effect)| matches!(effect, Some(Effect::Inserted)));
            credited.extend(fresh.map(|((insert, _), _)| identity(&insert.document, true)));
        }
        if !suspects.is_empty() {
            let inserts: Vec<_> = suspects.iter().map(|at| writes[*at].0).collect();
            match self.stored(target.collection, &inserts).await {
                Ok(stored) => {
                    for (at, insert) in suspects.into_iter().zip(inserts) {
                        let is_ours =
                            stored.contains(&identity(&insert.document, insert.is_derived));
                        if is_ours && credited.insert(identity(&insert.document, true)) {
                            effects[at] = Some(Effect::Inserted);
                        }
                    }
                }
                // The user may write but not read, so only the error message can decide.
                Err(failure) if failure.problem.is(Code::PermissionDenied) => {
                    for at in suspects.into_iter().filter(|at| writes[*at].0.is_derived) {
                        if matches!(&effects[at], Some(Effect::Rejected(problem)) if blames_id(problem))
                        {
                            effects[at] = Some(Effect::Inserted);
                        }
                    }
                }
                Err(failure) => {
                    suspects.into_iter().for_each(|at| effects[at] = None);
                    stall = Some(Failure::new(failure.problem, Disposition::Unknown));
                }
            }
        }
        writes.iter_mut().zip(effects).for_each(|((_, result), effect)| **result = effect);
        stall.map_or(Ok(()), Err)
    }

    /// Both digests (see `identity`) of each stored document with the `_id` of one of `inserts`.
    async fn stored(
        &self,
        collection: &str,
        inserts: &[&Insert],
    ) -> Result<HashSet<Vec<u8>>, Failure> {
        let id = |insert: &&Insert| Bson::try_from(insert.document.get("_id").ok()??).ok();
        let filter = doc! { "_id": { "$in": inserts.iter().filter_map(id).collect::<Vec<_>>() } };
        let primary = || mongodb::options::ReadPreference::Primary.into();
        self.run_read(|database| {
            let collection = database.collection::<RawDocumentBuf>(collection);
            let filter = filter.clone();
            async move {
                let mut batches =
                    collection.find(filter).selection_criteria(primary()).batch().await?;
                let mut stored = HashSet::new();
                while let Some(batch) = batches.try_next().await? {
                    let values = batch.doc_slices()?.into_iter().flatten();
                    for document in values.filter_map(|value| value.as_document()) {
                        stored.extend([identity(document, true), identity(document, false)]);
                    }
                }
                Ok(stored)
            }
        })
        .await
    }
}

/// A digest of the `_id` alone, or of the whole document as the server stores it: `_id` first.
fn identity(document: &RawDocument, id_only: bool) -> Vec<u8> {
    use sha2::{Digest, Sha256};

    let mut ordered = RawDocumentBuf::new();
    let (id, others): (Vec<_>, _) =
        document.iter().flatten().partition(|(name, _)| name.as_str() == "_id");
    for (name, value) in id.into_iter().chain(others.into_iter().filter(|_| !id_only)) {
        ordered.append(name, value);
    }
    Sha256::new()
        .chain_update([u8::from(id_only)])
        .chain_update(ordered.as_bytes())
        .finalize()
        .to_vec()
}

fn blames_id(duplicate: &Problem) -> bool {
    duplicate
        .details()
        .get("cause")
        .and_then(|cause| cause.as_str())
        .is_some_and(|cause| duplicate_index(cause) == Some("_id_"))
}

impl Insert {
    /// MongoDB's limit on a document. The driver would fail a whole batch over a larger one.
    pub const MAX_BYTES: usize = 16 << 20;

    pub fn too_large(bytes: usize) -> Problem {
        problem!("limit_exceeded-document", found = bytes, bytes = Self::MAX_BYTES)
    }
}
