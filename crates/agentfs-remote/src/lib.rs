//! A whole backend on another machine, of which all that is asked is to run a shell script.
//!
//! A [`Transport`] is the way there, and [`Remote`] makes a backend of it. [`Hosted`] is the transport
//! to a sandbox that a [`Provider`] makes, and sees to its life.
//!
//! ```no_run
//! use agentfs_remote::{CommandPrefix, Remote};
//!
//! let ssh = CommandPrefix::new("ssh", ["build.example.com"]);
//! let fs = Remote::builder(ssh).root("/srv/app").build();
//! ```

mod backend;
mod copy;
mod execute;
mod group;
mod hosted;
#[cfg(feature = "http")]
#[doc(hidden)]
pub mod http;
mod ignored;
mod output;
mod prefix;
mod quote;
mod remote;
mod runner;
mod settings;
mod storage;
mod transport;

pub use hosted::{Hosted, HostedBuilder, Instance, Provider, close_all, gone};
pub use prefix::CommandPrefix;
pub use remote::{Remote, RemoteBuilder};
pub use settings::CommandSettings;
pub use transport::{Transport, TransportOutput};

/// What agentfs's other crates that run commands have in common with this one. It may change in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        copy::RemoteCopy,
        group::{Group, exit_code},
        output::Output,
        quote::quote,
        settings::Limits,
        transport::remove_if_turned_away,
    };
}
