//! The cases, by topic.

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

use crate::case::Case;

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
