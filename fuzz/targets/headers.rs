//! A redirect, a rate limit, or a proxy's variable.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| corvid_hub::fuzzing::headers(input));
