//! Keeps the two ends of any amount of output, in bounded memory (rule X3).

use std::collections::VecDeque;

use agentfs_core::Execution;
use encoding_rs::{Decoder, UTF_8};

/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;

/// The output of one command.
pub struct Output {
    /// Bytes are decoded as they come, since a bad one grows threefold and the cap is on the
    /// result.
    decoder: Decoder,
    /// The text that was decoded last. It is a field only so that its buffer is used again.
    chunk: String,
    max_bytes: usize,
    head: String,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Output {
    /// At most `max_bytes` are kept.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            chunk: String::new(),
            max_bytes,
            head: String::new(),
            tail: VecDeque::new(),
            dropped: 0,
        }
    }

    /// Takes in what the command wrote next.
    pub fn push(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(64 << 10) {
            self.decode(chunk, false);
        }
    }

    /// Notes that `count` bytes were dropped before they reached us, after the head.
    pub fn skip(&mut self, count: u64) {
        self.dropped += count + self.tail.len() as u64;
        self.tail.clear();
    }

    fn decode(&mut self, bytes: &[u8], last: bool) {
        self.chunk.clear();
        self.chunk.reserve(3 * bytes.len() + 16);
        let _ = self.decoder.decode_to_string(bytes, &mut self.chunk, last);

        let head_is_open = self.tail.is_empty() && self.dropped == 0;
        let room = if head_is_open { self.max_bytes / 2 - self.head.len() } else { 0 };
        let (head, rest) = self.chunk.split_at(self.chunk.floor_char_boundary(room));
        self.head.push_str(head);
        self.tail.extend(rest.as_bytes());
        let excess = self.tail.len().saturating_sub(self.max_bytes - self.head.len());
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// `exit_code` is `None` after a timeout.
    pub fn finish(mut self, exit_code: Option<i32>) -> Execution {
        self.decode(&[], true);
        // The cut may have fallen inside a character.
        while self.tail.pop_front_if(|byte| *byte & 0xc0 == 0x80).is_some() {
            self.dropped += 1;
        }
        let mut text = self.head;
        text.reserve_exact(self.tail.len() + 64);
        if self.dropped > 0 {
            text += &format!("\n[… {} bytes of output were dropped here …]\n", self.dropped);
        }
        text += &String::from_utf8_lossy(self.tail.make_contiguous());
        Execution::new(text, exit_code.unwrap_or(TIMED_OUT))
            .truncated(self.dropped > 0)
            .timed_out(exit_code.is_none())
    }
}

agentfs_kit::debug_only!(Output { dropped });
