//! The event stream in which a tool answers.

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_remote::http::{Service, fit_to_show};
use aws_smithy_eventstream::frame::read_message_from;
use aws_smithy_types::event_stream::Message;
use serde_json::Value;

use super::NAME;

fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
    Some(header.value().as_string().ok()?.as_str())
}

/// The results in a whole stream, of which there is at least one.
pub(super) fn results(service: &Service, mut stream: &[u8]) -> Result<Vec<Value>> {
    let mut results = Vec::new();
    while !stream.is_empty() {
        let message =
            read_message_from(&mut stream).map_err(|error| service.lost().with_source(error))?;
        let body: Value = serde_json::from_slice(message.payload()).unwrap_or_default();
        match (header(&message, ":message-type"), header(&message, ":event-type")) {
            (Some("event"), Some("result")) => results.push(body),
            (Some("event"), Some(kind)) if !kind.ends_with("Exception") => {}
            (_, event) => {
                return Err(failure(header(&message, ":exception-type").or(event), &body));
            }
        }
    }
    if results.is_empty() { Err(service.lost()) } else { Ok(results) }
}

/// It comes after the request was taken, so even a throttled one may have run.
fn failure(name: Option<&str>, body: &Value) -> Error {
    let said =
        format!("{}: {}", name.unwrap_or("an error"), body["message"].as_str().unwrap_or_default());
    let said = fit_to_show(&said, &[]);
    match name {
        Some("accessDeniedException") => {
            Error::new(ErrorKind::PermissionDenied, format!("{NAME} refused access ({said})"))
        }
        Some("serviceQuotaExceededException") => Error::new(
            ErrorKind::NoSpace,
            format!("a quota of the {NAME} account is used up ({said})"),
        ),
        _ => Error::new(
            ErrorKind::OutcomeUnknown,
            format!(
                "{NAME} ended the request, which may or may not have been carried out ({said})"
            ),
        ),
    }
}
