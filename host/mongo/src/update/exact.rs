//! Stores an exact replacement as the same bytes, where the usual command would alter or refuse it.
//!
//! | The replacement has | The obstacle | It is sent |
//! |---|---|---|
//! | A top-level `$name` or `Timestamp(0, 0)` | The server interprets these | As a literal in a pipeline |
//! | Text that is not UTF-8, or a repeated name | The driver decodes a `bulkWrite` | Alone, as bytes |

use bson::raw::cstr;
use bson::spec::ElementType as Type;
use bson::{RawArrayBuf, RawDocumentBuf, Utf8Lossy, rawdoc};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::message::Effect;
use eclusa_guard::Statement;
use mongodb::error::{Error, IndexedWriteError, WriteConcernError};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::collision::Collision;
use crate::failure::unconfirmed;
use crate::writer::Writer;
use crate::{Disposition, Failure};

/// At the top level of an insert or a replacement, the server puts the time in the place of this.
const EMPTY_TIMESTAMP: Value = Value { kind: Type::Timestamp, bytes: &[0; 8] };

/// The server's code for a pipeline that would give a stored document a repeated name.
const REPEATED_NAME: i32 = 7_693_400;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    n: u64,
    n_modified: u64,
    upserted: Vec<IgnoredAny>,
    write_errors: Vec<IndexedWriteError>,
    write_concern_error: Option<WriteConcernError>,
}

impl Writer<'_> {
    /// Sends a replacement in an `update` command that the driver does not decode. That is not a
    /// retryable write, so the server refuses it if it changes the document's shard key.
    pub(super) async fn replace_raw(&self, statement: &Statement) -> Result<Effect, Failure> {
        let concern = self.concern().await?;
        let mut command =
            rawdoc! { "update": self.target.collection, "updates": [entry(statement)] };
        if self.target.bypasses_validation {
            command.append(cstr!("bypassDocumentValidation"), true);
        }
        let sent = self.database.run(|database| {
            self.fenced(async move {
                // The driver adds no write concern to a command that it has not built.
                if let Some(concern) = concern.as_ref().or(database.write_concern()) {
                    let concern = bson::serialize_to_raw_document_buf(concern)?;
                    command.append(cstr!("writeConcern"), concern);
                }
                let bytes = database.run_raw_command(command).as_raw().await?;
                let Utf8Lossy::<Reply>(reply) = bson::deserialize_from_slice(bytes.as_bytes())?;
                Ok::<_, Error>((reply, Collision::in_reply(&bytes)))
            })
        });
        let (reply, collision) = sent.await?;
        if let Some(error) = reply.write_errors.first() {
            let mut failure =
                self.database.explain_write(error.code, &error.message, error.details.as_ref());
            if error.code == REPEATED_NAME {
                failure.disposition = Disposition::Refused;
            }
            return Err(Failure { collision, ..failure });
        }
        if let Some(error) = reply.write_concern_error {
            return Err(unconfirmed(&error.message));
        }
        let upserted = !reply.upserted.is_empty();
        let matched = if upserted { 0 } else { reply.n };
        Ok(Effect::Updated { matched, modified: reply.n_modified, upserted })
    }
}

/// The statement as an entry of the `update` command.
fn entry(statement: &Statement) -> RawDocumentBuf {
    let mut entry = rawdoc! { "q": statement.filter().to_owned(), "upsert": statement.upsert() };
    if needs_literal(statement) {
        let stage = rawdoc! { "$replaceWith": { "$literal": statement.body().to_owned() } };
        entry.append(cstr!("u"), RawArrayBuf::from_iter([stage]));
    } else {
        entry.append(cstr!("u"), statement.body());
    }
    entry
}

/// Whether the server would interpret a part of an exact replacement.
pub(super) fn needs_literal(statement: &Statement) -> bool {
    let mut fields = raw::fields(statement.body().as_bytes());
    statement.is_exact()
        && fields.any(|(name, value)| name.starts_with(b"$") || value == EMPTY_TIMESTAMP)
}

/// Whether an insert would store the replacement as the statement asks.
pub(super) fn survives_insert(statement: &Statement) -> bool {
    let mut fields = raw::fields(statement.body().as_bytes());
    !statement.is_exact() || fields.all(|(_, value)| value != EMPTY_TIMESTAMP)
}

/// Whether the driver would alter or refuse an exact replacement by decoding it.
pub(super) fn needs_raw(statement: &Statement) -> bool {
    let body = Value::document(statement.body().as_bytes());
    statement.is_exact() && !survives_decoding(body, &mut Vec::new())
}

/// Whether the server would take the replacement as a new document, though it has refused to change
/// the stored one.
pub(super) fn needs_new_document(statement: &Statement, failure: &Failure) -> bool {
    let code = failure.problem.details().get("server_code");
    statement.upsert() && code == Some(&REPEATED_NAME.into())
}

/// Whether decoding and encoding a value gives the same bytes. `names` is a stack that all the
/// levels of a document share.
fn survives_decoding<'a>(value: Value<'a>, names: &mut Vec<&'a [u8]>) -> bool {
    match value.kind {
        Type::EmbeddedDocument => {
            let start = names.len();
            let fields_survive = raw::fields(value.bytes).all(|(name, inner)| {
                names.push(name);
                str::from_utf8(name).is_ok() && survives_decoding(inner, names)
            });
            names[start..].sort_unstable();
            let is_repeated = names[start..].windows(2).any(|pair| pair[0] == pair[1]);
            names.truncate(start);
            fields_survive && !is_repeated
        }
        Type::Array => raw::fields(value.bytes)
            .enumerate()
            .all(|(at, (name, item))| is_index(name, at) && survives_decoding(item, names)),
        Type::String => value.as_str().is_some(),
        // The driver sorts the options.
        Type::RegularExpression => str::from_utf8(value.bytes).is_ok_and(|text| {
            text.split('\0').nth(1).is_some_and(|options| options.chars().is_sorted())
        }),
        // These types hold text too, and are too rare to look into.
        Type::Symbol | Type::DbPointer | Type::JavaScriptCode | Type::JavaScriptCodeWithScope => {
            false
        }
        _ => true,
    }
}

/// Whether `name` is `at` in decimal digits, as the driver would write it.
fn is_index(name: &[u8], at: usize) -> bool {
    matches!(name, [b'0'] | [b'1'..=b'9', ..])
        && str::from_utf8(name).is_ok_and(|name| name.parse() == Ok(at))
}
