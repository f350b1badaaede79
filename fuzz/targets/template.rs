//! No value changes the keys of a query.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| eclusa_mongodb::fuzzing::template(input));
