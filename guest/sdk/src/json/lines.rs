use bson::RawDocument;

use super::decode::{self, Format};
use crate::bytes::append;
use crate::{Problem, problem};

/// JSON text under construction, usually a line for each document.
#[derive(Debug)]
pub struct Lines {
    format: Format,
    /// Always UTF-8 between calls.
    out: Vec<u8>,
    limit: usize,
}

impl Lines {
    /// Starts with no text.
    pub fn new(format: Format) -> Self {
        Self { format, out: Vec::new(), limit: usize::MAX }
    }

    /// Sets the most bytes of text for one document. Conversion stops early if escapes exceed it.
    #[must_use]
    pub fn with_limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Appends a document and a line feed.
    ///
    /// # Errors
    ///
    /// The same as [`document`](Self::document).
    pub fn push(&mut self, document: &RawDocument) -> Result<(), Problem> {
        self.document(document, None)?;
        self.text("\n");
        Ok(())
    }

    /// Appends a document without its top-level field `hidden`.
    ///
    /// # Errors
    ///
    /// `document_invalid` if the document is malformed, has text that is not UTF-8, or exceeds the
    /// limit. The text is then unchanged.
    pub fn document(
        &mut self,
        document: &RawDocument,
        hidden: Option<&str>,
    ) -> Result<(), Problem> {
        let start = self.out.len();
        let end = start.saturating_add(self.limit);
        let written = decode::write(&mut self.out, end, self.format, document.as_bytes(), hidden);
        let text = &self.out[start..];
        let problem = match written {
            _ if text.len() > self.limit => problem!("document_invalid-size", bytes = self.limit),
            None => problem!("document_invalid-malformed"),
            Some(()) if text.is_ascii() => return Ok(()),
            Some(()) if simdutf8::basic::from_utf8(text).is_ok() => return Ok(()),
            Some(()) => {
                let beginning = String::from_utf8_lossy(&text[..text.len().min(400)]);
                problem!("document_invalid-encoding", document = super::excerpt(&beginning))
            }
        };
        self.out.truncate(start);
        Err(problem)
    }

    /// Appends text as it is.
    #[inline]
    pub fn text(&mut self, text: &str) {
        append(&mut self.out, text.as_bytes());
    }

    /// The bytes so far.
    pub fn len(&self) -> usize {
        self.out.len()
    }

    /// Whether there is no text.
    pub fn is_empty(&self) -> bool {
        self.out.is_empty()
    }

    /// Makes room for `total` bytes at once, where doubling would waste the guest's memory.
    pub fn reserve(&mut self, total: usize) {
        self.out.reserve_exact(total.saturating_sub(self.out.len()));
    }

    /// Removes the last character, such as a trailing comma.
    pub fn pop(&mut self) {
        let last = self.as_text().char_indices().next_back();
        self.out.truncate(last.map_or(0, |(start, _)| start));
    }

    /// Empties the text and keeps its memory.
    pub fn clear(&mut self) {
        self.out.clear();
    }

    /// The text.
    ///
    /// # Errors
    ///
    /// None: each document was checked when it was appended.
    pub fn as_str(&self) -> Result<&str, Problem> {
        Ok(self.as_text())
    }

    fn as_text(&self) -> &str {
        // SAFETY: `text` appends a `str`, `document` takes back all that is not UTF-8, and `pop`
        // cuts between characters.
        unsafe { str::from_utf8_unchecked(&self.out) }
    }
}
