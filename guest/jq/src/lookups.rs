//! The answers to a call's lookups.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use eclusa_sdk::bson::{Document, RawDocumentBuf};
use eclusa_sdk::json::{Encoder, Format, Lines, excerpt};
use eclusa_sdk::{Job, Problem, look_up, problem};
use jaq_json::Val;

use crate::json;

/// A collection, and the JSON text of a key.
type Request = (String, String);

pub(crate) struct Lookups {
    /// The collections of `host.lookup`. The host ends a call that asks for another.
    allowed: Vec<String>,
    answers: RefCell<BTreeMap<Request, Result<Val, Problem>>>,
    /// The keys that have no answer yet, by collection. It is set only in [`Self::fetch_together`].
    postponed: RefCell<Option<BTreeMap<String, BTreeSet<String>>>>,
}

impl Lookups {
    pub(crate) fn new(job: &Job) -> Self {
        let allowed = job.lookup.clone();
        Self { allowed, answers: RefCell::default(), postponed: RefCell::default() }
    }

    /// The first document that has the key's values, or null. `None` if the key is postponed.
    pub(crate) fn find(&self, collection: &str, key: &Val) -> Result<Option<Val>, Problem> {
        if !self.allowed.iter().any(|allowed| allowed == collection) {
            return Err(problem!("jq_failed-collection", name = excerpt(collection)));
        }
        if !matches!(key, Val::Obj(fields) if !fields.is_empty()) {
            return Err(problem!("jq_failed-key", value = excerpt(&key.to_string())));
        }
        let mut request = (collection.to_owned(), String::new());
        json::write(key, &mut request.1)?;
        if !self.answers.borrow().contains_key(&request) {
            if let Some(postponed) = &mut *self.postponed.borrow_mut() {
                postponed.entry(request.0).or_default().insert(request.1);
                return Ok(None);
            }
            self.fetch(collection, [request.1.clone()])?;
        }
        self.answers.borrow()[&request].clone().map(Some)
    }

    /// Postpones each new key that `run` asks for, and then fetches them all. False if it had none.
    pub(crate) fn fetch_together(&self, run: impl FnOnce()) -> Result<bool, Problem> {
        self.postponed.replace(Some(BTreeMap::new()));
        run();
        let postponed = self.postponed.take().unwrap_or_default();
        let has_keys = !postponed.is_empty();
        for (collection, keys) in postponed {
            self.fetch(&collection, keys)?;
        }
        Ok(has_keys)
    }

    fn fetch(
        &self,
        collection: &str,
        keys: impl IntoIterator<Item = String>,
    ) -> Result<(), Problem> {
        let mut answers = self.answers.borrow_mut();
        let mut encoder = Encoder::default();
        let mut valid = Vec::new();
        for key in keys {
            let encoded = encoder.document(&key).and_then(|raw| Ok(Document::try_from(raw)?));
            let request = (collection.to_owned(), key);
            match encoded {
                Ok(document) => valid.push((request, document)),
                Err(problem) => answers.extend([(request, Err(problem))]),
            }
        }
        let found = look_up(collection, valid.iter().map(|(_, key)| key))?;
        for ((request, _), documents) in valid.into_iter().zip(found) {
            answers.insert(request, documents.first().map_or(Ok(Val::Null), to_value));
        }
        Ok(())
    }
}

fn to_value(document: &Document) -> Result<Val, Problem> {
    let mut text = Lines::new(Format::Simple);
    text.document(&RawDocumentBuf::try_from(document)?, None)?;
    json::read(text.as_str()?)
}
