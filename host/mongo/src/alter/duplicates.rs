//! Builds a unique index on a copy that holds duplicates.
//!
//! The copy's documents are from different moments, so two of them can share a key that they never
//! shared at the source. At least one of the two is then outdated, and is deleted.

use bson::{Bson, Document, doc};
use eclusa_core::server::{ErrorClass, Fault};
use futures_util::TryStreamExt;

use super::Alterer;
use super::drift::is_set;
use crate::Failure;
use crate::original::Standing;

/// The most duplicates that are compared with the source in one round.
const ROUND: i32 = 5000;

impl Alterer<'_> {
    /// Leaves the index out if the source holds the duplicates too. The source has then dropped the
    /// index, and a later definition says so.
    pub(super) async fn build(&self, index: &Document) -> Result<(), Failure> {
        let mut has_found_none = false;
        loop {
            let failure = match self.create_indexes([index].into_iter()).await {
                Err(failure) if failure.is_class(ErrorClass::Faulty(Fault::Duplicate)) => failure,
                built => return built,
            };
            let ids = self.duplicates(index).await?;
            if ids.is_empty() {
                return Err(failure);
            }
            // A document may change and change back while it is compared, so one round is not final.
            match (self.delete_outdated(ids).await?, has_found_none) {
                (0, true) => return Ok(()),
                (deleted, _) => has_found_none = deleted == 0,
            }
        }
    }

    /// The `_id`s of documents that share a key of the index, and perhaps a few more.
    async fn duplicates(&self, index: &Document) -> Result<Vec<Bson>, Failure> {
        let simple = doc! { "locale": "simple" };
        let command = doc! {
            "aggregate": self.writer.target.collection,
            "pipeline": stages(index),
            "collation": index.get_document("collation").unwrap_or(&simple),
            "allowDiskUse": true,
            "cursor": {},
        };
        let rows = self.writer.run_long(|database| async move {
            database.run_cursor_command(command).await?.try_collect::<Vec<_>>().await
        });
        Ok(rows.await?.into_iter().filter_map(|mut row| row.remove("ids")).collect())
    }

    async fn delete_outdated(&self, ids: Vec<Bson>) -> Result<u64, Failure> {
        let filter = doc! { "_id": { "$in": ids } };
        let mut cursor = self.writer.stored_documents(filter, None).await?;
        let mut deleted = 0;
        while let batch = cursor.next().await.map_err(Failure::blocked)?
            && !batch.is_empty()
        {
            let copies =
                Vec::from_iter(eclusa_guard::split(&batch).flatten().map(|one| one.as_bytes()));
            let standings = self.original.compare(&copies).await.map_err(Failure::blocked)?;
            let outdated =
                copies.into_iter().zip(standings).filter(|(_, it)| *it == Standing::Outdated);
            deleted += self.delete(outdated.map(|(copy, _)| copy)).await?;
        }
        Ok(deleted)
    }
}

fn stages(index: &Document) -> Vec<Document> {
    let paths = Vec::from_iter(index.get_document("key").into_iter().flat_map(Document::keys));
    let mut filters =
        vec![index.get_document("partialFilterExpression").cloned().unwrap_or_default()];
    if is_set(index, "sparse") {
        let exists = paths.iter().map(|path| doc! { *path: { "$exists": true } });
        filters.push(doc! { "$or": Vec::from_iter(exists) });
    }
    let parts =
        Vec::from_iter(paths.iter().enumerate().map(|(at, path)| (format!("part{at}"), path)));
    let values = parts.iter().map(|(part, path)| (part.clone(), format!("${path}").into()));
    let mut stages = vec![
        doc! { "$match": { "$and": filters } },
        doc! { "$project": Document::from_iter(values) },
    ];
    // Each name of a path may lead through an array.
    for (part, path) in &parts {
        let unwind =
            doc! { "$unwind": { "path": format!("${part}"), "preserveNullAndEmptyArrays": true } };
        stages.extend(path.split('.').map(|_| unwind.clone()));
    }
    let key = parts.iter().map(|(part, _)| doc! { "$ifNull": [format!("${part}"), null] });
    stages.extend([
        doc! { "$group": { "_id": Vec::from_iter(key), "ids": { "$addToSet": "$_id" } } },
        doc! { "$match": { "ids.1": { "$exists": true } } },
        doc! { "$unwind": "$ids" },
        doc! { "$project": { "_id": 0 } },
        doc! { "$limit": ROUND },
    ]);
    stages
}
