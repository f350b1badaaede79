//! Explains a watermark that matches less than its user expects. MongoDB compares
//! a date with text without any error, and simply finds nothing.

use eclusa_bson::raw;
use eclusa_sdk::bson::doc;
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::{Problem, problem};

use super::output::{self, RowAction};
use super::query::Query;
use super::session::Session;
use super::stamp::Stamp;
use super::watermark::Condition;

/// How many documents are sampled from each end of the collection. A job is diagnosed in every run
/// until it has matched something, so this must not be a full scan.
const SAMPLE: u64 = 50;

/// The diagnosis is only advice, so an error here does not fail the run.
pub(super) fn watermark(session: &Session, condition: &Condition, is_empty: bool) {
    let field = condition.field.as_str();
    let Ok(kinds) = sample(session, field) else { return };
    let other =
        kinds.iter().flatten().find(|kind| ![condition.kind.alias(), "array"].contains(kind));
    let is_absent = is_empty && !kinds.is_empty() && kinds.iter().all(Option::is_none);
    let warning = match other {
        Some(kind) => problem!("watermark_not_date-holds", name = field, kind = *kind),
        None if is_absent => problem!("watermark_not_date-absent", name = field),
        None => return,
    };
    session.run.warn(warning.at(session.collector.query.filter_key()));
}

/// Returns the `$type` alias of a field's value in each sampled document, or `None` where the field
/// is absent or has a type not listed here.
fn sample(session: &Session, field: &str) -> Result<Vec<Option<&'static str>>, Problem> {
    let orders = match session.has_id_index()? {
        true => vec![doc! { "_id": -1 }, doc! { "_id": 1 }],
        false => vec![doc! {}],
    };
    let mut kinds = Vec::new();
    for order in orders {
        let query = Query::find(doc! {}, doc! { field: 1 }, order);
        output::visit(&session.open(&query, Some(SAMPLE))?, |row| {
            kinds.push(raw::get(row.as_bytes(), field).and_then(alias));
            Ok(RowAction::Skip)
        })?;
    }
    Ok(kinds)
}

fn alias(value: raw::Value) -> Option<&'static str> {
    match value.kind {
        ElementType::EmbeddedDocument => Some("object"),
        ElementType::Array => Some("array"),
        ElementType::Binary => Some("binData"),
        ElementType::Boolean => Some("bool"),
        _ => Stamp::read(value).map(|stamp| stamp.kind().alias()),
    }
}
