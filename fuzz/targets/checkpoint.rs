//! A checkpoint is refused, or is read again as it is written.
#![no_main]

mod bytes;

libfuzzer_sys::fuzz_target!(|input: &[u8]| eclusa_mongodb::fuzzing::checkpoint(&bytes::bson(
    input
)));
