//! The text of messages in the job's format, and also in Extended JSON if a delivery needs that.

use eclusa_sdk::Problem;
use eclusa_sdk::bson::RawDocument;
use eclusa_sdk::json::{Format, Lines};

/// Each method calls the [`Lines`] method of the same name on both formats.
pub(super) struct Text {
    primary: Lines,
    typed: Option<Lines>,
}

impl Text {
    pub(super) fn new(format: Format, has_typed_copy: bool, limit: usize) -> Self {
        let lines = |format| Lines::new(format).with_limit(limit);
        Self { primary: lines(format), typed: has_typed_copy.then(|| lines(Format::Extended)) }
    }

    /// Extended JSON is longer and is written first, so a rejected document is in neither text.
    #[inline]
    pub(super) fn document(
        &mut self,
        row: &RawDocument,
        hidden: Option<&str>,
    ) -> Result<(), Problem> {
        self.typed.iter_mut().try_for_each(|typed| typed.document(row, hidden))?;
        self.primary.document(row, hidden)
    }

    #[inline]
    pub(super) fn text(&mut self, text: &str) {
        self.each(|lines| lines.text(text));
    }

    pub(super) fn reserve(&mut self, total: usize) {
        self.each(|lines| lines.reserve(total));
    }

    pub(super) fn pop(&mut self) {
        self.each(Lines::pop);
    }

    pub(super) fn clear(&mut self) {
        self.each(Lines::clear);
    }

    /// The length of the longer text.
    pub(super) fn len(&self) -> usize {
        self.typed.as_ref().unwrap_or(&self.primary).len()
    }

    pub(super) fn as_strs(&self) -> Result<(&str, Option<&str>), Problem> {
        Ok((self.primary.as_str()?, self.typed.as_ref().map(Lines::as_str).transpose()?))
    }

    #[inline]
    fn each(&mut self, mut change: impl FnMut(&mut Lines)) {
        change(&mut self.primary);
        self.typed.iter_mut().for_each(change);
    }
}
