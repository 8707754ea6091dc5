//! The body of a server's streamed reply.
#![no_main]

// The reader needs only serde_json, and the crate that holds it is slow to build.
#[path = "../../src/backends/served/events.rs"]
mod events;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    events::gather(input, std::time::Instant::now(), 0.0).expect("memory can always be read");
});
