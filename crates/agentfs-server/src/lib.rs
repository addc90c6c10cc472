//! Serves a layout's tools by MCP: to one client over stdio, or to many tenants over HTTP.
//!
//! [`StdioServer`] is `agentfs mcp`. `HttpServer`, behind the default feature `http`, is
//! `agentfs serve`, and gives an axum router that a service can nest in its own.

mod approval;
mod calls;
#[cfg(feature = "http")]
mod http;
mod stdio;

#[cfg(feature = "http")]
pub use http::HttpServer;
pub use stdio::StdioServer;
