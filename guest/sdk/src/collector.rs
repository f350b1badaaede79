use bson::{Bson, DateTime, Document, RawDocument, RawDocumentBuf};
use serde_json::{Map, Value};

use crate::bindings::eclusa::connector::{mongodb, runtime, types};
use crate::{Checkpoint, Job, Problem, Reader, Source, Verdict};

/// Turns queries into messages.
pub trait Collector: Sized {
    /// Reads a job's settings. This is called when the job is saved, and again for every run.
    ///
    /// # Errors
    ///
    /// Return a problem if the settings are invalid. The job is then not saved, or the run fails.
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem>;

    /// Runs the job once.
    ///
    /// # Errors
    ///
    /// Return a problem to fail the run. Earlier commits of the run stay.
    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem>;
}

/// One run of a collector.
#[derive(Debug)]
pub struct Run<'a>(&'a runtime::Run);

/// A document that was set aside, and that the operator wants again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recalled {
    /// The key that was passed to [`Run::set_aside`].
    pub key: RawDocumentBuf,
    /// The note that was passed to [`Run::set_aside`].
    pub note: RawDocumentBuf,
}

/// What `eclusa verify` asks of a run: the message of every document that the job covers, as the
/// document is now, through [`Run::emit_keyed`] and with no checkpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rereading {
    /// The time to put in a message that has one.
    pub time: DateTime,
    /// Only the documents with these keys; `None` for all of them.
    pub keys: Option<Vec<RawDocumentBuf>>,
}

/// The formats that the consumers of a run's messages need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forms {
    /// Plain JSON.
    Plain,
    /// Extended JSON.
    Typed,
    /// Plain JSON. Before each emit, pass the same messages in Extended JSON to
    /// [`Run::emit_typed`].
    Both,
    /// BSON. Pass the messages to [`Run::emit_bson`], and then emit no text with their sources.
    Bson,
    /// Plain JSON. Before each emit, pass the same messages to [`Run::emit_bson`].
    PlainAndBson,
}

impl Run<'_> {
    /// The value of every declared parameter.
    pub fn parameters(&self) -> Map<String, Value> {
        serde_json::from_str(&self.0.parameters()).expect("the host passes an object")
    }

    /// The last checkpoint committed for these parameter values.
    ///
    /// `scope` describes what the checkpoint depends on, such as the field that it follows. If the
    /// scope has changed, the host ends the run.
    pub fn checkpoint(&self, scope: &str) -> Option<Checkpoint> {
        self.0.checkpoint(scope)
    }

    /// Where an operator asked a run without a checkpoint to begin.
    pub fn start(&self) -> Option<DateTime> {
        self.0.start().map(DateTime::from_millis)
    }

    /// Like [`start`](Self::start), for a start that is not a date. The operator may give a value
    /// of the type that was named in [`Verdict::needs_type`].
    pub fn start_value(&self) -> Option<Bson> {
        Document::from_reader(&self.0.start_value()?[..]).ok()?.remove("value")
    }

    /// Tells the operator of a document that cannot be handed over, so that the run can go on.
    ///
    /// `key` holds its values at the paths that [`Reader::describe`] gives. `note` is whatever else
    /// the plugin needs to find it again, and may be empty.
    pub fn set_aside(&self, key: &RawDocument, note: &RawDocument, problem: Problem) {
        self.0.set_aside(key.as_bytes(), note.as_bytes(), &problem.into());
    }

    /// The documents that the operator wants again. The next commit clears this list, so emit each
    /// document before that commit, or set it aside again.
    ///
    /// # Errors
    ///
    /// `value_invalid` if a key or a note is not valid BSON.
    pub fn recalled(&self) -> Result<Vec<Recalled>, Problem> {
        let lift = |(key, note)| {
            let [key, note] = [key, note].map(RawDocumentBuf::from_bytes);
            Ok(Recalled { key: key?, note: note? })
        };
        self.0.recalled().into_iter().map(lift).collect()
    }

    /// Hands over messages, as JSON Lines, and names the documents behind them.
    pub fn emit(&self, messages: &str, sources: &[Source]) {
        let sources: Vec<_> = sources.iter().map(Source::lower).collect();
        self.0.emit(messages, &sources);
    }

    /// The formats to emit. Always [`Forms::Plain`] unless the collector has promised
    /// [`Trait::Typed`](crate::Trait::Typed) or [`Trait::Bson`](crate::Trait::Bson).
    pub fn forms(&self) -> Forms {
        match self.0.forms() {
            runtime::Forms::Plain => Forms::Plain,
            runtime::Forms::Typed => Forms::Typed,
            runtime::Forms::Both => Forms::Both,
            runtime::Forms::Bson => Forms::Bson,
            runtime::Forms::PlainAndBson => Forms::PlainAndBson,
        }
    }

    /// Supplies the Extended JSON form, line for line, of the messages that are emitted next.
    pub fn emit_typed(&self, messages: &str) {
        self.0.emit_typed(messages);
    }

    /// Supplies the messages that are emitted next as concatenated documents, one for each.
    pub fn emit_bson(&self, documents: &[u8]) {
        self.0.emit_bson(documents);
    }

    /// Says whether the messages that are emitted from now on are late: a newer document may have
    /// been handed over before them. A delivery finds that in [`Job::late`].
    pub fn set_late(&self, late: bool) {
        self.0.set_late(late);
    }

    /// How many documents the job has set aside. The job stops when there are more than 20,000.
    pub fn set_aside_count(&self) -> u32 {
        self.0.set_aside_count()
    }

    /// The problem `source_replaced`, if the checkpoint was committed for other data under the same
    /// name. Return the problem to stop the job. If the run continues, its next checkpoint is bound
    /// to the new data.
    pub fn source_replaced(&self) -> Option<Problem> {
        self.0.source_replaced().map(Into::into)
    }

    /// Whether this is a single run that should find everything it can, as with `eclusa collect`.
    pub fn is_one_off(&self) -> bool {
        self.0.is_one_off()
    }

    /// An opaque name for each mirror that gets the messages of a collector that has promised
    /// [`Trait::Copies`](crate::Trait::Copies). A name changes when its mirror is pointed elsewhere.
    pub fn mirrors(&self) -> Vec<String> {
        self.0.mirrors()
    }

    /// What the host knows of a database mirror's copy, as the WIT package describes it. `None` in a
    /// call that only looks ahead.
    pub fn destination(&self) -> Option<Document> {
        Document::from_reader(&self.0.destination()?[..]).ok()
    }

    /// The verification request, or `None` for an ordinary run. Only a collector that has promised
    /// [`Trait::Rereads`](crate::Trait::Rereads) gets such requests.
    ///
    /// # Errors
    ///
    /// `value_invalid` if a key is not valid BSON.
    pub fn rereading(&self) -> Result<Option<Rereading>, Problem> {
        let Some(runtime::Rereading { time, keys }) = self.0.rereading() else { return Ok(None) };
        let keys = keys.map(|keys| keys.into_iter().map(RawDocumentBuf::from_bytes).collect());
        Ok(Some(Rereading { time: DateTime::from_millis(time), keys: keys.transpose()? }))
    }

    /// Hands over messages. `keys` holds the BSON key of each message's one document, concatenated.
    pub fn emit_keyed(&self, messages: &str, keys: &[u8]) {
        self.0.emit_keyed(messages, keys);
    }

    /// Makes what was emitted durable together with `checkpoint`. The host then
    /// applies `post_collect`, the job's own update, to the sources.
    ///
    /// # Errors
    ///
    /// `value_invalid` if `post_collect` cannot be encoded as BSON. Nothing is then committed.
    pub fn commit(
        &self,
        checkpoint: Option<&Checkpoint>,
        post_collect: Option<&Document>,
    ) -> Result<(), Problem> {
        let update = post_collect.map(Document::to_vec).transpose()?;
        self.0.commit(checkpoint, update.as_deref());
        Ok(())
    }

    /// Tells the operator of something that does not stop the run.
    pub fn warn(&self, warning: Problem) {
        self.0.warn(&warning.into());
    }

    /// Says that documents are still waiting, so the next run may start at once.
    pub fn more(&self) {
        self.0.more();
    }
}

/// The export `validate`.
///
/// # Errors
///
/// The problem from [`Job::parse`] or [`Collector::new`].
pub fn validate<C: Collector>(job: &str) -> Result<types::Verdict, types::Problem> {
    Verdict::of(job, C::new)
}

/// The export `collect`.
///
/// # Errors
///
/// The problem from [`Job::parse`], [`Collector::new`] or [`Collector::collect`].
pub fn collect<C: Collector>(
    job: &str,
    reader: &mongodb::Reader,
    run: &runtime::Run,
) -> Result<(), types::Problem> {
    let collector = C::new(&Job::parse(job)?, &mut Verdict::default())?;
    Ok(collector.collect(&Reader(reader), &Run(run))?)
}
