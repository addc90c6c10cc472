//! A repository's index, which an agent's commands can write and searches read.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(index) = agentfs_kit::ignores::GitIndex::parse(input) {
        index.tracks("src/main.rs", false);
        index.tracks("src", true);
    }
});
