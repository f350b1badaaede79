//! Checks on raw bytes, made before anything builds a tree from them.

use bson::{RawBsonRef, RawDocument};

use crate::Violation;

/// How deeply a document may nest: the depth that MongoDB supports.
pub const MAX_DEPTH: usize = 100;

/// A command wraps a document of full depth in a few levels of its own.
const COMMAND_DEPTH: usize = MAX_DEPTH + 8;

const JAVASCRIPT: [&str; 3] = ["$where", "$function", "$accumulator"];

type Check = fn(&mut [&str]) -> Result<(), Violation>;

/// Splits concatenated documents, without looking inside them.
///
/// # Errors
///
/// The last item is `plugin_denied` if a document has a wrong length or terminator.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = Result<&RawDocument, Violation>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let length = bytes.first_chunk().map(|n| u32::from_le_bytes(*n) as usize);
        // With an invalid length, take all the remaining bytes. `from_bytes` then rejects them.
        let length = length.filter(|n| (5..=bytes.len()).contains(n));
        let (document, rest) = bytes.split_at(length.unwrap_or(bytes.len()));
        bytes = rest;
        Some(RawDocument::from_bytes(document).map_err(Violation::from))
    })
}

/// Checks a document that will only be stored: well formed, and not too deep.
///
/// # Errors
///
/// `plugin_denied` if the document is malformed, and `limit_exceeded` if it is deeper than
/// [`MAX_DEPTH`].
pub fn data(document: &RawDocument) -> Result<(), Violation> {
    for_each_level(document, MAX_DEPTH, None)
}

/// Checks a document that the server will interpret.
///
/// Repeated keys are refused, so a tree that is made from it says exactly what the bytes said.
pub(crate) fn command(bytes: &[u8]) -> Result<&RawDocument, Violation> {
    let raw = RawDocument::from_bytes(bytes)?;
    for_each_level(raw, COMMAND_DEPTH, Some(check_keys)).map(|()| raw)
}

fn check_keys(keys: &mut [&str]) -> Result<(), Violation> {
    for key in keys.iter().filter(|key| key.starts_with('$')) {
        if JAVASCRIPT.contains(key) {
            return Err(Violation::new("operator_forbidden-javascript", *key));
        }
        if key.starts_with("$_") {
            return Err(Violation::new("operator_forbidden-internal", *key));
        }
    }
    keys.sort_unstable();
    let repeated = keys.windows(2).find(|pair| pair[0] == pair[1]);
    repeated.map_or(Ok(()), |pair| Err(Violation::new("plugin_denied-repeated", pair[0])))
}

/// Decodes every value. `check`, if there is one, gets the keys of each document, at any depth.
fn for_each_level(
    document: &RawDocument,
    depth: usize,
    check: Option<Check>,
) -> Result<(), Violation> {
    let Some(depth) = depth.checked_sub(1) else {
        return Err(Violation::new("limit_exceeded-depth", MAX_DEPTH.to_string()));
    };
    let mut keys = Vec::new();
    for element in document {
        let (key, value) = element?;
        keys.extend(check.map(|_| key.as_str()));
        let inner = match value {
            RawBsonRef::Document(inner) => inner,
            RawBsonRef::Array(items) => RawDocument::from_bytes(items.as_bytes())?,
            RawBsonRef::JavaScriptCodeWithScope(code) => code.scope,
            _ => continue,
        };
        for_each_level(inner, depth, check)?;
    }
    check.map_or(Ok(()), |check| check(&mut keys))
}
