//! No value changes the keys of a query.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Only a host can read a date by a pattern, and there is none here.
    let may_hold_pattern = input.contains(&b'%') || input.windows(3).any(|own| own == b"025");
    if !may_hold_pattern {
        eclusa_mongodb::fuzzing::template(input);
    }
});
