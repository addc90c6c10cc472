//! Server-sent events, from chunks that may be cut anywhere.

use agentfs_core::{Error, ErrorKind, Result};

const MAX_EVENT_BYTES: usize = 64 << 20;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Event {
    pub(crate) name: String,
    pub(crate) data: String,
}

#[derive(Debug, Default)]
pub(crate) struct Events {
    line: Vec<u8>,
    event: Event,
}

impl Events {
    /// The events that `chunk` completes.
    pub(crate) fn feed(&mut self, chunk: &[u8]) -> Result<Vec<Event>> {
        let mut complete = Vec::new();
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if self.line.len() + self.event.data.len() > MAX_EVENT_BYTES {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    "the sandbox sent an event of more than 64 MiB",
                ));
            }
            if !piece.ends_with(b"\n") {
                break;
            }
            let line = std::mem::take(&mut self.line);
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_end_matches(['\n', '\r']);
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "event" => self.event.name = value.to_owned(),
                "data" => self.event.data.extend([value, "\n"]),
                _ if line.is_empty() => complete.push(std::mem::take(&mut self.event)),
                _ => {}
            }
        }
        complete.retain(|event| !event.data.is_empty());
        Ok(complete)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn comments_are_passed_over_and_data_lines_join() {
        let events = Events::default()
            .feed(b": hi\r\n\r\nevent: exit\r\ndata: {\r\ndata:}\r\n\r\nevent: cut")
            .unwrap();
        assert_eq!(events, [Event { name: "exit".into(), data: "{\n}\n".into() }]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn where_chunks_are_cut_makes_no_difference(stream in "(event|data|:|: |é|x|\r|\n|\n\n){0,40}", size in 1..9_usize) {
            let mut events = Events::default();
            let pieces: Vec<_> = stream.as_bytes().chunks(size).flat_map(|chunk| events.feed(chunk).unwrap()).collect();
            prop_assert_eq!(pieces, Events::default().feed(stream.as_bytes()).unwrap());
        }
    }
}
