//! placeholder
pub(crate) fn register(_: &mut crate::Tests) {}
