//! The resource `run`. It checks what a collector hands over, and passes it on as events.

use bson::{Bson, RawDocument, doc};
use eclusa_core::cores::block_if_large;
use eclusa_core::fingerprint::FieldSet;
use eclusa_core::keyed_state::{Pair, StateChange, StateQuery};
use eclusa_core::message::{Encoded, Encoding, Lines, is_compact_json};
use eclusa_core::{Problem, Result, problem};
use eclusa_guard::{Update, Violation};
use jiter::Jiter;
use tokio::sync::{mpsc, oneshot};
use wasmtime::component::Resource;

use crate::call::{Answer, Call, TRAPPED};
use crate::failure_cause::Interruption::Abandoned;
use crate::meter::Waits;
pub use crate::wit::runtime::{Checkpoint, Forms, Rereading};
use crate::{date, post_collect, wit};

/// The most warnings that one call may give; the rest are dropped.
pub(crate) const MAX_WARNINGS: usize = 32;

/// The host's approximate overhead in bytes for each document that is set aside.
const SET_ASIDE_COST: usize = 2048;

/// What a collector asks of the host. Dropping the receiver, or a reply, ends the call.
pub enum Event {
    Checkpoint {
        scope: String,
        reply: oneshot::Sender<Option<Checkpoint>>,
    },
    Emit(Emitted),
    /// Messages, with the concatenated keys of their documents.
    EmitKeyed(Emitted, Vec<u8>),
    /// The next messages, in Extended JSON.
    EmitTyped(Emitted),
    /// The next messages, in BSON.
    EmitBson(Encoded),
    /// Whether the messages that follow are late.
    Late(bool),
    Commit {
        commit: Commit,
        done: oneshot::Sender<()>,
    },
    /// Reads the keyed state as it was last committed.
    State {
        query: StateQuery,
        reply: oneshot::Sender<Vec<Pair>>,
    },
    SourceReplaced {
        reply: oneshot::Sender<Option<Problem>>,
    },
    SetAsideCount {
        reply: oneshot::Sender<usize>,
    },
    SetAside {
        key: Vec<u8>,
        note: Vec<u8>,
        problem: Problem,
    },
    /// Asks for the key and the note of each recalled document.
    Recalled {
        reply: oneshot::Sender<Vec<(Vec<u8>, Vec<u8>)>>,
    },
    Warn(Problem),
    More,
}

/// A guest's unchecked messages. The receiver checks them, so the guest can continue meanwhile.
pub struct Emitted {
    pub(crate) text: String,
    /// The most bytes in one message.
    pub(crate) limit: usize,
}

/// What a guest makes durable together with its messages.
pub struct Commit {
    pub checkpoint: Option<Checkpoint>,
    pub state: StateChange,
    pub sources: Option<Sources>,
}

/// The documents behind a commit's messages, and the post-collect update for them.
pub struct Sources {
    pub update: Update,
    /// The concatenated keys. A key may occur more than once.
    pub keys: Vec<u8>,
    /// What the fingerprints in those keys cover.
    pub field_sets: Vec<FieldSet>,
}

pub struct Run {
    events: mpsc::Sender<Event>,
    parameters: String,
    start: Option<Bson>,
    pub rereading: Option<Rereading>,
    pub is_one_off: bool,
    pub forms: Forms,
    /// A digest of the destination of each mirror that the collector delivers to.
    pub mirrors: Vec<String>,
    /// What a database mirror is told of its copy.
    pub destination: Option<bson::RawDocumentBuf>,
    /// The job's post-collect update, as JSON text.
    post_collect: Option<String>,
    /// The keys of the documents that were emitted since the last commit.
    keys: Vec<u8>,
    field_sets: Vec<FieldSet>,
    pub(crate) state: StateChange,
    /// The bytes held until the next commit, for keys, state changes and documents set aside.
    pub(crate) held_bytes: usize,
    pub(crate) is_uncommitted: bool,
    /// Whether the guest has given the messages of its next emit in BSON.
    has_bson: bool,
    warnings: usize,
    pub(crate) waits: Waits,
}

impl Run {
    pub fn new(
        parameters: String,
        start: Option<Bson>,
        post_collect: Option<String>,
    ) -> (Self, mpsc::Receiver<Event>) {
        // The guest converts the next piece while the last is being written.
        let (events, receiver) = mpsc::channel(2);
        let run = Self {
            events,
            parameters,
            start,
            rereading: None,
            is_one_off: false,
            forms: Forms::Plain,
            mirrors: Vec::new(),
            destination: None,
            post_collect,
            keys: Vec::new(),
            field_sets: Vec::new(),
            state: StateChange::default(),
            held_bytes: 0,
            is_uncommitted: false,
            has_bson: false,
            warnings: 0,
            waits: Waits::default(),
        };
        (run, receiver)
    }

    /// Whether an emit with these lines has any message.
    fn has_messages(&self, lines: &str) -> bool {
        self.has_bson || !lines.is_empty()
    }

    async fn emit(&mut self, event: Event) -> wasmtime::Result<()> {
        self.has_bson = false;
        self.send(event).await
    }

    /// Commits anything that the guest left uncommitted when it returned successfully.
    pub(crate) async fn finish(&mut self) -> wasmtime::Result<()> {
        if self.is_uncommitted { self.commit(None, None).await } else { Ok(()) }
    }

    async fn commit(
        &mut self,
        checkpoint: Option<Checkpoint>,
        update: Option<&[u8]>,
    ) -> wasmtime::Result<()> {
        // A checkpoint that passed messages which were never emitted would lose them.
        if self.has_bson {
            return Err(problem!("plugin_denied-forms").into());
        }
        let configured = self.post_collect.as_deref();
        let update = update.map(|update| post_collect::check(configured, update)).transpose()?;
        let sources = match (update, std::mem::take(&mut self.keys)) {
            (_, keys) if keys.is_empty() => None,
            (Some(update), keys) => {
                Some(Sources { update, keys, field_sets: std::mem::take(&mut self.field_sets) })
            }
            (None, _) => return Err(problem!("plugin_denied-unmarked").into()),
        };
        self.is_uncommitted = false;
        let commit = Commit { checkpoint, state: std::mem::take(&mut self.state), sources };
        self.request(|done| Event::Commit { commit, done }).await
    }

    async fn send(&self, event: Event) -> wasmtime::Result<()> {
        let _waiting = self.waits.begin();
        Ok(self.events.send(event).await.map_err(|_| Abandoned)?)
    }

    pub(crate) async fn request<T>(
        &self,
        event: impl FnOnce(oneshot::Sender<T>) -> Event,
    ) -> wasmtime::Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(event(reply)).await?;
        let _waiting = self.waits.begin();
        Ok(answer.await.map_err(|_| Abandoned)?)
    }
}

impl wit::runtime::Host for Call {
    async fn log(&mut self, level: wit::runtime::Level, message: String) -> wasmtime::Result<()> {
        self.log.line(level, &message);
        Ok(())
    }

    async fn parse_date(&mut self, text: String, pattern: String, zone: String) -> Answer<i64> {
        Ok(self.lower(date::parse(&text, &pattern, &zone)))
    }

    async fn call_time(&mut self) -> wasmtime::Result<i64> {
        Ok(self.now)
    }

    async fn period(&mut self, length: String, zone: String, at: i64) -> Answer<(i64, i64)> {
        Ok(self.lower(date::period(&length, &zone, at)))
    }
}

impl wit::runtime::HostRun for Call {
    async fn parameters(&mut self, run: Resource<Run>) -> wasmtime::Result<String> {
        Ok(self.table.get(&run)?.parameters.clone())
    }

    async fn checkpoint(
        &mut self,
        run: Resource<Run>,
        scope: String,
    ) -> wasmtime::Result<Option<Checkpoint>> {
        self.table.get_mut(&run)?.request(|reply| Event::Checkpoint { scope, reply }).await
    }

    async fn start(&mut self, run: Resource<Run>) -> wasmtime::Result<Option<i64>> {
        let start = self.table.get(&run)?.start.as_ref().and_then(Bson::as_datetime);
        Ok(start.map(|date| date.timestamp_millis()))
    }

    async fn start_value(&mut self, run: Resource<Run>) -> wasmtime::Result<Option<Vec<u8>>> {
        let start = self.table.get(&run)?.start.as_ref();
        let value = start.filter(|start| start.as_datetime().is_none());
        Ok(value.map(|value| doc! { "value": value }.to_vec()).transpose()?)
    }

    async fn set_aside(
        &mut self,
        run: Resource<Run>,
        key: Vec<u8>,
        note: Vec<u8>,
        problem: wit::types::Problem,
    ) -> wasmtime::Result<()> {
        for document in [&key, &note] {
            RawDocument::from_bytes(document)
                .map_err(|error| Problem::from(Violation::from(error)))?;
        }
        let bytes = SET_ASIDE_COST + key.len() + note.len();
        self.meter.hold(bytes).await?;
        let problem = self.lift(problem);
        let run = self.table.get_mut(&run)?;
        run.held_bytes += bytes;
        run.is_uncommitted = true;
        run.send(Event::SetAside { key, note, problem }).await
    }

    async fn recalled(&mut self, run: Resource<Run>) -> wasmtime::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let run = self.table.get_mut(&run)?;
        let recalled = run.request(|reply| Event::Recalled { reply }).await?;
        run.is_uncommitted |= !recalled.is_empty();
        Ok(recalled)
    }

    async fn emit(
        &mut self,
        run: Resource<Run>,
        messages: String,
        sources: Vec<wit::runtime::Source>,
    ) -> wasmtime::Result<()> {
        let marks = self.table.get(&run)?.post_collect.is_some();
        let mut keys = Vec::new();
        let mut field_sets = Vec::new();
        for wit::runtime::Source { cursor, first, count } in &sources {
            let cursor = self.table.get(cursor)?;
            cursor.check(*first, *count)?;
            if marks {
                let found = cursor.keys(*first, *count)?;
                self.meter.hold(found.len()).await?;
                keys.extend_from_slice(found);
                field_sets
                    .extend(cursor.field_set().filter(|set| !field_sets.contains(*set)).cloned());
            }
        }
        match (self.table.get(&run)?.has_messages(&messages), keys.is_empty()) {
            (false, true) => return Ok(()),
            // Marking a document that gave no message would lose it.
            (false, false) => return Err(problem!("plugin_denied-source").into()),
            (true, _) => {}
        }
        let lines = Emitted { text: messages, limit: self.caller.limits.message };
        self.meter.progress();
        let run = self.table.get_mut(&run)?;
        run.held_bytes += keys.len();
        run.keys.append(&mut keys);
        field_sets.retain(|set| !run.field_sets.contains(set));
        run.field_sets.append(&mut field_sets);
        run.is_uncommitted = true;
        run.emit(Event::Emit(lines)).await
    }

    async fn forms(&mut self, run: Resource<Run>) -> wasmtime::Result<Forms> {
        Ok(self.table.get(&run)?.forms)
    }

    async fn emit_typed(&mut self, run: Resource<Run>, messages: String) -> wasmtime::Result<()> {
        let lines = Emitted { text: messages, limit: self.caller.limits.message };
        self.table.get_mut(&run)?.send(Event::EmitTyped(lines)).await
    }

    async fn emit_bson(&mut self, run: Resource<Run>, documents: Vec<u8>) -> wasmtime::Result<()> {
        let documents = Encoded::split(Encoding::Bson, documents)?;
        let limit = self.caller.limits.message;
        if documents.iter().any(|document| document.len() > limit) {
            return Err(problem!("limit_exceeded-message", bytes = limit).into());
        }
        if documents.is_empty() {
            return Ok(());
        }
        let run = self.table.get_mut(&run)?;
        run.has_bson = true;
        run.send(Event::EmitBson(documents)).await
    }

    async fn set_late(&mut self, run: Resource<Run>, late: bool) -> wasmtime::Result<()> {
        self.table.get_mut(&run)?.send(Event::Late(late)).await
    }

    async fn set_aside_count(&mut self, run: Resource<Run>) -> wasmtime::Result<u32> {
        let count =
            self.table.get_mut(&run)?.request(|reply| Event::SetAsideCount { reply }).await?;
        Ok(count as u32)
    }

    async fn source_replaced(
        &mut self,
        run: Resource<Run>,
    ) -> wasmtime::Result<Option<wit::types::Problem>> {
        let problem =
            self.table.get_mut(&run)?.request(|reply| Event::SourceReplaced { reply }).await?;
        Ok(problem.map(|problem| self.lower_source_problem(problem)))
    }

    async fn is_one_off(&mut self, run: Resource<Run>) -> wasmtime::Result<bool> {
        Ok(self.table.get(&run)?.is_one_off)
    }

    async fn mirrors(&mut self, run: Resource<Run>) -> wasmtime::Result<Vec<String>> {
        Ok(self.table.get(&run)?.mirrors.clone())
    }

    async fn destination(&mut self, run: Resource<Run>) -> wasmtime::Result<Option<Vec<u8>>> {
        Ok(self.table.get(&run)?.destination.clone().map(bson::RawDocumentBuf::into_bytes))
    }

    async fn rereading(&mut self, run: Resource<Run>) -> wasmtime::Result<Option<Rereading>> {
        Ok(self.table.get(&run)?.rereading.clone())
    }

    async fn emit_keyed(
        &mut self,
        run: Resource<Run>,
        messages: String,
        keys: Vec<u8>,
    ) -> wasmtime::Result<()> {
        let state = self.table.get(&run)?;
        if !state.has_messages(&messages) || state.rereading.is_none() {
            return self.emit(run, messages, Vec::new()).await;
        }
        let lines = Emitted { text: messages, limit: self.caller.limits.message };
        self.meter.progress();
        self.table.get_mut(&run)?.emit(Event::EmitKeyed(lines, keys)).await
    }

    async fn commit(
        &mut self,
        run: Resource<Run>,
        checkpoint: Option<Checkpoint>,
        post_collect: Option<Vec<u8>>,
    ) -> wasmtime::Result<()> {
        let run = self.table.get_mut(&run)?;
        self.meter.release(std::mem::take(&mut run.held_bytes));
        run.commit(checkpoint, post_collect.as_deref()).await
    }

    async fn warn(
        &mut self,
        run: Resource<Run>,
        warning: wit::types::Problem,
    ) -> wasmtime::Result<()> {
        if self.table.get(&run)?.warnings == MAX_WARNINGS {
            return Ok(());
        }
        let warning = self.lift(warning);
        let run = self.table.get_mut(&run)?;
        run.warnings += 1;
        run.send(Event::Warn(warning)).await
    }

    async fn more(&mut self, run: Resource<Run>) -> wasmtime::Result<()> {
        self.table.get_mut(&run)?.send(Event::More).await
    }

    async fn drop(&mut self, _: Resource<Run>) -> wasmtime::Result<()> {
        Ok(())
    }
}

impl Emitted {
    /// Each message must be one JSON value, on a line of its own and within the limit.
    pub fn check(self) -> Result<Lines> {
        // The built-in plugin emits less than a batch at a time, which is not worth a thread.
        block_if_large(self.text.len().saturating_sub(Lines::BATCH_BYTES), || self.into_lines())
    }

    fn into_lines(self) -> Result<Lines> {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            return Err(problem!("plugin_denied-lines").with(TRAPPED, true));
        }
        let lines = Lines::new(self.text);
        for line in lines.iter() {
            if line.len() > self.limit {
                return Err(problem!("limit_exceeded-message", bytes = self.limit));
            }
            if is_compact_json(line) {
                continue;
            }
            let mut json = Jiter::new(line.as_bytes());
            json.next_skip()
                .and_then(|()| json.finish())
                .map_err(|error| not_json(line, &error))?;
        }
        Ok(lines)
    }
}

/// Quotes the text around the fault.
fn not_json(line: &str, error: &jiter::JiterError) -> Problem {
    const AROUND: usize = 40;
    let start = line.floor_char_boundary(error.index.saturating_sub(AROUND));
    let found = &line[start..line.floor_char_boundary(error.index + AROUND)];
    let column = line[..line.floor_char_boundary(error.index)].chars().count() + 1;
    problem!("plugin_denied-json", cause = error.error_type, column = column, found = found)
        .with(TRAPPED, true)
}
