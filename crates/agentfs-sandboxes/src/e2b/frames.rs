//! The Connect protocol's frames: a byte of flags, a length of four bytes, and that much JSON.

use agentfs_core::{Error, ErrorKind, Result};

const HEADER_BYTES: usize = 5;
const MAX_FRAME_BYTES: usize = 64 << 20;
const LAST: u8 = 2;

#[derive(Debug, PartialEq)]
pub(super) struct Frame {
    /// It ends the stream, and says whether the call failed.
    pub(super) is_last: bool,
    pub(super) json: Vec<u8>,
}

pub(super) fn framed(json: &[u8]) -> Vec<u8> {
    let length = u32::try_from(json.len()).unwrap_or(u32::MAX);
    [&[0], &length.to_be_bytes()[..], json].concat()
}

/// Frames, from chunks that may be cut anywhere.
#[derive(Debug, Default)]
pub(super) struct Frames(Vec<u8>);

impl Frames {
    /// The frames that `chunk` completes.
    pub(super) fn feed(&mut self, chunk: &[u8]) -> Result<Vec<Frame>> {
        self.0.extend(chunk);
        let mut frames = Vec::new();
        let mut rest = &self.0[..];
        while let Some((&[flags, ref length @ ..], body)) = rest.split_first_chunk::<HEADER_BYTES>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_FRAME_BYTES {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    "the sandbox sent a frame of more than 64 MiB",
                ));
            }
            let Some((json, after)) = body.split_at_checked(length) else { break };
            frames.push(Frame { is_last: flags & LAST != 0, json: json.to_vec() });
            rest = after;
        }
        self.0.drain(..self.0.len() - rest.len());
        Ok(frames)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn where_chunks_are_cut_makes_no_difference(sent in vec(vec(any::<u8>(), 0..20), 0..5), size in 1..9_usize) {
            let stream = sent.iter().flat_map(|json| framed(json)).collect::<Vec<_>>();
            let mut frames = Frames::default();
            let heard = stream.chunks(size).flat_map(|chunk| frames.feed(chunk).unwrap());
            prop_assert_eq!(heard.map(|frame| frame.json).collect::<Vec<_>>(), sent);
        }
    }

    #[test]
    fn an_endless_frame_is_refused_at_its_header() {
        let error = Frames::default().feed(b"<html>").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
    }
}
