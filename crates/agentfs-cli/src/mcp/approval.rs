//! Answers `interrupt` rules by asking the user of an MCP client.
//!
//! An older client is sent a request in the middle of the call. From protocol 2026-07-28 a server
//! sends no requests: the call ends by asking for input, and the client makes it again with the
//! answer.

use std::{cell::RefCell, collections::BTreeMap};

use agentfs_core::async_trait;
use agentfs_policy::{Approval, ApprovalRequest, Approver};
use rmcp::{
    Peer, RoleServer,
    model::{
        ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema,
        InputRequest, InputRequests, InputResponses,
    },
    service::RequestContext,
};

tokio::task_local! {
    static CHANNEL: Channel;
}

/// How the client of the current tool call can be asked.
enum Channel {
    None,
    Request(Peer<RoleServer>),
    Retry { answers: InputResponses, questions: RefCell<InputRequests> },
}

/// Runs a tool call. Gives its result, and the questions that it needs answered, if any.
pub(crate) async fn asking<T>(
    context: &RequestContext<RoleServer>,
    answers: Option<InputResponses>,
    call: impl Future<Output = T>,
) -> (T, InputRequests) {
    let elicitation = context.client_capabilities().and_then(|client| client.elicitation);
    let channel = if !elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()) {
        Channel::None
    } else if super::asks_by_retry(context) {
        Channel::Retry { answers: answers.unwrap_or_default(), questions: RefCell::default() }
    } else {
        Channel::Request(context.peer.clone())
    };
    let questions = |channel: &Channel| match channel {
        Channel::Retry { questions, .. } => questions.take(),
        _ => InputRequests::new(),
    };
    CHANNEL.scope(channel, async { (call.await, CHANNEL.with(questions)) }).await
}

#[derive(Debug)]
pub(crate) struct Elicitation;

#[async_trait]
impl Approver for Elicitation {
    async fn approve(&self, request: &ApprovalRequest) -> Approval {
        // The key names the call, so that an answer about one path approves no other.
        let key = format!("{} {}", request.action, request.path);
        let question = ElicitRequestParams::FormElicitationParams {
            meta: None,
            message: format!("Let the agent {key}?"),
            requested_schema: ElicitationSchema::new(BTreeMap::new()),
        };
        let mut answer: Option<ElicitResult> = None;
        let peer = CHANNEL.try_with(|channel| {
            match channel {
                Channel::Request(peer) => return Some(peer.clone()),
                Channel::Retry { answers, .. } if let Some(given) = answers.get(&key) => {
                    answer = serde_json::from_value(given.clone()).ok();
                }
                Channel::Retry { questions, .. } => {
                    let question = InputRequest::Elicitation(ElicitRequest::new(question.clone()));
                    questions.borrow_mut().insert(key, question);
                }
                Channel::None => {}
            }
            None
        });
        if let Ok(Some(peer)) = peer {
            answer = peer.create_elicitation(question).await.ok();
        }
        match answer.map(|answer| answer.action) {
            Some(ElicitationAction::Accept) => Approval::Granted,
            Some(_) => Approval::Refused,
            None => Approval::Unavailable,
        }
    }
}
