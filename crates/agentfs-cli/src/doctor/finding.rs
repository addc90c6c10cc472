//! What one check has found.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    /// Something is missing or slower, and this layout works all the same.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) verdict: Verdict,
    pub(super) subject: String,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn new(verdict: Verdict, subject: &str, detail: impl Into<String>) -> Self {
        Self { verdict, subject: subject.to_owned(), detail: detail.into(), remedy: None }
    }

    pub(super) fn ok(subject: &str, detail: impl Into<String>) -> Self {
        Self::new(Verdict::Ok, subject, detail)
    }

    pub(super) fn warning(subject: &str, detail: impl Into<String>) -> Self {
        Self::new(Verdict::Warning, subject, detail)
    }

    pub(super) fn failed(subject: &str, detail: impl Into<String>) -> Self {
        Self::new(Verdict::Failed, subject, detail)
    }

    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// A row of a table whose subjects are `width` wide, with the remedy beneath it.
    pub(super) fn lines(&self, width: usize) -> Vec<String> {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
        };
        let mut lines =
            vec![format!("{verdict:7}  {:width$}  {}", self.subject, self.detail.trim())];
        for line in self.remedy.iter().flat_map(|remedy| remedy.lines()) {
            lines.push(format!("{:7}  {:width$}  {line}", "", ""));
        }
        lines
    }
}
