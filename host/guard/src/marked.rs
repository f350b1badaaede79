//! Whether a document already shows the effects of a post-collect update.

use bson::{Bson, doc};
use eclusa_bson::raw::{self, Value};

use crate::Update;

/// False if the document lacks some effect of the update. `at` returns the document's value at a
/// path.
pub fn is_marked<'a>(update: &Update, at: &impl Fn(&str) -> Option<Value<'a>>) -> bool {
    update
        .changes()
        .all(|(operator, path, operand)| has_effect(operator, operand, at(path)) != Some(false))
}

/// Whether a field holds the result of an operator. `None` if the value cannot show this.
pub fn has_effect(operator: &str, operand: &Bson, value: Option<Value>) -> Option<bool> {
    let equals = |wanted: &Bson, value: Value| {
        let holder = doc! { "": wanted }.to_vec().unwrap_or_default();
        raw::field(&holder, "") == Some(value)
    };
    match (operator, value) {
        ("$unset" | "$rename", _) => Some(value.is_none()),
        ("$setOnInsert", _) => Some(true),
        ("$pull" | "$pullAll" | "$pop", _) => None,
        (_, None) => Some(false),
        ("$set", Some(value)) => Some(equals(operand, value)),
        ("$addToSet", Some(list)) => {
            let each =
                operand.as_document().and_then(|modifiers| modifiers.get_array("$each").ok());
            let is_listed = |wanted| raw::fields(list.bytes).any(|(_, item)| equals(wanted, item));
            Some(each.map_or(std::slice::from_ref(operand), Vec::as_slice).iter().all(is_listed))
        }
        _ => None,
    }
}
