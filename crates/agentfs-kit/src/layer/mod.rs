//! Wrappers that say what they allow, and leave the forwarding to the kit.

mod hooks;
mod layered;
mod partial;

pub use hooks::{Change, Layer};
pub use layered::Layered;
pub use partial::{check_rest, send_allowed};
