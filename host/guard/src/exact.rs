//! Documents that are stored byte for byte. Their names and strings need not be UTF-8, so the
//! `bson` crate cannot check or decode them.

use bson::spec::ElementType as Type;
use bson::{Bson, Document};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;

use crate::{MAX_DEPTH, Violation};

/// The bytes of a document besides its fields: the length and the terminator.
const FRAME: usize = 5;

/// The bytes of a field besides its name and its value: the type and the name's terminator.
const FIELD_FRAME: usize = 2;

const OBJECT_ID: usize = 12;

/// The binary subtype whose bytes start with a second length.
const OLD_BINARY: u8 = 2;

/// Checks that a document is well formed and not too deep. Its text may have any encoding.
pub(crate) fn check(document: &[u8]) -> Result<(), Violation> {
    check_level(document, MAX_DEPTH)
}

fn check_level(document: &[u8], depth: usize) -> Result<(), Violation> {
    let Some(depth) = depth.checked_sub(1) else {
        return Err(Violation::new("limit_exceeded-depth", MAX_DEPTH.to_string()));
    };
    let mut size = FRAME;
    for (name, Value { kind, bytes }) in raw::fields(document) {
        size += FIELD_FRAME + name.len() + bytes.len();
        let is_sound = match kind {
            Type::EmbeddedDocument | Type::Array => check_level(bytes, depth).map(|()| true)?,
            Type::JavaScriptCodeWithScope => match scope(bytes) {
                Some(scope) => check_level(scope, depth).map(|()| true)?,
                None => false,
            },
            Type::String | Type::Symbol | Type::JavaScriptCode => is_string(bytes),
            Type::DbPointer => is_string(&bytes[..bytes.len() - OBJECT_ID]),
            Type::Boolean => matches!(bytes, [0 | 1]),
            Type::Binary if bytes[4] == OLD_BINARY => {
                length(&bytes[5..]).is_some_and(|length| Some(length) == bytes.len().checked_sub(9))
            }
            _ => true,
        };
        if !is_sound {
            return Err(malformed(format!("invalid value of {}", String::from_utf8_lossy(name))));
        }
    }
    // The walk ends early at a field of an unknown type, or one that is longer than its document.
    let is_whole = size == document.len() && length(document) == Some(size);
    match document.last() {
        Some(0) if is_whole => Ok(()),
        _ => Err(malformed("the fields of a document do not match its length".into())),
    }
}

fn malformed(cause: String) -> Violation {
    Violation::new("plugin_denied-malformed", cause)
}

fn length(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
}

fn is_string(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, .., 0])
}

/// The scope of JavaScript code, which follows a length and the code.
fn scope(bytes: &[u8]) -> Option<&[u8]> {
    let rest = bytes.get(4..)?;
    let (code, scope) = rest.split_at_checked(length(rest)?.checked_add(4)?)?;
    is_string(code).then_some(scope)
}

/// Decodes a checked document for display. Bytes that are not UTF-8 become U+FFFD, and a repeated
/// name keeps its last value.
pub(crate) fn decode_lossy(document: &[u8]) -> Document {
    let fields = raw::fields(document);
    fields.map(|(name, value)| (String::from_utf8_lossy(name).into(), lossy(value))).collect()
}

fn lossy(value: Value) -> Bson {
    match (value.kind, value.bytes) {
        (Type::EmbeddedDocument, fields) => decode_lossy(fields).into(),
        (Type::Array, items) => raw::fields(items).map(|(_, item)| lossy(item)).collect(),
        (Type::String, [_, _, _, _, text @ .., 0]) => String::from_utf8_lossy(text).as_ref().into(),
        (_, bytes) => {
            let wrapped = raw::document([(&b"value"[..], value)]);
            let wrapped = bson::RawDocument::from_bytes(&wrapped).and_then(Document::try_from);
            let decoded = wrapped.ok().and_then(|mut wrapped| wrapped.remove("value"));
            decoded.unwrap_or_else(|| String::from_utf8_lossy(bytes).as_ref().into())
        }
    }
}
