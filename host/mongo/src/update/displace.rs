//! Makes room for a replacement by deleting each document that holds one of its unique keys.
//!
//! The source decides. A holder that is outdated there has a later message on its way, which brings
//! it back. If the holder is up to date and the replacement is not, the replacement is skipped.
//!
//! Each step starts from what the server has just reported, so it is safe to start again after an
//! unknown outcome.

use bson::Document;
use eclusa_core::extended_json::show_key;
use eclusa_core::key::are_equal;
use eclusa_core::message::Effect;
use eclusa_guard::Statement;

use super::{exact, rejection};
use crate::collision::Collision;
use crate::original::Standing;
use crate::writer::Writer;
use crate::{CopySource, Disposition, Failure, Original};

/// What ends a collision.
enum Resolution {
    /// Deleting the document that this filter matches.
    Displace(Document),
    Skip,
    /// The source holds both documents, so it no longer has this index, which the mirror has made.
    DropIndex,
    None,
}

impl Writer<'_> {
    /// Sends a replacement until it no longer collides. The server reports one key at a time.
    pub(super) async fn replace_displacing(
        &self,
        statement: &Statement,
    ) -> Result<Effect, Failure> {
        let mut deleted = 0;
        let mut has_missed = false;
        let effect = loop {
            let failure = match self.send_one(statement).await {
                Ok(effect) => break effect,
                Err(failure) => failure,
            };
            let count = if let Some(collision) = &failure.collision {
                match self.resolve(collision, statement).await? {
                    Resolution::Displace(holder) => self.displace(holder, &collision.index).await?,
                    Resolution::Skip => break Effect::Skipped,
                    Resolution::DropIndex if has_missed => {
                        self.drop_index(&collision.index).await?;
                        has_missed = false;
                        continue;
                    }
                    Resolution::DropIndex | Resolution::None => 0,
                }
            } else if exact::needs_new_document(statement, &failure) {
                let filter = Document::try_from(statement.filter());
                self.delete_one(filter.map_err(|error| self.database.explain(&error.into()))?)
                    .await?
            } else if failure.disposition == Disposition::Refused
                && let Some(original) = self.target.source.and_then(CopySource::of_database)
            {
                // An index that the source has dropped may refuse a document, as one on places does.
                let standing = original.compare(&[statement.body().as_bytes()]).await;
                if standing.map_err(Failure::blocked)? == [Standing::Outdated] {
                    break Effect::Skipped;
                }
                if self.drop_obsolete_indexes(original).await? {
                    continue;
                }
                0
            } else {
                break rejection(failure)?;
            };
            // The holder may have been removed or changed meanwhile, so the first miss is not final.
            if count == 0 && has_missed {
                break rejection(failure)?;
            }
            has_missed = count == 0;
            deleted += count;
            self.check_fence()?;
        };
        Ok(match effect {
            Effect::Updated { .. } | Effect::Skipped if deleted > 0 => {
                Effect::Displaced { deleted, then: effect.into() }
            }
            effect => effect,
        })
    }

    async fn resolve(
        &self,
        collision: &Collision,
        statement: &Statement,
    ) -> Result<Resolution, Failure> {
        let Some(holder) = self.holder(collision, statement.body()).await? else {
            return Ok(Resolution::None);
        };
        let Some(source) = self.target.source.filter(|_| !collision.is_on_id()) else {
            return Ok(Resolution::Displace(holder));
        };
        let judge = async {
            let held = self
                .database
                .written(self.target.collection, holder.clone(), None)
                .await?
                .next()
                .await?;
            let held = eclusa_guard::split(&held).flatten().next();
            let Some((original, held)) = source.original().await?.zip(held) else {
                return Ok(Resolution::None);
            };
            Ok(match original.compare(&[held.as_bytes(), statement.body().as_bytes()]).await?[..] {
                [Standing::Outdated, _] => Resolution::Displace(holder),
                [Standing::Current, Standing::Outdated] => Resolution::Skip,
                [Standing::Current, _] if original.has_made(&collision.index) => {
                    Resolution::DropIndex
                }
                _ => Resolution::None,
            })
        };
        judge.await.map_err(Failure::blocked)
    }

    /// Drops each index that the mirror has made and the source lacks. Returns whether there was any.
    async fn drop_obsolete_indexes(&self, original: &Original) -> Result<bool, Failure> {
        let at_source = original.database.indexes(&original.collection);
        let listed = tokio::try_join!(at_source, self.database.indexes(self.target.collection));
        let (at_source, mut obsolete) = listed.map_err(Failure::blocked)?;
        obsolete.retain(|index| {
            let key = original.as_at_source(index).key;
            original.has_made(&index.name)
                && !at_source.iter().any(|other| are_equal(&other.key, &key))
        });
        for index in &obsolete {
            self.drop_index(&index.name).await?;
        }
        Ok(!obsolete.is_empty())
    }

    /// Logs before it deletes, since a delete of unknown outcome is in no receipt.
    async fn displace(&self, holder: Document, index: &str) -> Result<u64, Failure> {
        let key = holder.iter().filter_map(|(path, test)| {
            Some((path.clone(), test.as_document()?.get("$eq")?.clone()))
        });
        tracing::warn!(
            database = self.database.connection.database,
            collection = self.target.collection,
            index,
            key = %show_key(&Document::from_iter(key).to_vec().unwrap_or_default()),
            "deleting a document whose unique key a replacement needs"
        );
        self.delete_one(holder).await
    }

    async fn delete_one(&self, filter: Document) -> Result<u64, Failure> {
        let concern = self.concern().await?;
        self.check_fence()?;
        let sent = self.database.run(|database| {
            let collection = self.collection(&database, concern);
            self.fenced(async move { collection.delete_one(filter).await })
        });
        Ok(sent.await?.deleted_count)
    }
}
