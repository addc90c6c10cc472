//! Reading a client's lines, so that every request gets an answer (rule M8).
//!
//! rmcp's own reader drops a line that it cannot parse, and the client then waits for ever. Here
//! such a line is read a second time, leniently, for the id to answer.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, RequestId};
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

pub(super) enum Incoming {
    /// A message, and how many bytes it had.
    Message(Box<ClientJsonRpcMessage>, usize),
    Refused(Envelope, ErrorData),
    Blank,
}

/// As much of a message's outside as could be made out.
#[derive(Default)]
pub(super) struct Envelope {
    pub(super) id: Option<RequestId>,
    pub(super) has_method: bool,
}

/// Gives `None` at the end of the input. A line of more than `max_bytes` is not held in memory.
pub(super) fn read_line(input: &mut impl BufRead, max_bytes: u64) -> io::Result<Option<Incoming>> {
    let mut line = Vec::new();
    if input.take(max_bytes).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.len() as u64 == max_bytes && !line.ends_with(b"\n") {
        let mut rest = RestOfLine { input, has_ended: false };
        let envelope = Envelope::read(io::BufReader::new(line.chain(&mut rest)));
        io::copy(&mut rest, &mut io::sink())?;
        let why = format!(
            "the request has more than {max_bytes} bytes. Write a large file in parts, with append"
        );
        return Ok(Some(Incoming::Refused(envelope, ErrorData::invalid_request(why, None))));
    }
    let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
    if text.is_empty() {
        return Ok(Some(Incoming::Blank));
    }
    Ok(Some(match parse(text) {
        Ok(message) => Incoming::Message(Box::new(message), text.len()),
        Err(error) => Incoming::Refused(Envelope::salvage(text), error),
    }))
}

fn parse(text: &[u8]) -> Result<ClientJsonRpcMessage, ErrorData> {
    let mut json: Value = serde_json::from_slice(text).map_err(|error| explain(text, &error))?;
    // rmcp tries one shape after another on a copy of the whole, which a large file should not be in.
    // So a call's arguments are taken out first, and put back afterwards.
    let mut arguments = None;
    if json["method"] == "tools/call"
        && let Some(Value::Object(given)) = json.pointer_mut("/params/arguments")
    {
        arguments = Some(std::mem::take(given));
    }
    let mut message = serde_json::from_value(json)
        .map_err(|_| ErrorData::invalid_request("the message is not one of JSON-RPC 2.0", None))?;
    if let JsonRpcMessage::Request(request) = &mut message
        && let ClientRequest::CallToolRequest(call) = &mut request.request
    {
        call.params.arguments = arguments;
    }
    Ok(message)
}

fn explain(text: &[u8], error: &serde_json::Error) -> ErrorData {
    let detail = error.to_string();
    let why = if std::str::from_utf8(text).is_err() {
        "the request is not UTF-8".to_owned()
    } else if detail.contains("surrogate") || detail.contains("hex escape") {
        "a string has half of a surrogate pair, as a cut emoji does. Send the whole character"
            .to_owned()
    } else if detail.contains("recursion limit") {
        "the request is nested more than 128 deep".to_owned()
    } else {
        format!("the request is not valid JSON: {detail}")
    };
    ErrorData::parse_error(format!("{why}. Nothing was done"), None)
}

impl Envelope {
    /// Values that are skipped are not checked for any of the faults above, and take no memory.
    fn read(json: impl Read) -> Self {
        let mut envelope = Self::default();
        // What was seen before a failure is kept.
        let _ = serde_json::Deserializer::from_reader(json).deserialize_map(&mut envelope);
        envelope
    }

    /// As [`read`](Self::read), but also finds an id that ends the object, after a syntax error.
    fn salvage(json: &[u8]) -> Self {
        let last_id = || {
            let start = json.windows(4).rposition(|name| name == b"\"id\"")?;
            let mut tail: Value = serde_json::from_slice(&[b"{", &json[start..]].concat()).ok()?;
            serde_json::from_value(tail["id"].take()).ok()
        };
        let envelope = Self::read(json);
        Self { id: envelope.id.or_else(last_id), ..envelope }
    }
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            self.has_method |= name == "method";
            if name == "id" {
                self.id = fields.next_value()?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Reads up to the next line end, and no further.
struct RestOfLine<'a, R> {
    input: &'a mut R,
    has_ended: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let available = self.input.fill_buf()?;
        let available = &available[..available.len().min(buffer.len())];
        let end = available.iter().position(|byte| *byte == b'\n');
        let count = end.map_or(available.len(), |end| end + 1);
        buffer[..count].copy_from_slice(&available[..count]);
        self.input.consume(count);
        self.has_ended = end.is_some();
        Ok(count)
    }
}
