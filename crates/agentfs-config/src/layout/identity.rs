use std::collections::BTreeMap;

/// Whom a [`Layout`](crate::Layout) is bound for: the values of its variables, and a thread.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct Identity {
    // The order of the fields keeps one caller's threads together in a sorted map.
    pub(crate) vars: BTreeMap<String, String>,
    pub(crate) thread: Option<String>,
}

impl Identity {
    /// No variables, and no thread.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what `{name}` stands for.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.vars.insert(name.into(), value.into());
        self
    }

    /// Sets the thread. Under other variables, the same id is another thread.
    pub fn thread(self, thread_id: impl Into<String>) -> Self {
        Self { thread: Some(thread_id.into()), ..self }
    }
}
