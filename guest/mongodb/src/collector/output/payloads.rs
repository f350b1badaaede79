//! The payloads of messages, in each form that the run asks for.

use eclusa_bson::raw;
use eclusa_sdk::bson::RawDocument;
use eclusa_sdk::json::{Format, Lines};
use eclusa_sdk::{Forms, Problem, Run, problem};

/// A method that [`Lines`] also has is called on each form that is text.
pub(in crate::collector) struct Payloads {
    /// The text in the job's format.
    primary: Option<Lines>,
    typed: Option<Lines>,
    bson: Option<Vec<u8>>,
    /// The most bytes of one document in any form.
    limit: usize,
}

impl Payloads {
    pub(in crate::collector) fn new(format: Format, forms: Forms, limit: usize) -> Self {
        let lines = |format| Lines::new(format).with_limit(limit);
        Self {
            primary: (forms != Forms::Bson).then(|| lines(format)),
            typed: (forms == Forms::Both).then(|| lines(Format::Extended)),
            bson: matches!(forms, Forms::Bson | Forms::PlainAndBson).then(Vec::new),
            limit,
        }
    }

    /// The form that may reject a document that the other takes comes first, so a rejected document
    /// is in neither.
    #[inline]
    pub(in crate::collector) fn document(
        &mut self,
        row: &RawDocument,
        hidden: Option<&str>,
    ) -> Result<(), Problem> {
        if self.bson.is_some() && row.as_bytes().len() > self.limit {
            return Err(problem!("document_invalid-size", bytes = self.limit));
        }
        self.typed.iter_mut().try_for_each(|typed| typed.document(row, hidden))?;
        self.primary.iter_mut().try_for_each(|primary| primary.document(row, hidden))?;
        match (&mut self.bson, hidden) {
            (Some(bson), Some(name)) => bson.extend(raw::without(row.as_bytes(), name)),
            (Some(bson), None) => bson.extend_from_slice(row.as_bytes()),
            (None, _) => {}
        }
        Ok(())
    }

    #[inline]
    pub(in crate::collector) fn text(&mut self, text: &str) {
        self.each(|lines| lines.text(text));
    }

    pub(in crate::collector) fn reserve(&mut self, total: usize) {
        self.each(|lines| lines.reserve(total));
    }

    pub(in crate::collector) fn pop(&mut self) {
        self.each(Lines::pop);
    }

    pub(in crate::collector) fn clear(&mut self) {
        self.each(Lines::clear);
        self.bson.iter_mut().for_each(Vec::clear);
    }

    /// The length of the longest form.
    pub(in crate::collector) fn len(&self) -> usize {
        let text = self.typed.as_ref().or(self.primary.as_ref());
        text.map_or(0, Lines::len).max(self.bson.as_ref().map_or(0, Vec::len))
    }

    /// Gives the host the forms that go ahead of an emit, and returns the text for that emit.
    pub(in crate::collector) fn prepare_emit(&self, run: &Run) -> Result<&str, Problem> {
        if let Some(typed) = &self.typed {
            run.emit_typed(typed.as_str()?);
        }
        self.bson.iter().for_each(|documents| run.emit_bson(documents));
        self.primary.as_ref().map_or(Ok(""), Lines::as_str)
    }

    #[inline]
    fn each(&mut self, mut change: impl FnMut(&mut Lines)) {
        self.primary.iter_mut().for_each(&mut change);
        self.typed.iter_mut().for_each(change);
    }
}
