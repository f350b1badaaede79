//! Inserts that are safe to repeat.

use std::collections::HashSet;

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use eclusa_core::isolation::Isolation;
use eclusa_core::message::Effect;
use eclusa_core::{Code, Problem, problem};
use futures_util::TryStreamExt;
use mongodb::options::ReadPreference;

use crate::failure::{cause, duplicate_index};
use crate::write::Pending;
use crate::writer::Writer;
use crate::{Disposition, Failure, Insert, batching};

const COMMAND_BYTES: usize = 8 << 20;

impl Writer<'_> {
    pub(crate) async fn insert(
        &self,
        writes: &mut Vec<Pending<'_, Insert>>,
        in_doubt: &mut bool,
    ) -> Result<(), Failure> {
        if *in_doubt && !writes.is_empty() && self.find_stored_readings(writes).await? {
            writes.retain(|(_, effect)| effect.is_none());
        }
        let batch_size = &self.batch_sizes().inserts;
        let mut isolation = Isolation::new(0..writes.len());
        let mut credited = HashSet::new();
        while let Some(part) = isolation.next_part(batch_size.size()) {
            self.check_fence()?;
            let writes = &mut writes[part];
            let mut bytes = 0;
            let fits = |(insert, _): &&Pending<Insert>| {
                bytes += insert.document.as_bytes().len();
                bytes <= COMMAND_BYTES
            };
            let count = writes.iter().take_while(fits).count().max(1);
            let sent = self.insert_once(&mut writes[..count], *in_doubt, &mut credited);
            let sent = batching::measure(batch_size, count, sent).await;
            let is_untouched = writes[..count].iter().all(|(_, effect)| effect.is_none());
            match sent {
                // A time series accepts duplicates, so a retry must first check what is stored.
                Err(failure @ Failure { disposition: Disposition::Unexplained, .. })
                    if self.time_series().await?.is_some() =>
                {
                    return Err(failure);
                }
                // One document may have made the server refuse the whole command.
                Err(failure) if failure.may_blame_content() && count > 1 && is_untouched => {
                    *in_doubt |= failure.disposition.is_in_doubt();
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
        writes: &mut [Pending<'_, Insert>],
        in_doubt: bool,
        credited: &mut HashSet<Vec<u8>>,
    ) -> Result<(), Failure> {
        let documents = writes.iter().map(|(insert, _)| insert.document.clone()).collect();
        let errors = self.insert_many(documents).await?;

        let mut effects = vec![Some(Effect::Inserted); writes.len()];
        let mut stall = None::<Failure>;
        let mut suspects = Vec::new();
        for error in errors.iter().filter(|error| error.index < writes.len()) {
            let failure =
                self.database.explain_write(error.code, &error.message, error.details.as_ref());
            if failure.problem.is(Code::DuplicateKey)
                && (in_doubt || writes[error.index].0.is_derived)
            {
                suspects.push(error.index);
            }
            if failure.disposition == Disposition::Refused {
                effects[error.index] = Some(Effect::Rejected(failure.problem));
            } else {
                effects[error.index] = None;
                stall = stall.filter(|stall| stall.disposition.is_in_doubt()).or(Some(failure));
            }
        }
        if in_doubt {
            // If this command inserted a document, another with its `_id` is a true duplicate.
            for ((insert, _), effect) in writes.iter().zip(&effects) {
                if matches!(effect, Some(Effect::Inserted)) {
                    credited.insert(identity(&insert.document, true));
                }
            }
        }
        if !suspects.is_empty() {
            let inserts: Vec<_> = suspects.iter().map(|at| writes[*at].0).collect();
            match self.stored(&inserts).await {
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
                        if effects[at].as_ref().is_some_and(blames_id) {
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
    async fn stored(&self, inserts: &[&Insert]) -> Result<HashSet<Vec<u8>>, Failure> {
        let filter = Insert::id_filter(inserts.iter().copied());
        let stored = self.database.run_read(|database| {
            let collection = database.collection::<RawDocumentBuf>(self.target.collection);
            async move {
                let find =
                    collection.find(filter).selection_criteria(ReadPreference::Primary.into());
                let mut batches = find.batch().await?;
                let mut stored = HashSet::new();
                while let Some(batch) = batches.try_next().await? {
                    let values = batch.doc_slices()?.into_iter().flatten();
                    for document in values.filter_map(|value| value.as_document()) {
                        stored.extend([identity(document, true), identity(document, false)]);
                    }
                }
                Ok(stored)
            }
        });
        stored.await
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
    let digest = Sha256::new_with_prefix([u8::from(id_only)]).chain_update(ordered.as_bytes());
    digest.finalize().to_vec()
}

fn blames_id(effect: &Effect) -> bool {
    matches!(effect, Effect::Rejected(problem) if duplicate_index(cause(problem)) == Some("_id_"))
}

impl Insert {
    /// MongoDB's limit on a document. The driver would fail a whole batch over a larger one.
    pub const MAX_BYTES: usize = 16 << 20;

    pub fn too_large(bytes: usize) -> Problem {
        problem!("limit_exceeded-document", found = bytes, bytes = Self::MAX_BYTES)
    }

    /// Matches the stored documents that have the `_id` of one of `inserts`.
    pub(crate) fn id_filter<'a>(inserts: impl Iterator<Item = &'a Self>) -> Document {
        let ids =
            inserts.filter_map(|insert| Bson::try_from(insert.document.get("_id").ok()??).ok());
        doc! { "_id": { "$in": Vec::from_iter(ids) } }
    }
}
