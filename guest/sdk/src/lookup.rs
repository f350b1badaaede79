use bson::Document;

use crate::Problem;
use crate::bindings::eclusa::connector::lookup;
use crate::reader::split;

/// For each key, such as `{"sku": "A-17"}`, the documents of a collection that hold its values.
///
/// This is for a delivery or a transformer whose job lists the collection in `host.lookup`. Call it
/// from `prepare` with the keys of all the messages, so that they share one query.
///
/// # Errors
///
/// `value_invalid` if a key cannot be encoded or a document cannot be decoded. If the server fails,
/// the host ends the call instead.
pub fn look_up<'a>(
    collection: &str,
    keys: impl IntoIterator<Item = &'a Document>,
) -> Result<Vec<Vec<Document>>, Problem> {
    let mut encoded = Vec::new();
    for key in keys {
        key.to_writer(&mut encoded)?;
    }
    let decode = |found: &Vec<u8>| split(found).map(|document| Ok(document.try_into()?)).collect();
    lookup::find(collection, &encoded).iter().map(decode).collect()
}
