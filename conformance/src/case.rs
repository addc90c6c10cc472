//! One case of the suite, and what it needs of a backend.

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
        pub(super) const CASES: &[$crate::case::Case] = &[$($crate::case::Case {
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

pub(crate) struct Case {
    pub(crate) rules: &'static [&'static str],
    pub(crate) name: &'static str,
    pub(crate) needs: &'static [Need],
    pub(crate) run: fn(Fixture) -> BoxFuture<'static, Result<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Has(Capability),
    Lacks(Capability),
    Executor,
    Namespaces,
}

pub(crate) const BINARY: Need = Need::Has(Capability::BinaryFiles);
pub(crate) const DELETE: Need = Need::Has(Capability::Delete);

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
