use bson::{DateTime, Document, RawDocument, doc};

use crate::bindings::eclusa::connector::mongodb::{self, Origin};
use crate::bindings::eclusa::connector::types;
use crate::json::{Encoder, Format, Lines};
use crate::{Job, Problem, Verdict};

/// Writes are sent to the host at this size, so that a huge message is not held twice.
const SEND_AT: usize = 4 << 20;

/// Turns messages into writes.
pub trait Delivery: Sized {
    /// Reads a job's settings. This is called when the job is saved, and again for every batch.
    ///
    /// # Errors
    ///
    /// Return a problem if the settings are invalid. The job is then not saved, or the call fails.
    fn new(job: &Job, verdict: &mut Verdict) -> Result<Self, Problem>;

    /// Receives the whole batch before any message is delivered, so that one
    /// [`look_up`](crate::look_up) can fetch the documents for all the messages.
    ///
    /// # Errors
    ///
    /// Return a problem to fail the call for the whole batch.
    fn prepare<'a>(&mut self, _messages: impl Iterator<Item = Message<'a>>) -> Result<(), Problem> {
        Ok(())
    }

    /// Queues the writes for one message.
    ///
    /// # Errors
    ///
    /// Return a problem to fail this message alone.
    fn deliver(&mut self, message: Message, writes: &mut Writes) -> Result<(), Problem>;

    /// Like [`deliver`](Self::deliver), for a message that a collector gave as BSON. Only a delivery
    /// that has promised [`Trait::Bson`](crate::Trait::Bson) gets one, and [`prepare`](Self::prepare)
    /// does not see it. The default passes it to `deliver` in Extended JSON.
    ///
    /// # Errors
    ///
    /// Return a problem to fail this message alone.
    fn deliver_bson(
        &mut self,
        document: &RawDocument,
        now: DateTime,
        writes: &mut Writes,
    ) -> Result<(), Problem> {
        let mut json = Lines::new(Format::Extended);
        json.document(document, None)?;
        self.deliver(Message { payload: json.as_str()?, now }, writes)
    }
}

/// A message to deliver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Message<'a> {
    /// One JSON value.
    pub payload: &'a str,
    /// The time of writing. It stays the same if the message must be sent again.
    pub now: DateTime,
}

impl<'a> Message<'a> {
    /// A message for a unit test, written at the start of 1970.
    pub fn new(payload: &'a str) -> Self {
        Self { payload, now: DateTime::from_millis(0) }
    }

    /// The payload as a document, with Extended JSON wrappers turned into their types.
    ///
    /// # Errors
    ///
    /// The same as [`Encoder::document`].
    pub fn document(&self) -> Result<Document, Problem> {
        Ok(Encoder::default().document(self.payload)?.try_into()?)
    }
}

/// The writes of a batch of messages. The host sends them in this order.
#[derive(Debug, Default)]
pub struct Writes<'a> {
    /// Absent in a unit test, where the writes stay queued.
    writer: Option<&'a mongodb::Writer>,
    message: u32,
    index: u32,
    groups: Vec<Group>,
    rejected: Vec<(Origin, Problem)>,
}

/// Consecutive writes of one kind, which are sent to the host in one call.
#[derive(Debug)]
struct Group {
    kind: Kind,
    documents: Vec<u8>,
    origins: Vec<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Insert,
    Update,
    Replace,
    Delete,
    Alter,
}

impl Writes<'_> {
    /// Inserts a document. Each write or rejection is the message's next item.
    pub fn insert(&mut self, document: &RawDocument) {
        self.push(Kind::Insert, document.as_bytes());
    }

    /// Applies update operators to the document whose `keys` are equal, if there is one.
    ///
    /// # Errors
    ///
    /// `value_invalid` if the keys or the update cannot be encoded as BSON.
    pub fn update(&mut self, keys: Document, update: Document) -> Result<(), Problem> {
        self.keyed(keys, update, false)
    }

    /// Like [`update`](Self::update), but creates the document when none matches.
    ///
    /// # Errors
    ///
    /// `value_invalid` if the keys or the update cannot be encoded as BSON.
    pub fn upsert(&mut self, keys: Document, update: Document) -> Result<(), Problem> {
        self.keyed(keys, update, true)
    }

    /// Queues a ready `{filter, update, upsert, newer}`, as the WIT package describes it.
    pub fn statement(&mut self, statement: &RawDocument) {
        self.push(Kind::Update, statement.as_bytes());
    }

    /// Queues a ready `{filter, replacement, upsert, newer}`, as the WIT package describes it.
    pub fn replace(&mut self, statement: &RawDocument) {
        self.push(Kind::Replace, statement.as_bytes());
    }

    /// Queues a ready `{filter}`, as the WIT package describes it. The job must allow deletes.
    pub fn delete(&mut self, statement: &RawDocument) {
        self.push(Kind::Delete, statement.as_bytes());
    }

    /// Queues a database mirror's change to a whole collection, as the WIT package describes it.
    pub fn alter(&mut self, alteration: &RawDocument) {
        self.push(Kind::Alter, alteration.as_bytes());
    }

    /// Fails one item of a message whose other items are still written.
    pub fn reject(&mut self, problem: Problem) {
        let origin = self.next_origin();
        self.rejected.push((origin, problem));
    }

    /// The documents and statements queued so far, for a unit test to look at.
    pub fn queued(&self) -> impl Iterator<Item = &RawDocument> {
        let groups = self.groups.iter();
        groups.flat_map(|group| crate::reader::split(&group.documents))
    }

    fn keyed(&mut self, keys: Document, update: Document, upsert: bool) -> Result<(), Problem> {
        let equal = |(path, value)| (path, doc! { "$eq": value }.into());
        let filter: Document = keys.into_iter().map(equal).collect();
        let statement = doc! { "filter": filter, "update": update, "upsert": upsert };
        self.push(Kind::Update, &statement.to_vec()?);
        Ok(())
    }

    fn push(&mut self, kind: Kind, document: &[u8]) {
        let origin = self.next_origin();
        match self.groups.last_mut() {
            Some(group) if group.kind == kind => {
                group.documents.extend_from_slice(document);
                group.origins.push(origin);
                if group.documents.len() >= SEND_AT {
                    self.send();
                }
            }
            _ => {
                self.groups.push(Group { kind, documents: document.into(), origins: vec![origin] })
            }
        }
    }

    /// Queues the writes of each message, and rejects those that `deliver` fails.
    fn each<T>(
        &mut self,
        messages: impl Iterator<Item = T>,
        mut deliver: impl FnMut(T, &mut Self) -> Result<(), Problem>,
    ) {
        for (number, message) in (0..).zip(messages) {
            (self.message, self.index) = (number, 0);
            deliver(message, self).unwrap_or_else(|problem| self.reject(problem));
        }
    }

    fn next_origin(&mut self) -> Origin {
        self.index += 1;
        Origin { message: self.message, index: self.index - 1 }
    }

    fn send(&mut self) {
        let Some(writer) = self.writer else { return };
        for Group { kind, documents, origins } in self.groups.drain(..) {
            match kind {
                Kind::Insert => writer.insert(&documents, &origins),
                Kind::Update => writer.update(&documents, &origins),
                Kind::Replace => writer.replace(&documents, &origins),
                Kind::Delete => writer.delete(&documents, &origins),
                Kind::Alter => writer.alter(&documents, &origins),
            }
        }
        for (origin, problem) in self.rejected.drain(..) {
            writer.reject(origin, &problem.into());
        }
    }
}

/// The export `validate`.
///
/// # Errors
///
/// The problem from [`Job::parse`] or [`Delivery::new`].
pub fn validate<D: Delivery>(job: &str) -> Result<types::Verdict, types::Problem> {
    Verdict::of(job, D::new)
}

/// The export `deliver`.
///
/// # Errors
///
/// The problem from [`Job::parse`], [`Delivery::new`] or [`Delivery::prepare`].
pub fn deliver<D: Delivery>(
    job: &str,
    messages: &str,
    now: i64,
    writer: &mongodb::Writer,
) -> Result<(), types::Problem> {
    let mut delivery = D::new(&Job::parse(job)?, &mut Verdict::default())?;
    let mut writes = Writes { writer: Some(writer), ..Writes::default() };
    let now = DateTime::from_millis(now);
    if messages.is_empty() {
        let documents = writer.bson_messages();
        let documents = crate::reader::split(&documents);
        writes.each(documents, |document, writes| delivery.deliver_bson(document, now, writes));
    } else {
        let messages = || crate::json::lines(messages).map(|payload| Message { payload, now });
        delivery.prepare(messages())?;
        writes.each(messages(), |message, writes| delivery.deliver(message, writes));
    }
    writes.send();
    Ok(())
}
