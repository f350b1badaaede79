//! A signature holds for its file alone.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| eclusa_sandbox::plugin::fuzz(input));
