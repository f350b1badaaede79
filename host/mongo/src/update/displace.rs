//! Makes room for a replacement by deleting each document that holds one of its unique keys.
//!
//! This is right for a copy of a collection that has the same indexes: two documents never hold one
//! key at the same time there, so the holder has changed too, and its own change follows.
//!
//! Each step starts from what the server has just reported, so it is safe to start again after an
//! unknown outcome.

use bson::Document;
use eclusa_core::extended_json::show_key;
use eclusa_core::message::Effect;
use eclusa_guard::Statement;

use super::{exact, rejection};
use crate::Failure;
use crate::writer::Writer;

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
                match self.holder(collision, statement.body()).await? {
                    Some(holder) => self.displace(holder, &collision.index).await?,
                    None => 0,
                }
            } else if exact::needs_new_document(statement, &failure) {
                let filter = Document::try_from(statement.filter());
                self.delete_one(filter.map_err(|error| self.database.explain(&error.into()))?)
                    .await?
            } else {
                break rejection(failure)?;
            };
            // Another client may have removed the holder, so the first miss is not final.
            if count == 0 && has_missed {
                break rejection(failure)?;
            }
            has_missed = count == 0;
            deleted += count;
            self.check_fence()?;
        };
        Ok(match effect {
            Effect::Updated { .. } if deleted > 0 => {
                Effect::Displaced { deleted, then: effect.into() }
            }
            effect => effect,
        })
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
