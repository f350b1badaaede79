//! BSON from a fuzzer's input.

/// The input as it is or, since few mutations keep lengths right, the document whose JSON it is.
pub(crate) fn bson(input: &[u8]) -> Vec<u8> {
    let mut encoder = eclusa_sdk::json::Encoder::default();
    let encoded = str::from_utf8(input).ok().and_then(|text| encoder.document(text).ok());
    encoded.map_or(input, |document| document.as_bytes()).to_vec()
}
