//! Only JSON becomes BSON, and it becomes what the `bson` crate makes of it.
#![no_main]

use bson::{Bson, Document};
use eclusa_sdk::json::Encoder;
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut encoder = Encoder::default();
    let Ok(raw) = encoder.document(text) else { return };
    serde_json::from_str::<&RawValue>(text).unwrap();
    let ours = Bson::from(Document::try_from(raw).unwrap());
    if let Ok(tree) = serde_json::from_str::<Value>(text)
        && let Ok(theirs) = Bson::try_from(tree)
    {
        compare(&ours, &theirs);
    }
});

fn compare(ours: &Bson, theirs: &Bson) {
    match (ours, theirs) {
        (Bson::Document(ours), Bson::Document(theirs)) => {
            assert!(ours.keys().eq(theirs.keys()), "{ours} {theirs}");
            ours.values().zip(theirs.values()).for_each(|(a, b)| compare(a, b));
        }
        (Bson::Array(ours), Bson::Array(theirs)) => {
            assert_eq!(ours.len(), theirs.len());
            ours.iter().zip(theirs).for_each(|(a, b)| compare(a, b));
        }
        (Bson::JavaScriptCodeWithScope(ours), Bson::JavaScriptCodeWithScope(theirs)) => {
            assert_eq!(ours.code, theirs.code);
            compare(&ours.scope.clone().into(), &theirs.scope.clone().into());
        }
        // The crate rounds an integer past 64 bits, and takes `-0` for a double.
        (Bson::Decimal128(_) | Bson::Int32(0), Bson::Double(_)) => {}
        // It does not know the older form of binary data.
        (Bson::Binary(_), Bson::Document(fields)) if fields.contains_key("$type") => {}
        _ => assert_eq!(format!("{ours:?}"), format!("{theirs:?}")),
    }
}
