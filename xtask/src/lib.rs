//! Throwaway servers on loopback, and a proxy that breaks connections to them.

mod launch;
pub mod machines;
pub mod programs;
mod proxy;
mod server;
mod service;

pub use proxy::{Fault, Proxy};
pub use server::Server;
pub use service::{Service, Setup};
