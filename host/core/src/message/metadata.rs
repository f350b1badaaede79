use serde_json::Value;

use super::IdScheme;

/// What a delivery must know of a message, apart from its payload.
///
/// The outbox stores it once for each record, and the messages of one batch all have the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    /// For late messages: the value by which their collector says they can be compared.
    pub late: Option<Value>,
    pub id_scheme: IdScheme,
}
