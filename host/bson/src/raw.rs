//! Finds values in BSON without decoding any.
//!
//! A server can store names and strings that are not UTF-8, which the `bson` crate rejects. Such a
//! document must still be identified, by a key that may come after the bad bytes.

use bson::spec::ElementType as Type;

/// A value as it is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    /// Its type.
    pub kind: Type,
    /// The bytes after the field's name.
    pub bytes: &'a [u8],
}

impl<'a> Value<'a> {
    /// Null.
    pub const NULL: Self = Self { kind: Type::Null, bytes: &[] };

    /// True.
    pub const TRUE: Self = Self { kind: Type::Boolean, bytes: &[1] };

    /// Wraps the bytes of a document as a value.
    pub fn document(bytes: &'a [u8]) -> Self {
        Self { kind: Type::EmbeddedDocument, bytes }
    }

    /// Wraps the result of [`string`] as a value.
    pub fn string(bytes: &'a [u8]) -> Self {
        Self { kind: Type::String, bytes }
    }

    /// The text of a string, if it is UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        let text = self.bytes.get(4..).filter(|_| self.kind == Type::String)?;
        str::from_utf8(text.split_last()?.1).ok()
    }

    /// The bytes of an embedded document.
    pub fn as_document(self) -> Option<&'a [u8]> {
        (self.kind == Type::EmbeddedDocument).then_some(self.bytes)
    }
}

/// Each name with its value, up to the first that is malformed.
pub fn fields(document: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    let mut rest = document.get(4..).unwrap_or_default();
    std::iter::from_fn(move || {
        let kind = Type::from(*rest.split_off_first()?)?;
        let name = rest.split_off(..text_size(rest)?)?.split_last()?.1;
        let bytes = rest.split_off(..size(kind, rest)?)?;
        Some((name, Value { kind, bytes }))
    })
}

/// The value of the field with exactly this name.
pub fn field<'a>(document: &'a [u8], name: &str) -> Option<Value<'a>> {
    fields(document).find(|(key, _)| *key == name.as_bytes()).map(|(_, value)| value)
}

/// The value at a path that leads through no array. The empty path is the document itself.
pub fn get<'a>(document: &'a [u8], path: &str) -> Option<Value<'a>> {
    let root = Value::document(document);
    path.split_terminator('.').try_fold(root, |parent, name| field(parent.as_document()?, name))
}

/// Encodes a document.
pub fn document<'a>(fields: impl IntoIterator<Item = (&'a [u8], Value<'a>)>) -> Vec<u8> {
    enclose(|out| fields.into_iter().for_each(|(name, value)| append(out, name, value)))
}

/// Encodes the bytes of an array.
pub fn array<'a>(items: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    enclose(|out| {
        (0..)
            .zip(items)
            .for_each(|(at, item): (u32, _)| append(out, at.to_string().as_bytes(), item))
    })
}

/// Encodes a filter that has `{$eq: value}` at each path.
pub fn equal_to<'a>(key: impl IntoIterator<Item = (&'a [u8], Value<'a>)>) -> Vec<u8> {
    enclose(|out| {
        for (path, value) in key {
            append(out, path, Value::document(&document([(&b"$eq"[..], value)])));
        }
    })
}

/// Encodes the bytes of a text as the bytes of a string's value.
pub fn string(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u32 + 1).to_le_bytes(), text, &[0]].concat()
}

/// The document as a projection that excludes `path` would give it.
pub fn without(document: &[u8], path: &str) -> Vec<u8> {
    let (head, tail) = path.split_once('.').map_or((path, None), |(head, tail)| (head, Some(tail)));
    enclose(|out| {
        for (name, value) in fields(document) {
            match tail {
                _ if name != head.as_bytes() => append(out, name, value),
                Some(tail) => append_without(out, name, value, tail),
                None => {}
            }
        }
    })
}

fn append_without(out: &mut Vec<u8>, name: &[u8], value: Value, path: &str) {
    let bytes = match value.kind {
        Type::EmbeddedDocument => without(value.bytes, path),
        Type::Array => enclose(|items| {
            fields(value.bytes).for_each(|(index, item)| append_without(items, index, item, path));
        }),
        _ => return append(out, name, value),
    };
    append(out, name, Value { kind: value.kind, bytes: &bytes });
}

fn append(out: &mut Vec<u8>, name: &[u8], value: Value) {
    out.push(value.kind as u8);
    out.extend_from_slice(name);
    out.push(0);
    out.extend_from_slice(value.bytes);
}

fn enclose(fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    // Room for `{_id: ObjectId}`, of which a scan makes one for each document.
    let mut out = Vec::with_capacity(24);
    out.extend([0; 4]);
    fill(&mut out);
    out.push(0);
    let length = out.len() as u32;
    out[..4].copy_from_slice(&length.to_le_bytes());
    out
}

/// The size of a C string, including its terminating zero.
fn text_size(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| *byte == 0).map(|end| end + 1)
}

fn size(kind: Type, bytes: &[u8]) -> Option<usize> {
    let stated =
        |more: usize| (u32::from_le_bytes(*bytes.first_chunk()?) as usize).checked_add(more);
    match kind {
        Type::Null | Type::Undefined | Type::MinKey | Type::MaxKey => Some(0),
        Type::Boolean => Some(1),
        Type::Int32 => Some(4),
        Type::Double | Type::Int64 | Type::DateTime | Type::Timestamp => Some(8),
        Type::ObjectId => Some(12),
        Type::Decimal128 => Some(16),
        Type::EmbeddedDocument | Type::Array | Type::JavaScriptCodeWithScope => stated(0),
        Type::String | Type::Symbol | Type::JavaScriptCode => stated(4),
        Type::Binary => stated(5),
        Type::DbPointer => stated(16),
        Type::RegularExpression => {
            let pattern = text_size(bytes)?;
            Some(pattern + text_size(&bytes[pattern..])?)
        }
    }
}
