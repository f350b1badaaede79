use bson::{Bson, DateTime, Document, RawDocument, RawDocumentBuf};
use serde_json::{Map, Value};

use crate::bindings::eclusa::connector::{mongodb, runtime, types};
use crate::{Checkpoint, Job, Problem, Reader, Source, Verdict};

/// Turns queries into messages.
pub trait Collector: Sized {
    /// Reads a job's settings. This is called when the job is saved, where a
    /// problem refuses it, and again for every run.
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem>;

    /// Runs the job once.
    fn collect(self, reader: &Reader, run: &Run) -> Result<(), Problem>;
}

/// One run of a collector.
#[derive(Debug)]
pub struct Run<'a>(&'a runtime::Run);

/// A document that was set aside, and that the operator wants again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recalled {
    /// The key that it was set aside by.
    pub key: RawDocumentBuf,
    /// The note that went with it.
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

/// What those who take a run's messages want of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forms {
    /// Plain JSON.
    Plain,
    /// Extended JSON.
    Typed,
    /// Plain JSON, and before each emit the same through [`Run::emit_typed`].
    Both,
}

impl Run<'_> {
    /// The value of every declared parameter.
    pub fn parameters(&self) -> Map<String, Value> {
        serde_json::from_str(&self.0.parameters()).expect("the host passes an object")
    }

    /// The last checkpoint committed for these parameter values.
    ///
    /// `scope` says what gives the checkpoint its meaning, such as the field that
    /// it follows. If that has changed, the host ends the run.
    pub fn checkpoint(&self, scope: &str) -> Option<Checkpoint> {
        self.0.checkpoint(scope)
    }

    /// Where an operator asked a run without a checkpoint to begin.
    pub fn start(&self) -> Option<DateTime> {
        self.0.start().map(DateTime::from_millis)
    }

    /// As [`start`](Self::start), for a start that is not a date. The operator may give one of the
    /// type that was named in [`Verdict::needs_type`].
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

    /// The documents that the operator wants again. The next commit forgets them, so emit each
    /// before that, or set it aside again.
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

    /// It is [`Forms::Plain`] unless the collector has promised [`Trait::Typed`](crate::Trait::Typed).
    pub fn forms(&self) -> Forms {
        match self.0.forms() {
            runtime::Forms::Plain => Forms::Plain,
            runtime::Forms::Typed => Forms::Typed,
            runtime::Forms::Both => Forms::Both,
        }
    }

    /// Gives in Extended JSON, line for line, the messages that are emitted next.
    pub fn emit_typed(&self, messages: &str) {
        self.0.emit_typed(messages);
    }

    /// Says whether the messages that are emitted from now on are late: a newer document may have
    /// been handed over before them. A delivery finds that in [`Job::late`].
    pub fn set_late(&self, late: bool) {
        self.0.set_late(late);
    }

    /// How many documents the job has set aside. It stops past 20,000.
    pub fn set_aside_count(&self) -> u32 {
        self.0.set_aside_count()
    }

    /// The problem `source_replaced`, if the checkpoint was committed for other data under the same
    /// name. Return it to stop the job, or go on: the next checkpoint then stands for the new data.
    pub fn source_replaced(&self) -> Option<Problem> {
        self.0.source_replaced().map(Into::into)
    }

    /// Whether somebody waits for all that this one run can find, as with `eclusa collect`.
    pub fn is_one_off(&self) -> bool {
        self.0.is_one_off()
    }

    /// What is asked of this run, unless it is an ordinary one. Only a collector that has promised
    /// [`Trait::Rereads`](crate::Trait::Rereads) is asked.
    pub fn rereading(&self) -> Result<Option<Rereading>, Problem> {
        let Some(runtime::Rereading { time, keys }) = self.0.rereading() else { return Ok(None) };
        let keys = keys.map(|keys| keys.into_iter().map(RawDocumentBuf::from_bytes).collect());
        Ok(Some(Rereading { time: DateTime::from_millis(time), keys: keys.transpose()? }))
    }

    /// Hands over messages, with the key of the one document behind each, back to back.
    pub fn emit_keyed(&self, messages: &str, keys: &[u8]) {
        self.0.emit_keyed(messages, keys);
    }

    /// Makes what was emitted durable together with `checkpoint`. The host then
    /// applies `post_collect`, the job's own update, to the sources.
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
pub fn validate<C: Collector>(job: &str) -> Result<types::Verdict, types::Problem> {
    Verdict::of(job, C::new)
}

/// The export `collect`.
pub fn collect<C: Collector>(
    job: &str,
    reader: &mongodb::Reader,
    run: &runtime::Run,
) -> Result<(), types::Problem> {
    let collector = C::new(&Job::parse(job)?, &mut Verdict::default())?;
    Ok(collector.collect(&Reader(reader), &Run(run))?)
}
