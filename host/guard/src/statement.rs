use bson::{Bson, Document, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, doc, rawdoc};
use eclusa_bson::raw;

use crate::update::check_operators;
use crate::{Update, Violation, document, exact};

/// A write to the one document whose keys equal given values. It stays in bytes,
/// since a delivery has thousands.
#[derive(Clone, Debug)]
pub struct Statement {
    action: Action,
    collection: Option<Box<str>>,
    filter: RawDocumentBuf,
    /// The update's operators, or the replacement. A delete has none.
    body: RawDocumentBuf,
    upsert: bool,
    /// `{path: value}`: a document with a greater value there must stay as it is.
    newer: Option<RawDocumentBuf>,
    /// A stored value at the `newer` path that does not count as greater, since the same job wrote
    /// it.
    exempt_value: Option<Box<RawBson>>,
    options: Options,
}

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    must_match: bool,
    makes_parents: bool,
    is_exact: bool,
    displaces: bool,
}

/// What a [`Statement`] does to its document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Applies update operators.
    Update,
    /// Replaces the document.
    Replace,
    /// Deletes the document.
    Delete,
}

impl Statement {
    /// Checks the BSON document `{filter, update, upsert, newer, must_match, make_parents}`. A
    /// replace has `replacement` instead of `update`, and may have `exact` and `displace`. A delete
    /// has only `filter` and `must_match`. Each may also name its `collection`.
    ///
    /// # Errors
    ///
    /// `plugin_denied` for malformed BSON, a bad option, a filter that is not equality on keys, or
    /// an invalid `newer`. `field_name_invalid` if a top-level name of a replacement starts with
    /// `$`, unless it is exact. Otherwise the same as [`Update::parse`].
    pub fn parse_as(action: Action, statement: &[u8]) -> Result<Self, Violation> {
        let mut filter = None;
        let mut body = None;
        let mut upsert = false;
        let mut newer = None;
        let mut collection = None;
        let mut options = Options::default();
        for element in RawDocument::from_bytes(statement)? {
            let (key, value) = element?;
            match (action, key.as_str(), value) {
                (_, "filter", RawBsonRef::Document(value)) if filter.is_none() => {
                    filter = Some(document::command(value.as_bytes())?);
                }
                (Action::Update, "update", RawBsonRef::Document(value)) if body.is_none() => {
                    body = Some(document::command(value.as_bytes())?);
                }
                (Action::Replace, "replacement", RawBsonRef::Document(value)) if body.is_none() => {
                    body = Some(value);
                }
                (Action::Update | Action::Replace, "upsert", RawBsonRef::Boolean(value)) => {
                    upsert = value;
                }
                (Action::Update | Action::Replace, "newer", RawBsonRef::Document(value)) => {
                    newer = Some(document::command(value.as_bytes())?.to_owned());
                }
                (_, "collection", RawBsonRef::String(name)) => collection = Some(name.into()),
                (_, "must_match", RawBsonRef::Boolean(value)) => options.must_match = value,
                (Action::Update, "make_parents", RawBsonRef::Boolean(value)) => {
                    options.makes_parents = value;
                }
                (Action::Replace, "exact", RawBsonRef::Boolean(value)) => options.is_exact = value,
                (Action::Replace, "displace", RawBsonRef::Boolean(value)) => {
                    options.displaces = value;
                }
                (_, key, _) => return Err(Violation::new("plugin_denied-option", key)),
            }
        }
        let filter = filter.filter(|filter| !filter.is_empty());
        let filter = filter.ok_or_else(|| Violation::new("plugin_denied-filter", "{}"))?;
        for (path, test) in filter.iter().flatten() {
            if path.as_str().starts_with('$') || !is_equality(path.as_str(), test) {
                return Err(Violation::new("plugin_denied-filter", path.as_str()));
            }
        }
        if action == Action::Replace && body.is_none() {
            return Err(Violation::new("plugin_denied-option", "replacement"));
        }
        let body = body.map_or_else(RawDocumentBuf::new, RawDocument::to_owned);
        match action {
            Action::Update => check_operators(&body)?,
            Action::Replace if options.is_exact => exact::check(body.as_bytes())?,
            Action::Replace => check_replacement(&body)?,
            Action::Delete => {}
        }
        let operators = Some(&*body).filter(|_| action == Action::Update);
        newer.iter().try_for_each(|newer| check_newer(newer, operators))?;
        let statement = Self {
            collection,
            upsert,
            newer,
            options,
            ..Self::new(action, filter.to_owned(), body)
        };
        // The first of two steps is an update, which reads the replacement's names as paths.
        if (options.is_exact || options.displaces) && statement.has_steps() {
            let option = if options.is_exact { "exact" } else { "displace" };
            return Err(Violation::new("plugin_denied-option", option));
        }
        Ok(statement)
    }

    /// A statement without an upsert, a condition or any other option.
    fn new(action: Action, filter: RawDocumentBuf, body: RawDocumentBuf) -> Self {
        let options = Options::default();
        Self {
            action,
            collection: None,
            filter,
            body,
            upsert: false,
            newer: None,
            exempt_value: None,
            options,
        }
    }

    /// Applies `update` to the document that has the value of `key` at each of its paths, if there
    /// is one. Null also matches an absent field.
    ///
    /// # Errors
    ///
    /// `plugin_denied` if the key or the update cannot be encoded as BSON.
    pub fn by_key(key: &Document, update: &Update) -> Result<Self, Violation> {
        let filter = RawDocumentBuf::try_from(&crate::key::equal(key))?;
        Ok(Self::new(Action::Update, filter, RawDocumentBuf::try_from(update.as_document())?))
    }

    /// Restricts the statement to a document for which this aggregation expression is true.
    ///
    /// # Errors
    ///
    /// `plugin_denied` if the expression cannot be encoded as BSON.
    #[doc(hidden)]
    pub fn only_if(mut self, expression: &Document) -> Result<Self, Violation> {
        self.filter.append(bson::raw::cstr!("$expr"), RawDocumentBuf::try_from(expression)?);
        Ok(self)
    }

    /// The collection that the statement names. Only the statements of a database mirror name one.
    pub fn collection(&self) -> Option<&str> {
        self.collection.as_deref()
    }

    /// The keys, each as `path: {$eq: value}`.
    pub fn filter(&self) -> &RawDocument {
        &self.filter
    }

    /// The kind of write.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The update's operators, or the replacement. It is empty for a delete.
    pub fn body(&self) -> &RawDocument {
        &self.body
    }

    /// The filter and the body, to be shown. In an exact replacement, bytes that are not UTF-8
    /// become U+FFFD.
    ///
    /// # Errors
    ///
    /// The `bson` error if the filter cannot be decoded.
    pub fn documents(&self) -> bson::error::Result<(Document, Document)> {
        let mut filter = Document::try_from(&*self.filter)?;
        if let Some((path, value)) = self.newer.iter().flatten().next().transpose()? {
            let is_newer = doc! { path.as_str(): { "$gt": Bson::try_from(value)? } };
            filter.insert("$nor", vec![is_newer]);
        }
        Ok((filter, exact::decode_lossy(self.body.as_bytes())))
    }

    /// Splits a statement with `newer` into two. The first finds or creates the document, and
    /// changes no existing document. The second changes the document unless the stored one is
    /// newer.
    ///
    /// A replacement whose `_id` is not among its keys is split too, since only a new document may
    /// get that `_id`.
    pub fn guarded(&self) -> Option<[Self; 2]> {
        let second = self.second_step()?;
        let mut all = RawDocumentBuf::new();
        let fields = self.body.iter().flatten();
        if self.action == Action::Update {
            let operands = fields.filter_map(|(_, fields)| fields.as_document());
            operands.flatten().flatten().for_each(|(path, value)| all.append(path, value));
        } else {
            // `$setOnInsert` would read the other names as paths, so the second statement writes
            // them.
            let plain = fields.filter(|(name, _)| !name.is_empty() && !name.as_str().contains('.'));
            plain.for_each(|(name, value)| all.append(name, value));
        }
        let first = Self::new(Action::Update, self.filter.clone(), rawdoc! { "$setOnInsert": all });
        Some([Self { upsert: self.upsert, ..first }, second])
    }

    /// Whether [`guarded`](Self::guarded) splits the statement.
    #[doc(hidden)]
    pub fn has_steps(&self) -> bool {
        self.newer.is_some() || self.drops_id()
    }

    /// The second statement of [`guarded`](Self::guarded).
    #[doc(hidden)]
    pub fn second_step(&self) -> Option<Self> {
        let mut second = self.has_steps().then(|| Self { upsert: false, ..self.clone() })?;
        if self.drops_id() {
            second.body =
                RawDocumentBuf::from_bytes(raw::without(self.body.as_bytes(), "_id")).ok()?;
        }
        Some(second)
    }

    fn drops_id(&self) -> bool {
        let has_id = |fields: &RawDocument| raw::field(fields.as_bytes(), "_id").is_some();
        self.action == Action::Replace && has_id(&self.body) && !has_id(&self.filter)
    }

    /// `{path: value}`, if the statement must not change a document with a greater value at that
    /// path.
    pub fn newer(&self) -> Option<&RawDocument> {
        self.newer.as_deref()
    }

    /// Whether the document is created when none matches.
    pub fn upsert(&self) -> bool {
        self.upsert
    }

    /// Whether the statement fails when no document matches.
    pub fn must_match(&self) -> bool {
        self.options.must_match
    }

    /// Whether a stored value is replaced by a document when a path of `$set` leads through that
    /// value.
    pub fn makes_parents(&self) -> bool {
        self.options.makes_parents
    }

    /// Whether the replacement is data that must be stored as the same bytes.
    pub fn is_exact(&self) -> bool {
        self.options.is_exact
    }

    /// Whether a document that holds one of the replacement's unique keys is deleted to make room.
    pub fn displaces(&self) -> bool {
        self.options.displaces
    }

    /// Whether the statement may delete a document.
    pub fn deletes(&self) -> bool {
        self.action == Action::Delete || self.displaces()
    }
}

/// Changes to a statement that only the host makes.
#[doc(hidden)]
impl Statement {
    /// Lets the statement overwrite a newer document if its value at the `newer` path is `value`.
    pub fn set_exempt_value(&mut self, value: RawBson) {
        self.exempt_value = Some(value.into());
    }

    pub fn exempt_value(&self) -> Option<&RawBson> {
        self.exempt_value.as_deref()
    }

    /// Removes the `newer` condition, so that the statement overwrites a document of any age.
    pub fn remove_newer(&mut self) {
        self.newer = None;
    }

    /// Makes a replacement fail on a unique key that another document holds.
    pub fn remove_displace(&mut self) {
        self.options.displaces = false;
    }

    /// Takes some paths out of an update.
    pub fn remove_paths(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        let mut body = RawDocumentBuf::new();
        for (operator, operands) in self.body.iter().flatten() {
            let all = operands.as_document().into_iter().flatten().flatten();
            let kept =
                RawDocumentBuf::from_iter(all.filter(|(path, _)| !is_unwanted(path.as_str())));
            if !kept.is_empty() {
                body.append(operator, kept);
            }
        }
        self.body = body;
    }
}

/// The server would take a name that starts with `$` for an update's operator.
fn check_replacement(replacement: &RawDocument) -> Result<(), Violation> {
    document::data(replacement)?;
    let mut names = replacement.iter().flatten().map(|(name, _)| name.as_str());
    let operator = names.find(|name| name.starts_with('$'));
    operator.map_or(Ok(()), |name| Err(Violation::new("field_name_invalid-replacement", name)))
}

fn check_newer(newer: &RawDocument, update: Option<&RawDocument>) -> Result<(), Violation> {
    let mut operators = update.into_iter().flatten().flatten().map(|(name, _)| name.as_str());
    let fault = match Vec::from_iter(newer.iter().flatten())[..] {
        [(path, value)] if path.as_str().starts_with('$') || !is_plain(value) => {
            Some(path.as_str())
        }
        [_] => operators.find(|name| !matches!(*name, "$set" | "$setOnInsert")),
        _ => Some("newer"),
    };
    fault.map_or(Ok(()), |name| Err(Violation::new("plugin_denied-newer", name)))
}

/// Every document has an `_id`, so null is allowed for `_id`: it cannot match an absent field.
fn is_equality(path: &str, test: RawBsonRef) -> bool {
    let test = test.as_document().filter(|test| test.iter_elements().count() == 1);
    test.and_then(|test| test.get("$eq").ok()?)
        .is_some_and(|value| is_plain(value) || path == "_id" && value == RawBsonRef::Null)
}

/// Null would also match a missing field, and an array any of its elements.
fn is_plain(value: RawBsonRef) -> bool {
    use RawBsonRef::{Array, Null, RegularExpression, Undefined};

    !matches!(value, Null | Undefined | Array(_) | RegularExpression(_))
}
