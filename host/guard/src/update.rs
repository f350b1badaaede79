use bson::{Bson, Document, RawBsonRef, RawDocument};

use crate::{Violation, document};

const OPERATORS: &[&str] = &[
    "$addToSet",
    "$bit",
    "$currentDate",
    "$inc",
    "$max",
    "$min",
    "$mul",
    "$pop",
    "$pull",
    "$pullAll",
    "$push",
    "$rename",
    "$set",
    "$setOnInsert",
    "$unset",
];

/// An update made of operators only: neither a replacement nor a pipeline.
#[derive(Clone, Debug)]
pub struct Update(Document);

impl Update {
    /// Checks a BSON document such as `{$set: {done: true}}`.
    ///
    /// # Errors
    ///
    /// `config_invalid` if the update is empty or has anything but update operators.
    /// `plugin_denied` for malformed BSON or a repeated key, `operator_forbidden` for JavaScript or
    /// an internal operator, and `limit_exceeded` if it is nested too deeply.
    pub fn parse(update: &[u8]) -> Result<Self, Violation> {
        let update = document::command(update)?;
        check_operators(update)?;
        Ok(Self(update.try_into()?))
    }

    /// Each operator with a path that it changes, and its operand there.
    pub fn changes(&self) -> impl Iterator<Item = (&str, &str, &Bson)> {
        self.0.iter().flat_map(|(operator, fields)| {
            let fields = fields.as_document().into_iter().flatten();
            fields.map(move |(path, operand)| (operator.as_str(), path.as_str(), operand))
        })
    }

    /// The update, to be sent.
    pub fn as_document(&self) -> &Document {
        &self.0
    }
}

pub(crate) fn check_operators(update: &RawDocument) -> Result<(), Violation> {
    let is_operator = |name: &str, fields: RawBsonRef| {
        OPERATORS.contains(&name) && fields.as_document().is_some()
    };
    match update.iter().flatten().find(|(name, fields)| !is_operator(name.as_str(), *fields)) {
        Some((name, _)) => Err(Violation::new("config_invalid-update", name.as_str())),
        None if update.is_empty() => Err(Violation::new("config_invalid-update", "{}")),
        None => Ok(()),
    }
}
