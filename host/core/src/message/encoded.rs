//! Payloads as the outbox holds them: as JSON Lines, or as BSON where no step needs JSON.

use std::borrow::Cow;
use std::ops::Range;

use bson::{Bson, Document, RawDocument};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Lines;
use crate::{Result, problem};

const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

/// This type is stored: do not rename its variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Json,
    Bson,
}

/// Payloads in one encoding, with the offset at which each ends.
#[derive(Clone, Debug, Default)]
pub struct Encoded {
    encoding: Encoding,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Encoding {
    pub fn is_json(&self) -> bool {
        *self == Self::Json
    }

    /// What follows each payload. A document needs nothing, since it starts with its length.
    fn terminator(self) -> &'static [u8] {
        if self.is_json() { b"\n" } else { b"" }
    }
}

impl Encoded {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, ..Self::default() }
    }

    /// Finds where each payload ends. It does not look inside them.
    pub fn split(encoding: Encoding, bytes: Vec<u8>) -> Result<Self> {
        let mut end = 0;
        let ends = match encoding {
            Encoding::Json => memchr::memchr_iter(b'\n', &bytes).map(|at| at + 1).collect(),
            Encoding::Bson => eclusa_guard::split(&bytes)
                .map(|document| {
                    end += document?.as_bytes().len();
                    Ok(end)
                })
                .collect::<Result<_>>()?,
        };
        Ok(Self { encoding, bytes, ends })
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// Adds a payload that is in the same encoding.
    pub fn push(&mut self, payload: &[u8]) {
        self.bytes.extend_from_slice(payload);
        self.bytes.extend_from_slice(self.encoding.terminator());
        self.ends.push(self.bytes.len());
    }

    /// Adds a payload as [`show`](Self::show) gave it, unless this encoding cannot hold it.
    pub fn push_shown(&mut self, json: &str) {
        if self.encoding.is_json() {
            return self.push(json.as_bytes());
        }
        if let Ok(Ok(document)) = serde_json::from_str(json).map(crate::extended_json::to_bson) {
            self.push(&document);
        }
    }

    /// Keeps the position of a message that is gone.
    pub fn push_placeholder(&mut self) {
        self.push(if self.encoding.is_json() { b"" } else { EMPTY_DOCUMENT });
    }

    /// A copy of the payloads at these positions.
    pub fn select(&self, positions: impl IntoIterator<Item = usize>) -> Self {
        let mut selected = Self::new(self.encoding);
        positions.into_iter().for_each(|at| selected.push(self.get(at)));
        selected
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_full(&self) -> bool {
        Lines::would_fill(1, self.len(), self.size())
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The payloads in this range, with their terminators.
    pub fn slice(&self, range: Range<usize>) -> &[u8] {
        let start_of = |at: usize| at.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start_of(range.start)..start_of(range.end)]
    }

    pub fn get(&self, at: usize) -> &[u8] {
        let whole = self.slice(at..at + 1);
        &whole[..whole.len() - self.encoding.terminator().len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|at| self.get(at))
    }

    /// The payloads in this range as JSON Lines, for a step that takes no BSON. Fails if JSON
    /// cannot hold one of them.
    pub fn json(&self, range: Range<usize>) -> Result<Cow<'_, str>> {
        if self.encoding.is_json() {
            let text = str::from_utf8(self.slice(range));
            return text.map(Cow::from).map_err(|error| problem!("internal", cause = error));
        }
        let line = |at| Some(format!("{}\n", extended_json(self.get(at))?));
        range.map(line).collect::<Option<_>>().ok_or_else(|| problem!("payload_invalid-bson"))
    }

    /// One payload as JSON, for a person to read. A document that JSON cannot hold is shown as its
    /// bytes in hexadecimal.
    pub fn show(&self, at: usize) -> Cow<'_, str> {
        let payload = self.get(at);
        if self.encoding.is_json() {
            return String::from_utf8_lossy(payload);
        }
        let bytes = || json!({ "bson": hex::encode(payload) });
        extended_json(payload).unwrap_or_else(bytes).to_string().into()
    }

    pub fn shown(&self) -> impl Iterator<Item = Cow<'_, str>> {
        (0..self.len()).map(|at| self.show(at))
    }

    /// Every payload as [`show`](Self::show) gives it, on a line of its own.
    pub fn shown_lines(&self) -> Cow<'_, [u8]> {
        match self.encoding {
            Encoding::Json => self.as_bytes().into(),
            Encoding::Bson => {
                String::from_iter(self.shown().map(|json| json + "\n")).into_bytes().into()
            }
        }
    }
}

impl From<Lines> for Encoded {
    fn from(Lines { text, ends }: Lines) -> Self {
        Self { encoding: Encoding::Json, bytes: text.into_bytes(), ends }
    }
}

/// `None` if the document is too deep, has text that is not UTF-8, or repeats a name.
fn extended_json(bytes: &[u8]) -> Option<Value> {
    let raw = RawDocument::from_bytes(bytes).ok()?;
    eclusa_guard::data(raw).ok()?;
    let tree = Document::try_from(raw).ok()?;
    let is_whole = tree.to_vec().ok()?.len() == bytes.len();
    is_whole.then(|| Bson::from(tree).into_canonical_extjson())
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_document_that_json_cannot_hold_is_shown_as_bytes_and_never_converted() {
        let mut payloads = Encoded::new(Encoding::Bson);
        payloads.push(rawdoc! { "a": 1 }.as_bytes());
        payloads.push(rawdoc! { "a": true, "a": false }.as_bytes());
        assert_eq!(payloads.json(0..1).unwrap(), "{\"a\":{\"$numberInt\":\"1\"}}\n");
        assert_eq!(payloads.json(0..2).unwrap_err().code(), "payload_invalid");
        assert_eq!(payloads.show(1), r#"{"bson":"0d000000086100010861000000"}"#);
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(500))]

        #[test]
        fn any_bytes_in_a_document_are_split_back_and_shown_as_json(
            bodies in prop::collection::vec(prop::collection::vec(0..20_u8, 0..24), 0..6),
        ) {
            let mut payloads = Encoded::new(Encoding::Bson);
            for body in &bodies {
                payloads.push(&[&(body.len() as u32 + 5).to_le_bytes()[..], body, &[0]].concat());
            }
            let stored = Encoded::split(Encoding::Bson, payloads.as_bytes().into()).unwrap();
            prop_assert!(stored.iter().eq(payloads.iter()));
            prop_assert!(stored.shown().all(|text| serde_json::from_str::<Value>(&text).is_ok()));
        }
    }
}
