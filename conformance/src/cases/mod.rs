//! The cases, by topic.

use agentfs_core::{Capability, Result};
use futures::future::BoxFuture;

use crate::fixture::Fixture;

/// Defines a module's cases, each as its rule ids, what it needs, and its function.
///
/// The input is valid Rust, so that rustfmt formats it. A body may use `?`, and needs no `Ok(())`.
macro_rules! cases {
    ($(
        #[rules($($rule:ident),+)]
        $(#[needs($($need:expr),+)])?
        async fn $name:ident($fs:ident: $fixture:ty) $body:block
    )*) => {
        pub(super) const CASES: &[super::Case] = &[$(super::Case {
            rules: &[$(stringify!($rule)),+],
            name: stringify!($name),
            needs: &[$($($need),+)?],
            run: |$fs: $fixture| Box::pin(async move {
                $body;
                Ok(())
            }),
        }),*];
    };
}

mod concurrency;
mod edit;
mod execute;
mod filter;
mod glob;
mod grep;
mod large;
mod namespaces;
mod text;
mod transfer;
mod tree;
mod write;

pub(crate) struct Case {
    rules: &'static [&'static str],
    name: &'static str,
    needs: &'static [Need],
    pub(crate) run: fn(Fixture) -> BoxFuture<'static, Result<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Has(Capability),
    Lacks(Capability),
    Executor,
    Namespaces,
}

const BINARY: Need = Need::Has(Capability::BinaryFiles);
const DELETE: Need = Need::Has(Capability::Delete);

impl Case {
    pub(crate) fn title(&self) -> String {
        format!("{}::{}", self.rules.join("_"), self.name)
    }

    /// A case makes its own files, so it needs to write unless it is about not being able to.
    pub(crate) fn needs(&self) -> impl Iterator<Item = Need> {
        let writes = !self.needs.contains(&Need::Lacks(Capability::Write));
        self.needs.iter().copied().chain(writes.then_some(Need::Has(Capability::Write)))
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Case> {
    [
        tree::CASES,
        text::CASES,
        write::CASES,
        edit::CASES,
        transfer::CASES,
        glob::CASES,
        grep::CASES,
        filter::CASES,
        large::CASES,
        concurrency::CASES,
        namespaces::CASES,
        execute::CASES,
    ]
    .into_iter()
    .flatten()
}
