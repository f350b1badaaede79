//! Converts rows to messages. A row that cannot be converted is set aside, and the run continues.

mod payloads;

use std::cell::Cell;

use eclusa_bson::{Trace, raw};
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::bson::{Document, RawDocument, RawDocumentBuf};
use eclusa_sdk::json::{self, Format};
use eclusa_sdk::{Checkpoint, Cursor, Forms, Problem, Run, Source, problem};

pub(super) use self::payloads::Payloads;
use super::watch;

/// Text is sent to the host in pieces of this size, which need few calls and fit in the CPU's
/// cache.
pub(super) const FLUSH_BYTES: usize = 512 << 10;

/// The most text that is held back from the host while a run might yet fail.
const MAX_HELD_BYTES: usize = 32 << 20;

pub(super) struct Output<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) format: Format,
    pub(super) forms: Forms,
    /// All documents go into one message, as an array.
    pub(super) single: bool,
    pub(super) hold: bool,
    /// Whether each message is emitted with the key of its one source document.
    pub(super) is_keyed: bool,
    pub(super) message_limit: usize,
    /// The most bytes of text for one document.
    pub(super) document_limit: usize,
    pub(super) post_collect: Option<Document>,
    /// The note that is attached to each document that is set aside.
    pub(super) note: RawDocumentBuf,
    /// The value that was last passed to [`Run::set_late`].
    pub(super) is_late: Cell<bool>,
}

/// The kind of rows that a query returns.
#[derive(Clone, Copy)]
pub(super) enum RowKind<'a> {
    /// Query results. Each carries its stored document's key, which is the values at these paths.
    Traced(&'a Trace, &'a [String]),
    /// Change events, or stored documents that were reshaped as events.
    Events(watch::EventFormat),
}

/// Buffers the messages of one query until they are sent to the host.
pub(super) struct MessageBuffer<'a, 'c> {
    output: &'a Output<'a>,
    rows: RowKind<'a>,
    payloads: Payloads,
    sources: Vec<Source<'c>>,
    keys: Vec<u8>,
    count: u64,
    has_emitted: bool,
}

/// Why a query's rows were not all emitted.
pub(super) enum EmitError {
    /// The single message would have exceeded this limit, and nothing was emitted.
    TooLarge(usize),
    Failed(Problem),
}

impl From<Problem> for EmitError {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

impl From<EmitError> for Problem {
    fn from(error: EmitError) -> Self {
        match error {
            EmitError::TooLarge(limit) => {
                problem!("limit_exceeded-single", bytes = limit).at("result")
            }
            EmitError::Failed(problem) => problem,
        }
    }
}

/// What to do with a row.
pub(super) enum RowAction {
    Take,
    Skip,
    Stop,
}

impl<'a> Output<'a> {
    pub(super) fn buffer<'c>(&'a self, rows: RowKind<'a>) -> MessageBuffer<'a, 'c> {
        let mut payloads = Payloads::new(self.format, self.forms, self.document_limit);
        payloads.text(if self.single && !self.is_keyed { "[" } else { "" });
        let (sources, keys) = (Vec::new(), Vec::new());
        MessageBuffer { output: self, rows, payloads, sources, keys, count: 0, has_emitted: false }
    }

    /// Emits the rows that `choose` takes, and counts them.
    pub(super) fn emit(
        &self,
        cursor: &Cursor,
        rows: RowKind,
        choose: impl FnMut(&RawDocument) -> Result<RowAction, Problem>,
    ) -> Result<u64, EmitError> {
        Ok(self.convert(cursor, rows, choose)?.finish()?)
    }

    /// Like [`emit`](Self::emit), but the caller must finish the buffer to emit the held messages.
    pub(super) fn convert<'c>(
        &'a self,
        cursor: &'c Cursor,
        rows: RowKind<'a>,
        mut choose: impl FnMut(&RawDocument) -> Result<RowAction, Problem>,
    ) -> Result<MessageBuffer<'a, 'c>, EmitError> {
        let mut buffer = self.buffer(rows);
        'cursor: while let Some(batch) = cursor.next_batch()? {
            for (row, source) in batch.documents() {
                match choose(row)? {
                    RowAction::Take => buffer.push(row, Some(source))?,
                    RowAction::Skip => {}
                    RowAction::Stop => break 'cursor,
                }
            }
        }
        Ok(buffer)
    }

    pub(super) fn emit_all(&self, cursor: &Cursor, rows: RowKind) -> Result<u64, EmitError> {
        self.emit(cursor, rows, |_| Ok(RowAction::Take))
    }

    /// A row without a key could never be found again, so it fails the run.
    pub(super) fn set_aside(
        &self,
        row: &[u8],
        rows: RowKind,
        problem: Problem,
    ) -> Result<(), Problem> {
        let Some(key) = rows.key(row) else { return Err(problem) };
        self.run.set_aside(RawDocument::from_bytes(&key)?, &self.note, problem);
        Ok(())
    }

    /// Tells the host whether a newer row may have been handed over before the next rows.
    pub(super) fn set_late(&self, is_late: bool) {
        if self.is_late.replace(is_late) != is_late {
            self.run.set_late(is_late);
        }
    }

    pub(super) fn commit(&self, checkpoint: Option<Checkpoint>) -> Result<(), Problem> {
        self.set_late(false);
        self.run.commit(checkpoint.as_ref(), self.post_collect.as_ref())
    }
}

impl RowKind<'_> {
    pub(super) fn key(self, row: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Traced(trace, paths) => {
                let has_any = paths.iter().any(|path| trace.get(row, path).is_some());
                has_any.then(|| trace.key(row, paths))
            }
            Self::Events(_) => Some(raw::field(row, "documentKey")?.as_document()?.into()),
        }
    }

    fn write(self, row: &RawDocument, payloads: &mut Payloads) -> Result<(), Problem> {
        let trace = match self {
            Self::Traced(trace, _) => trace,
            Self::Events(form) => {
                let message = form.message(row.as_bytes());
                return payloads.document(RawDocument::from_bytes(&message)?, None);
            }
        };
        match trace.hidden() {
            [] => payloads.document(row, None),
            [name] if !name.contains('.') => payloads.document(row, Some(name)),
            _ => payloads.document(RawDocument::from_bytes(&trace.strip(row.as_bytes()))?, None),
        }
    }
}

impl<'c> MessageBuffer<'_, 'c> {
    pub(super) fn push(
        &mut self,
        row: &RawDocument,
        source: Option<Source<'c>>,
    ) -> Result<(), EmitError> {
        let Output { single, hold, is_keyed, message_limit, .. } = *self.output;
        if is_keyed {
            return Ok(self.push_keyed(row)?);
        }
        if let Err(problem) = self.rows.write(row, &mut self.payloads) {
            return Ok(self.output.set_aside(row.as_bytes(), self.rows, problem)?);
        }
        self.count += 1;
        if let Some(source) = source {
            source.add_to(&mut self.sources);
        }
        self.payloads.text(if single { "," } else { "\n" });
        match self.payloads.len() {
            bytes if single && bytes > message_limit => {
                return Err(EmitError::TooLarge(message_limit));
            }
            bytes if single && bytes > MAX_HELD_BYTES / 4 => {
                self.payloads.reserve(message_limit.min(2 * MAX_HELD_BYTES) + MAX_HELD_BYTES / 2)
            }
            bytes if !single && bytes >= if hold { MAX_HELD_BYTES } else { FLUSH_BYTES } => {
                self.flush()?
            }
            _ => {}
        }
        Ok(())
    }

    /// Like [`Output::set_late`], but first flushes the earlier rows if the value changes.
    pub(super) fn set_late(&mut self, is_late: bool) -> Result<(), Problem> {
        if self.output.is_late.get() != is_late {
            self.flush()?;
            self.output.set_late(is_late);
        }
        Ok(())
    }

    /// If the job puts all rows into one array, each row here becomes an array of one item.
    fn push_keyed(&mut self, row: &RawDocument) -> Result<(), Problem> {
        let key =
            self.rows.key(row.as_bytes()).ok_or_else(|| problem!("verify_unsupported-no_id"))?;
        let is_extended = match self.output.forms {
            Forms::Bson | Forms::PlainAndBson => false,
            forms => forms == Forms::Both || self.output.format == Format::Extended,
        };
        if is_extended && has_lookalike(row.as_bytes()) {
            let problem = problem!("document_invalid-lookalike");
            return self.output.set_aside(row.as_bytes(), self.rows, problem);
        }
        let [opening, closing] = if self.output.single { ["[", "]\n"] } else { ["", "\n"] };
        self.payloads.text(opening);
        if let Err(problem) = self.rows.write(row, &mut self.payloads) {
            if self.output.single {
                self.payloads.pop();
            }
            return self.output.set_aside(row.as_bytes(), self.rows, problem);
        }
        self.payloads.text(closing);
        self.keys.extend(key);
        self.count += 1;
        if self.payloads.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Whether some of the messages have already been sent to the host.
    pub(super) fn has_emitted(&self) -> bool {
        self.has_emitted
    }

    /// Emits the rest, and counts all the rows.
    pub(super) fn finish(mut self) -> Result<u64, Problem> {
        if self.output.single && !self.output.is_keyed {
            self.payloads.pop();
            self.payloads.text(if self.count > 0 { "]\n" } else { "" });
        }
        self.flush().map(|()| self.count)
    }

    fn flush(&mut self) -> Result<(), Problem> {
        if self.payloads.len() == 0 {
            return Ok(());
        }
        let run = self.output.run;
        let messages = self.payloads.prepare_emit(run)?;
        match self.output.is_keyed {
            true => run.emit_keyed(messages, &std::mem::take(&mut self.keys)),
            false => run.emit(messages, &std::mem::take(&mut self.sources)),
        }
        self.has_emitted = true;
        self.payloads.clear();
        Ok(())
    }
}

/// Whether the document holds data that looks like an Extended JSON wrapper. A comparison of
/// messages could not show whether such data was stored as data or as the wrapper's type.
fn has_lookalike(document: &[u8]) -> bool {
    let is_wrapper =
        |name: &[u8]| name.starts_with(b"$") && str::from_utf8(name).is_ok_and(json::is_wrapper);
    let mut nested = raw::fields(document).filter(|(_, value)| {
        matches!(value.kind, ElementType::EmbeddedDocument | ElementType::Array)
    });
    nested.any(|(_, value)| {
        let names = || raw::fields(value.bytes).map(|(name, _)| name);
        let is_part = |name| is_wrapper(name) || matches!(name, b"$type" | b"$scope");
        names().all(is_part) && names().any(is_wrapper) || has_lookalike(value.bytes)
    })
}

/// Calls `choose` with each row until it returns `Stop`. Emits nothing.
pub(super) fn visit(
    cursor: &Cursor,
    mut choose: impl FnMut(&RawDocument) -> Result<RowAction, Problem>,
) -> Result<(), Problem> {
    while let Some(batch) = cursor.next_batch()? {
        for (row, _) in batch.documents() {
            if matches!(choose(row)?, RowAction::Stop) {
                return Ok(());
            }
        }
    }
    Ok(())
}
