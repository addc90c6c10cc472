//! The streams in which sandboxes answer. Where the network cuts one must make no difference.

#![no_main]
#![allow(dead_code, reason = "only the parser of this file is used")]

#[path = "../../crates/agentfs-sandboxes/src/e2b/frames.rs"]
mod frames;

use std::fmt::Debug;

use agentfs_core::Result;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, stream)) = input.split_first() else { return };
    let size = usize::from(*size).max(1);
    is_the_same_in_chunks(stream, size, frames::Frames::feed);

    // AgentCore's is read whole, by AWS's parser.
    let mut rest = stream;
    while aws_smithy_eventstream::frame::read_message_from(&mut rest).is_ok() {}
});

fn is_the_same_in_chunks<P: Default, T: PartialEq + Debug>(
    stream: &[u8],
    size: usize,
    feed: fn(&mut P, &[u8]) -> Result<Vec<T>>,
) {
    let whole = feed(&mut P::default(), stream).ok();
    let mut parser = P::default();
    let pieces: Result<Vec<_>> =
        stream.chunks(size).map(|chunk| feed(&mut parser, chunk)).collect();
    assert_eq!(pieces.ok().map(|pieces| pieces.into_iter().flatten().collect()), whole);
}
