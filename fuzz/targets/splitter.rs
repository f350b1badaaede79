//! Input is split into JSON values, however it arrives.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| eclusa_input::fuzz(input));
