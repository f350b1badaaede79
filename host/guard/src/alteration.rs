//! Writes to a collection as a whole, which only a database mirror may make.

use bson::{Bson, Document, RawBsonRef, RawDocument};
use eclusa_bson::raw;

use crate::range::Bound;
use crate::{Grants, Violation, document, exact, pipeline};

/// The options that a collection or a view may be given. None makes the server delete by time.
pub const OPTIONS: [&str; 10] = [
    "capped",
    "size",
    "max",
    "clusteredIndex",
    "collation",
    "validator",
    "validationLevel",
    "validationAction",
    "viewOn",
    "pipeline",
];

/// The same for an index.
pub const INDEX_OPTIONS: [&str; 16] = [
    "key",
    "name",
    "unique",
    "sparse",
    "hidden",
    "partialFilterExpression",
    "collation",
    "wildcardProjection",
    "weights",
    "default_language",
    "language_override",
    "textIndexVersion",
    "2dsphereIndexVersion",
    "bits",
    "min",
    "max",
];

/// A change to one collection, which has passed every rule.
#[derive(Clone, Debug)]
pub struct Alteration {
    pub collection: String,
    pub change: Change,
}

#[derive(Clone, Debug)]
pub enum Change {
    Define(Definition),
    Prune(Pruning),
    Drop,
}

/// What a collection or a view should be like.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub options: Document,
    /// `None` leaves the indexes as they are.
    pub indexes: Option<Vec<Document>>,
}

/// Deletes the documents in a range of `_id`s, except those that are listed.
#[derive(Clone, Debug, Default)]
pub struct Pruning {
    pub after: Option<Bound>,
    pub last: Option<Bound>,
    /// The `_id`s, as the bytes of an array.
    pub keep: Vec<u8>,
}

impl Alteration {
    /// Checks the BSON document `{collection}` with one of `define`, `prune` and `drop`.
    ///
    /// # Errors
    ///
    /// `plugin_denied` for malformed BSON, an unknown option or a collection that is not granted.
    /// A validator and a view's pipeline fail as a query does.
    pub fn parse(alteration: &[u8], grants: &Grants) -> Result<Self, Violation> {
        grants.selection()?;
        let mut collection = "";
        let mut change = None;
        for element in RawDocument::from_bytes(alteration)? {
            let (key, value) = element?;
            match (key.as_str(), value, &change) {
                ("collection", RawBsonRef::String(name), _) => collection = name,
                ("define", RawBsonRef::Document(body), None) => {
                    change = Some(Change::Define(Definition::parse(body)?));
                }
                ("prune", RawBsonRef::Document(body), None) => {
                    change = Some(Change::Prune(Pruning::parse(body)?));
                }
                ("drop", RawBsonRef::Boolean(true), None) => change = Some(Change::Drop),
                (key, ..) => return Err(bad_option(key)),
            }
        }
        grants.check(collection, "plugin_denied-collection")?;
        Ok(Self {
            collection: collection.into(),
            change: change.ok_or_else(|| bad_option("define"))?,
        })
    }
}

impl Definition {
    fn parse(body: &RawDocument) -> Result<Self, Violation> {
        let mut definition = Self::default();
        for (key, value) in Document::try_from(document::command(body.as_bytes())?)? {
            match (key.as_str(), value) {
                ("options", options) => definition.options = limited_to(&OPTIONS, options)?,
                ("indexes", Bson::Array(indexes)) => {
                    let checked = indexes.into_iter().map(|one| limited_to(&INDEX_OPTIONS, one));
                    definition.indexes = Some(checked.collect::<Result<_, _>>()?);
                }
                _ => return Err(bad_option(key)),
            }
        }
        // The plugin never reads the copy, so a view there may name any ordinary collection.
        let ordinary = Grants::default();
        if let Some(base) = definition.options.get("viewOn") {
            ordinary.check(base.as_str().unwrap_or_default(), "plugin_denied-collection")?;
        }
        if let Some(stages) = definition.options.get("pipeline") {
            pipeline::check(stages, &ordinary)?;
        }
        Ok(definition)
    }
}

impl Pruning {
    fn parse(body: &RawDocument) -> Result<Self, Violation> {
        exact::check(body.as_bytes())?;
        let keep = raw::field(body.as_bytes(), "keep").ok_or_else(|| bad_option("keep"))?;
        let mut pruning = Self { keep: keep.bytes.into(), ..Self::default() };
        let bounds = raw::without(body.as_bytes(), "keep");
        for (key, value) in Document::try_from(document::command(&bounds)?)? {
            match (key.as_str(), Bound::new(value)) {
                ("after", Some(bound)) => pruning.after = Some(bound),
                ("last", Some(bound)) => pruning.last = Some(bound),
                _ => return Err(bad_option(key)),
            }
        }
        Ok(pruning)
    }
}

fn limited_to(allowed: &[&str], options: Bson) -> Result<Document, Violation> {
    let Bson::Document(options) = options else { return Err(bad_option("define")) };
    match options.keys().find(|key| !allowed.contains(&key.as_str())) {
        Some(key) => Err(bad_option(key)),
        None => Ok(options),
    }
}

fn bad_option(key: impl Into<String>) -> Violation {
    Violation::new("plugin_denied-option", key.into())
}
