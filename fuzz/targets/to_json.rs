//! BSON becomes JSON or is refused, and the `bson` crate reads the same document from that JSON.
#![no_main]

mod bytes;

use bson::{Bson, Document, RawDocument};
use eclusa_sdk::json::{Format, Lines};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = bytes::bson(input);
    let Ok(raw) = RawDocument::from_bytes(&bytes) else { return };
    let [_, Some(extended)] = [Format::Simple, Format::Extended].map(|format| convert(raw, format))
    else {
        return;
    };
    // A repeated name does not survive a tree, and data that looks like a wrapper does not survive
    // Extended JSON.
    if let Ok(tree) = Document::try_from(raw)
        && tree.to_vec().is_ok_and(|own| own == bytes)
        && let Ok(theirs) = Bson::try_from(Bson::from(tree.clone()).into_canonical_extjson())
        && format!("{theirs:?}") == format!("{:?}", Bson::from(tree))
        && !bytes.contains(&b'$')
    {
        assert_eq!(format!("{:?}", Bson::try_from(extended).unwrap()), format!("{theirs:?}"));
    }
});

fn convert(document: &RawDocument, format: Format) -> Option<Value> {
    let mut lines = Lines::new(format);
    lines.document(document, None).ok()?;
    let text = lines.as_str().ok()?;
    assert!(!text.contains('\n'));
    serde_json::from_str::<&serde_json::value::RawValue>(text).unwrap();
    // Wrappers can take a document past the depth of a tree.
    serde_json::from_str(text).ok()
}
