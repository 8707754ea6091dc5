//! A NumPy array, plain or pickled.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = corvid_tasks::fuzzing::npy(input);
});
