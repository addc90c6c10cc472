//! The pages that have Rust examples, so that `cargo test` compiles those.
//!
//! `test_manual.py`, among the wheel's tests, runs the shell examples, and sees that this list is whole.

macro_rules! pages {
    ($($name:ident: $file:literal,)+) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $file))]
        mod $name {}
    )+};
}

pages! {
    backends: "docs/backends.md",
    documents: "docs/documents.md",
    drafts: "docs/drafts.md",
    memory: "docs/memory.md",
    readme: "README.md",
    tools: "docs/tools.md",
    writing_a_backend: "docs/writing-a-backend.md",
    writing_a_wrapper: "docs/writing-a-wrapper.md",
}
