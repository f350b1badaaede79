//! Converts statements to the driver's types, and the driver's results to effects.

use std::collections::HashMap;

use bson::{Document, RawDocumentBuf, doc};
use eclusa_core::message::Effect;
use eclusa_guard::{Action, Statement};
use mongodb::error::Result;
use mongodb::options::{
    DeleteOneModel, ReplaceOneModel, ReplaceOptions, UpdateOneModel, UpdateOptions, WriteModel,
};
use mongodb::results::{UpdateResult, VerboseBulkWriteResult};
use mongodb::{Collection, Namespace};

use super::exact;
use crate::newer::Comparison;

/// The filter and the body.
pub(super) fn documents(
    statement: &Statement,
    comparison: Comparison,
) -> Result<(Document, Document)> {
    let mut filter = Document::try_from(statement.filter())?;
    filter.extend(comparison.newer_than(statement).map(|newer| ("$nor".into(), newer.into())));
    Ok((filter, Document::try_from(statement.body())?))
}

pub(super) fn model(
    statement: &Statement,
    comparison: Comparison,
    namespace: &Namespace,
) -> Result<WriteModel> {
    let (filter, body) = documents(statement, comparison)?;
    let namespace = namespace.clone();
    let upsert = statement.upsert();
    Ok(match statement.action() {
        Action::Update => {
            let model = UpdateOneModel::builder().namespace(namespace).filter(filter);
            model.update(body).upsert(upsert).build().into()
        }
        Action::Replace if exact::needs_literal(statement) => {
            let model = UpdateOneModel::builder().namespace(namespace).filter(filter);
            model.update(literal(body)).upsert(upsert).build().into()
        }
        Action::Replace => {
            let model = ReplaceOneModel::builder().namespace(namespace).filter(filter);
            model.replacement(body).upsert(upsert).build().into()
        }
        Action::Delete => {
            DeleteOneModel::builder().namespace(namespace).filter(filter).build().into()
        }
    })
}

/// The effects, by each statement's position in its `bulkWrite`.
pub(super) fn effects(results: &VerboseBulkWriteResult) -> HashMap<usize, Effect> {
    let updates = results.update_results.iter().map(|(at, result)| (*at, updated(result)));
    let deletes = results.delete_results.iter();
    updates
        .chain(deletes.map(|(at, result)| (*at, Effect::Deleted(result.deleted_count))))
        .collect()
}

pub(super) async fn send(
    statement: &Statement,
    comparison: Comparison,
    collection: &Collection<Document>,
    bypass: Option<bool>,
) -> Result<Effect> {
    let (filter, body) = documents(statement, comparison)?;
    let upsert = statement.upsert();
    let options =
        UpdateOptions::builder().upsert(upsert).bypass_document_validation(bypass).build();
    Ok(match statement.action() {
        Action::Update => {
            updated(&collection.update_one(filter, body).with_options(options).await?)
        }
        Action::Replace if exact::needs_literal(statement) => {
            updated(&collection.update_one(filter, literal(body)).with_options(options).await?)
        }
        Action::Replace => {
            let collection = collection.clone_with_type::<RawDocumentBuf>();
            let replace = collection.replace_one(filter, statement.body().to_owned());
            let options =
                ReplaceOptions::builder().upsert(upsert).bypass_document_validation(bypass);
            updated(&replace.with_options(options.build()).await?)
        }
        Action::Delete => Effect::Deleted(collection.delete_one(filter).await?.deleted_count),
    })
}

/// A pipeline that replaces a document, and interprets nothing in the replacement.
fn literal(replacement: Document) -> Vec<Document> {
    vec![doc! { "$replaceWith": { "$literal": replacement } }]
}

pub(super) fn updated(result: &UpdateResult) -> Effect {
    let upserted = result.upserted_id.is_some();
    // `bulkWrite` counts an upserted document as matched, and `update` does not.
    let matched = if upserted { 0 } else { result.matched_count };
    Effect::Updated { matched, modified: result.modified_count, upserted }
}
