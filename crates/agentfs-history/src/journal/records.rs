//! What a step's files hold.

use std::collections::HashMap;

use agentfs_changes::State;
use agentfs_core::VirtualPath;
use serde::{Deserialize, Serialize};

/// Build output has files of its own in each step, so that it can be dropped first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Source,
    Output,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Heading {
    pub(crate) time: i64,
    pub(crate) name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mark: Option<String>,
    /// Where the layout had its mounts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) mounts: Vec<VirtualPath>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(crate) labels: Labels,
}

/// For some mounts, what tells their files from those that another layout has at the same path.
pub(crate) type Labels = std::collections::BTreeMap<VirtualPath, String>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Step(Heading),
    /// It is written, and the content saved, before the path is changed.
    Before {
        time: i64,
        path: VirtualPath,
        state: State,
        /// The file's own time, which tells whose work it is if an earlier outcome is missing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        modified: Option<i64>,
    },
    After {
        time: i64,
        path: VirtualPath,
        state: State,
        /// Someone else has changed it too, since the step last did.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        mixed: bool,
    },
    Note {
        path: Option<VirtualPath>,
        text: String,
    },
}

/// One change to one path. A step may have several of each path.
#[derive(Debug)]
pub(crate) struct Edit {
    pub(crate) time: i64,
    pub(crate) path: VirtualPath,
    pub(crate) class: Class,
    pub(crate) before: State,
    /// When what was there before had last changed.
    pub(crate) modified: Option<i64>,
    /// It is missing while the change is being made, and after a kill.
    pub(crate) after: Option<After>,
}

#[derive(Debug)]
pub(crate) struct After {
    pub(crate) time: i64,
    pub(crate) state: State,
    pub(crate) is_mixed: bool,
}

#[derive(Debug)]
pub(crate) struct StoredStep {
    pub(crate) number: u64,
    pub(crate) heading: Heading,
    pub(crate) edits: Vec<Edit>,
    pub(crate) notes: Vec<(Option<VirtualPath>, String)>,
}

impl StoredStep {
    /// Gives `None` for a step with no heading, which is being made or being dropped.
    pub(super) fn new(number: u64, records: Vec<(Class, Record)>) -> Option<Self> {
        let mut records = records.into_iter();
        let (_, Record::Step(heading)) = records.next()? else { return None };
        let mut step = Self { number, heading, edits: Vec::new(), notes: Vec::new() };
        let mut open = HashMap::new();
        for (class, record) in records {
            match record {
                Record::Before { time, path, state: before, modified } => {
                    open.insert(path.clone(), step.edits.len());
                    step.edits.push(Edit { time, path, class, before, modified, after: None });
                }
                Record::After { time, path, state, mixed } => {
                    if let Some(index) = open.remove(&path) {
                        step.edits[index].after = Some(After { time, state, is_mixed: mixed });
                    }
                }
                Record::Note { path, text } => step.notes.push((path, text)),
                Record::Step(_) => {}
            }
        }
        Some(step)
    }

    pub(crate) fn had_ended_by(&self, time: i64) -> bool {
        self.edits.iter().all(|edit| edit.after.as_ref().is_some_and(|after| after.time <= time))
    }
}
