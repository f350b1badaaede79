//! The messages of a database mirror. Each is a watch's message with its `collection`, or has one of
//! the operations `define`, `prune` and `drop`.

use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_guard::range::Bound;
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::bson::{DateTime, Document, RawDocument, doc};
use eclusa_sdk::json::Format;
use eclusa_sdk::{Forms, Job, Problem, Run};

use super::catalog::Entry;
use crate::collector::output::{FLUSH_BYTES, Payloads};
use crate::collector::watch::EventFormat;

pub(super) struct Messages<'a> {
    run: &'a Run<'a>,
    payloads: Payloads,
    /// In a rereading, the key of each message.
    keys: Option<Vec<u8>>,
    /// The `time` of a message that has no event, as the bytes of a date.
    time: [u8; 8],
    is_uncommitted: bool,
}

impl<'a> Messages<'a> {
    /// A rereading gives its own time.
    pub(super) fn new(job: &Job, run: &'a Run<'a>, rereading: Option<DateTime>) -> Self {
        let forms = run.forms();
        let format = if forms == Forms::Typed { Format::Extended } else { Format::Simple };
        Self {
            run,
            payloads: Payloads::new(format, forms, job.message_limit()),
            keys: rereading.map(|_| Vec::new()),
            time: rereading.unwrap_or_else(DateTime::now).timestamp_millis().to_le_bytes(),
            is_uncommitted: false,
        }
    }

    pub(super) fn event(&mut self, event: &[u8]) -> Result<(), Problem> {
        self.push(&EventFormat::default().message_of(raw::get(event, "ns.coll"), event), &[])
    }

    pub(super) fn copy(&mut self, of: &Entry, document: &[u8]) -> Result<(), Problem> {
        self.of_document("copy", &of.name, &key_of(of, document), Value::document(document))
    }

    pub(super) fn delete(&mut self, collection: &str, key: &[u8]) -> Result<(), Problem> {
        self.of_document("delete", collection, key, Value::NULL)
    }

    fn of_document(
        &mut self,
        operation: &str,
        collection: &str,
        key: &[u8],
        document: Value,
    ) -> Result<(), Problem> {
        let [collection, operation] =
            [collection, operation].map(|text| raw::string(text.as_bytes()));
        let message = raw::document([
            (&b"collection"[..], Value::string(&collection)),
            (b"operation", Value::string(&operation)),
            (b"key", Value::document(key)),
            (b"document", document),
            (b"time", Value { kind: ElementType::DateTime, bytes: &self.time }),
        ]);
        self.push(&message, key)
    }

    pub(super) fn define(&mut self, entry: &Entry, with_indexes: bool) -> Result<(), Problem> {
        let mut message =
            doc! { "collection": &entry.name, "operation": "define", "options": &entry.options };
        message.extend(with_indexes.then(|| ("indexes".into(), entry.indexes.clone().into())));
        self.push(&message.to_vec()?, &Document::new().to_vec()?)
    }

    pub(super) fn drop_collection(&mut self, name: &str) -> Result<(), Problem> {
        self.push(&doc! { "collection": name, "operation": "drop" }.to_vec()?, &[])
    }

    /// Says that the source has only these documents in this range of `_id`s.
    pub(super) fn prune(
        &mut self,
        collection: &str,
        after: Option<&Bound>,
        last: Option<&Bound>,
        documents: &[Vec<u8>],
    ) -> Result<(), Problem> {
        let mut head = doc! { "collection": collection, "operation": "prune" };
        for (name, bound) in [("after", after), ("last", last)] {
            head.extend(bound.map(|bound| (name.into(), bound.id().clone())));
        }
        let keep = raw::array(documents.iter().filter_map(|document| raw::field(document, "_id")));
        let keep = (&b"keep"[..], Value { kind: ElementType::Array, bytes: &keep });
        self.push(&raw::document(raw::fields(&head.to_vec()?).chain([keep])), &[])
    }

    fn push(&mut self, message: &[u8], key: &[u8]) -> Result<(), Problem> {
        self.payloads.document(RawDocument::from_bytes(message)?, None)?;
        self.payloads.text("\n");
        self.keys.iter_mut().for_each(|keys| keys.extend_from_slice(key));
        self.is_uncommitted = true;
        if self.payloads.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> Result<(), Problem> {
        if self.payloads.len() > 0 {
            let lines = self.payloads.prepare_emit(self.run)?;
            match &mut self.keys {
                Some(keys) => self.run.emit_keyed(lines, &std::mem::take(keys)),
                None => self.run.emit(lines, &[]),
            }
            self.payloads.clear();
        }
        Ok(())
    }

    /// Whether there has been a message since this was last asked.
    pub(super) fn take_uncommitted(&mut self) -> bool {
        std::mem::take(&mut self.is_uncommitted)
    }
}

/// A document's key, as a change event would have it.
pub(super) fn key_of(of: &Entry, document: &[u8]) -> Vec<u8> {
    raw::document(
        of.key.iter().filter_map(|path| Some((path.as_bytes(), raw::get(document, path)?))),
    )
}
