use std::sync::Arc;

use agentfs_core::{Error, ErrorKind, Result};

/// The name of one tenant's files in a shared store, such as `("acme", "user-1")` (rule N1).
///
/// Different namespaces share nothing, even when one is a prefix of the other.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(Arc<[String]>);

impl Namespace {
    /// The most bytes in all the components together.
    pub const MAX_BYTES: usize = 4096;

    /// Checks that there is at least one component, and that none is empty or has `*` or `?`.
    pub fn new(components: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let components: Arc<[String]> = components.into_iter().map(Into::into).collect();
        let invalid = |why| Err(Error::new(ErrorKind::InvalidInput, why));
        if components.is_empty() {
            return invalid("a namespace needs at least one component".to_owned());
        }
        if components.iter().map(String::len).sum::<usize>() > Self::MAX_BYTES {
            return invalid(format!("a namespace holds at most {} bytes", Self::MAX_BYTES));
        }
        for (component, position) in components.iter().zip(1..) {
            if component.is_empty() {
                return invalid(format!("namespace component {position} is empty"));
            }
            // Other stores read these as wildcards, so one here is most likely a mistake.
            if component.contains(['*', '?']) {
                return invalid(format!("namespace component {position} has a '*' or '?'"));
            }
        }
        Ok(Self(components))
    }

    /// The components, in order.
    pub fn components(&self) -> &[String] {
        &self.0
    }
}

/// A [`Namespace`], or a list of strings that may be one.
pub trait IntoNamespace {
    /// Checks the components, unless that is already done.
    fn into_namespace(self) -> Result<Namespace>;
}

impl IntoNamespace for Namespace {
    fn into_namespace(self) -> Result<Namespace> {
        Ok(self)
    }
}

impl IntoNamespace for &Namespace {
    fn into_namespace(self) -> Result<Namespace> {
        Ok(self.clone())
    }
}

impl<S: Into<String>, const N: usize> IntoNamespace for [S; N] {
    fn into_namespace(self) -> Result<Namespace> {
        Namespace::new(self)
    }
}

impl<S: Into<String>> IntoNamespace for Vec<S> {
    fn into_namespace(self) -> Result<Namespace> {
        Namespace::new(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn n1_components_are_any_text_but_wildcards() {
        assert!(Namespace::new(["a@b.example", "auth0|1", "a/b", "100%", "_", "租户"]).is_ok());
        for bad in [vec![], vec![""], vec!["a", "*"], vec!["a?"], vec![&"n".repeat(4097)]] {
            assert_eq!(Namespace::new(bad).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
