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
        InputRequest, InputRequests, InputResponses, ProtocolVersion,
    },
    service::RequestContext,
};

tokio::task_local! {
    static CHANNEL: Channel;
}

/// How the client of the current tool call can be asked.
pub(crate) enum Channel {
    /// It cannot be asked.
    None,
    /// By a request of ours, in the middle of the call.
    Request(Peer<RoleServer>),
    /// By ending the call with `questions`. The client makes it again, with `answers`.
    Retry { answers: InputResponses, questions: RefCell<InputRequests> },
}

/// Whether the client is asked things by ending its call, and not by a request of ours.
pub(crate) fn asks_by_retry(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
}

impl Channel {
    /// `peer` is there if the transport can bring back the answer to a request of ours.
    pub(crate) fn to_client(
        context: &RequestContext<RoleServer>,
        answers: Option<InputResponses>,
        peer: Option<&Peer<RoleServer>>,
    ) -> Self {
        let elicitation = context.client_capabilities().and_then(|client| client.elicitation);
        let has_forms = elicitation.is_some_and(|it| it.form.is_some() || it.url.is_none());
        if !has_forms {
            Self::None
        } else if asks_by_retry(context) {
            Self::Retry { answers: answers.unwrap_or_default(), questions: RefCell::default() }
        } else {
            peer.cloned().map_or(Self::None, Self::Request)
        }
    }

    /// Runs a tool call. Gives its result, and the questions that it needs answered, if any.
    pub(crate) async fn open_during<T>(self, call: impl Future<Output = T>) -> (T, InputRequests) {
        let questions = |channel: &Self| match channel {
            Self::Retry { questions, .. } => questions.take(),
            _ => InputRequests::new(),
        };
        CHANNEL.scope(self, async { (call.await, CHANNEL.with(questions)) }).await
    }
}

/// The approver. Elicitation is MCP's word for a server's question to the client's user.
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
