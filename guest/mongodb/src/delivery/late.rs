//! Keeps a late message from overwriting a newer document, in a job with no `newer_field`.

use eclusa_bson::overlaps;
use eclusa_sdk::{Order, Problem, problem};

use super::builder::DocumentBuilder;

/// Returns the path in the written document that late messages are compared by. `None` if no
/// comparison is needed, because the keys include the source's `_id` or the watermark's value.
///
/// # Errors
///
/// `oldest_wins` if the written document lacks the watermark's value.
pub(super) fn field(
    order: &Order,
    keys: &[String],
    builder: &DocumentBuilder,
) -> Result<Option<String>, Problem> {
    let is_key = |path: &String| keys.iter().any(|key| overlaps(key, path));
    let id = builder.destination_of("_id").filter(|_| order.id);
    let field = builder.destination_of(&order.field).filter(|_| order.kept);
    if id.iter().chain(&field).any(is_key) {
        return Ok(None);
    }
    // An update never changes `_id`, so a value there would stay that of the first message.
    match field.filter(|path| !overlaps(path, "_id")) {
        Some(path) => Ok(Some(path)),
        None => Err(problem!("oldest_wins-late", name = order.field.as_str())),
    }
}
