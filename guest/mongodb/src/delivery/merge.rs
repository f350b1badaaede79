//! The update that sets a document's fields, and keeps the other fields of the stored document.

use eclusa_bson::raw;
use eclusa_sdk::bson::raw::{CStr, CString, cstr};
use eclusa_sdk::bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use eclusa_sdk::{Problem, problem};

use super::keyed::is_plain_name;

#[derive(Default)]
struct Operands {
    always: RawDocumentBuf,
    on_insert: RawDocumentBuf,
}

/// `_id` cannot change, so it is only set on insert. `is_deep` merges embedded documents too.
pub(super) fn operators(document: &RawDocument, is_deep: bool) -> Result<RawDocumentBuf, Problem> {
    // Like `is_plain_name`, but on bytes, which avoids a UTF-8 check of each name.
    let is_settable = |name: &[u8]| {
        !matches!(name, b"_id" | [] | [b'$', ..]) && name.iter().all(|byte| *byte != b'.')
    };
    let mut names = raw::fields(document.as_bytes()).map(|(name, _)| name);
    if !is_deep && !document.is_empty() && names.all(is_settable) {
        let set = raw::Value::document(document.as_bytes());
        return Ok(RawDocumentBuf::from_bytes(raw::document([(&b"$set"[..], set)]))?);
    }
    let mut operands = Operands::default();
    for element in document {
        let (name, value) = element?;
        match name.as_str() {
            "_id" => operands.on_insert.append(name, value),
            path if !is_plain_name(path) => {
                return Err(problem!("field_name_invalid-path", name = path));
            }
            _ if is_deep => operands.merge(name, value)?,
            _ => operands.always.append(name, value),
        }
    }
    let mut update = RawDocumentBuf::new();
    let Operands { always, on_insert } = operands;
    for (operator, operand) in [(cstr!("$set"), always), (cstr!("$setOnInsert"), on_insert)] {
        if !operand.is_empty() {
            update.append(operator, operand);
        }
    }
    Ok(update)
}

impl Operands {
    fn merge(&mut self, path: &CStr, value: RawBsonRef) -> Result<(), Problem> {
        match value.as_document() {
            // An empty document has nothing to merge into a stored document.
            Some(fields) if fields.is_empty() => self.on_insert.append(path, value),
            // A DBRef is one value.
            Some(fields) if fields.get("$ref")?.is_none() => {
                for element in fields {
                    let (name, value) = element?;
                    let inner = format!("{}.{}", path.as_str(), name.as_str());
                    if !is_plain_name(name.as_str()) {
                        return Err(problem!("field_name_invalid-path", name = inner));
                    }
                    self.merge(CString::try_from(inner)?.as_ref(), value)?;
                }
            }
            _ => self.always.append(path, value),
        }
        Ok(())
    }
}
