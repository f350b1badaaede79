use bson::{Bson, Document};

use crate::{Grants, Violation, document, identity, pipeline};

/// A read that has passed every rule.
#[derive(Clone, Debug)]
pub struct Query {
    collection: String,
    operation: Operation,
    joined: Vec<String>,
}

/// What a [`Query`] asks of the server.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each round trip to the server")]
pub enum Operation {
    /// The `find` command.
    Find {
        /// Which documents.
        filter: Document,
        /// Which of their fields.
        projection: Option<Document>,
        /// In what order.
        sort: Option<Document>,
        /// How many at most; always positive.
        limit: Option<i64>,
    },
    /// The `aggregate` command, with its stages.
    Aggregate(Vec<Document>),
}

impl Query {
    /// Checks the BSON document `{filter, projection, sort, limit}`; each is optional.
    ///
    /// # Errors
    ///
    /// `plugin_denied` for malformed BSON, a repeated key, a bad option or a collection that is not
    /// granted. `operator_forbidden` for JavaScript or an internal operator. `limit_exceeded` if
    /// the query is nested too deeply.
    pub fn find(collection: &str, query: &[u8], grants: &Grants) -> Result<Self, Violation> {
        let mut filter = Document::new();
        let mut projection = None;
        let mut sort = None;
        let mut limit = None;
        for (key, value) in Document::try_from(document::command(query)?)? {
            match (key.as_str(), value) {
                ("filter", Bson::Document(value)) => filter = value,
                ("projection", Bson::Document(value)) => projection = Some(value),
                ("sort", Bson::Document(value)) => sort = Some(value),
                ("limit", Bson::Int32(value @ 1..)) => limit = Some(value.into()),
                ("limit", Bson::Int64(value @ 1..)) => limit = Some(value),
                _ => return Err(Violation::new("plugin_denied-option", key)),
            }
        }
        let operation = Operation::Find { filter, projection, sort, limit };
        Self::new(collection, operation, grants)
    }

    /// Checks the BSON document `{pipeline}`.
    ///
    /// # Errors
    ///
    /// The same as [`find`](Self::find). Also `config_invalid` if the pipeline is not an array of
    /// stages, `stage_unknown` for a stage that is not allowed, and `stage_forbidden` for a stage
    /// that writes or that reads outside the grants.
    pub fn aggregate(collection: &str, query: &[u8], grants: &Grants) -> Result<Self, Violation> {
        let query = Document::try_from(document::command(query)?)?;
        if let Some(key) = query.keys().find(|key| *key != "pipeline") {
            return Err(Violation::new("plugin_denied-option", key));
        }
        let pipeline::Checked { stages, joined } =
            pipeline::check(query.get("pipeline").unwrap_or(&Bson::Null), grants)?;
        Ok(Self { joined, ..Self::new(collection, Operation::Aggregate(stages), grants)? })
    }

    fn new(collection: &str, operation: Operation, grants: &Grants) -> Result<Self, Violation> {
        grants.check(collection, "plugin_denied-collection")?;
        let collection = collection.to_owned();
        Ok(Self { collection, operation, joined: Vec::new() })
    }

    /// The collection that is read.
    pub fn collection(&self) -> &str {
        &self.collection
    }

    /// The collections that its stages read as well.
    pub fn joined(&self) -> &[String] {
        &self.joined
    }

    /// Checks that the query does not change a result's `_id`, and does not keep only some of the
    /// rows of one document.
    ///
    /// # Errors
    ///
    /// `post_collect_unsafe` if the query may do either, with the name of the stage or
    /// `projection`.
    pub fn keeps_identity(&self) -> Result<(), Violation> {
        match &self.operation {
            Operation::Find { projection, .. } => {
                projection.iter().try_for_each(identity::of_projection)
            }
            Operation::Aggregate(stages) => identity::of_pipeline(stages),
        }
    }

    /// Returns the operation to send.
    pub fn into_operation(self) -> Operation {
        self.operation
    }
}
