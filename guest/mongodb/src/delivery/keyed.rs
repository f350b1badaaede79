//! The modes with `keys`: converts a document to a statement that filters on those keys.

use eclusa_bson::is_path;
use eclusa_sdk::bson::raw::{CString, cstr};
use eclusa_sdk::bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use eclusa_sdk::serde_json::json;
use eclusa_sdk::{Job, Lookup, Problem, Trait, Verdict, Writes, problem};

use super::builder::DocumentBuilder;
use super::settings::{NoMatch, Settings};
use super::version::version;
use super::{late, merge};

pub(super) struct Keyed {
    keys: Vec<CString>,
    kind: WriteKind,
    must_match: bool,
    newer_field: Option<CString>,
    /// The field that late messages are compared by when there is no `newer_field`.
    late_field: Option<CString>,
}

#[derive(Clone, Copy)]
pub(super) enum WriteKind {
    /// Sets the document's fields, and keeps the other fields of the stored document.
    Merge {
        creates: bool,
        is_deep: bool,
    },
    Replace,
    Delete,
}

impl Keyed {
    pub(super) fn new(
        job: &Job,
        settings: &Settings,
        kind: WriteKind,
        builder: &DocumentBuilder,
        verdict: &mut Verdict,
    ) -> Result<Self, Problem> {
        let keys = &settings.keys;
        if keys.is_empty() {
            return Err(problem!("config_invalid-keys").at("keys"));
        }
        let paths = (0..keys.len()).map(|at| path(&keys[at], &keys[..at], "config_invalid-key"));
        let paths = paths.collect::<Result<_, _>>().map_err(|problem| problem.at("keys"))?;
        // A key is the same in all messages for a document, and the time of writing is always
        // newer.
        let stamp = settings.timestamp_field.as_deref();
        let reserved: Vec<_> =
            keys.iter().map(String::as_str).chain(stamp).chain(["_id"]).map(Into::into).collect();
        let newer_field = settings.newer_field.as_deref();
        let newer_field = newer_field.map(|field| path(field, &reserved, "config_invalid-newer"));
        let newer_field = newer_field.transpose().map_err(|problem| problem.at("newer_field"))?;

        if newer_field.is_some() {
            verdict.promise(Trait::NewestWins);
        }
        let compares_late = newer_field.is_none() && !matches!(kind, WriteKind::Delete);
        let late_field = job.late.as_ref().filter(|_| compares_late).and_then(|order| {
            let found = late::field(order, keys, builder).map_err(|warning| verdict.warn(warning));
            CString::try_from(found.ok()??).ok()
        });
        let mut lookup = Lookup::default();
        lookup.implies = keys.iter().map(|key| json!({ key: { "$exists": true } })).collect();
        lookup.equal = keys.to_vec();
        lookup.whole = true;
        verdict.needs_index(lookup);
        let must_match = settings.on_no_match == NoMatch::Fail;
        Ok(Self { keys: paths, kind, must_match, newer_field, late_field })
    }

    pub(super) fn write(&self, document: &RawDocument, writes: &mut Writes) -> Result<(), Problem> {
        let mut statement = RawDocumentBuf::new();
        statement.append(cstr!("filter"), self.filter(document)?);
        let compared = match (&self.newer_field, &self.late_field) {
            (Some(field), _) => Some((field, version(document, field.as_str())?)),
            // A transformer may have removed the field. The message is then written
            // unconditionally.
            (None, Some(field)) => {
                version(document, field.as_str()).ok().map(|value| (field, value))
            }
            (None, None) => None,
        };
        if let Some((field, value)) = compared {
            let mut newer = RawDocumentBuf::new();
            newer.append(field, value);
            statement.append(cstr!("newer"), newer);
        }
        if self.must_match {
            statement.append(cstr!("must_match"), true);
        }
        match self.kind {
            WriteKind::Merge { creates, is_deep } => {
                statement.append(cstr!("update"), merge::operators(document, is_deep)?);
                statement.append(cstr!("upsert"), creates);
                if is_deep {
                    statement.append(cstr!("make_parents"), true);
                }
                writes.statement(&statement);
            }
            WriteKind::Replace => {
                statement.append(cstr!("replacement"), document);
                statement.append(cstr!("upsert"), true);
                writes.replace(&statement);
            }
            WriteKind::Delete => writes.delete(&statement),
        }
        Ok(())
    }

    fn filter(&self, document: &RawDocument) -> Result<RawDocumentBuf, Problem> {
        let mut filter = RawDocumentBuf::new();
        let mut missing = Vec::new();
        for key in &self.keys {
            match value_at(document, key.as_str())? {
                None | Some(RawBsonRef::Null | RawBsonRef::Undefined) => missing.push(key.as_str()),
                Some(value) if !is_key_value(value) => {
                    return Err(problem!("key_invalid", name = key.as_str()).at("keys"));
                }
                Some(value) => filter.append(key, equal_to(value)),
            }
        }
        if missing.is_empty() {
            Ok(filter)
        } else {
            Err(problem!("key_missing", keys = missing.join(", ")).at("keys"))
        }
    }
}

pub(super) fn equal_to(value: RawBsonRef) -> RawDocumentBuf {
    let mut equality = RawDocumentBuf::new();
    equality.append(cstr!("$eq"), value);
    equality
}

/// Validates a field name or a path, which must not be in `taken`. `entry` names the problem.
fn path(name: &str, taken: &[String], entry: &str) -> Result<CString, Problem> {
    if name.contains("{{") {
        return Err(problem!("placeholder_in_field_name", name = name));
    }
    let is_valid = is_path(name) && !name.contains(';') && !taken.iter().any(|other| other == name);
    CString::try_from(name).ok().filter(|_| is_valid).ok_or_else(|| problem!(entry, name = name))
}

/// Whether `$set` would take this for the name of one field, and not a path or an operator.
pub(super) fn is_plain_name(name: &str) -> bool {
    is_path(name) && !name.contains('.')
}

/// The value at a path or, if the path runs into an array, that array.
pub(super) fn value_at<'a>(
    document: &'a RawDocument,
    path: &str,
) -> Result<Option<RawBsonRef<'a>>, Problem> {
    let Some((first, rest)) = path.split_once('.') else {
        return Ok(document.get(path)?);
    };
    match document.get(first)? {
        Some(RawBsonRef::Document(inner)) => value_at(inner, rest),
        other => Ok(other.filter(|value| value.as_array().is_some())),
    }
}

fn is_key_value(value: RawBsonRef) -> bool {
    match value {
        RawBsonRef::Array(_) | RawBsonRef::RegularExpression(_) => false,
        RawBsonRef::Document(parts) => parts.iter().flatten().all(|(name, part)| {
            !name.as_str().starts_with('$') && (part.as_document().is_none() || is_key_value(part))
        }),
        _ => true,
    }
}
