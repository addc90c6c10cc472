use agentfs_core::{Result, TransferOptions};

use super::transfer;
pub(super) use super::transfer::Arguments;
use crate::{Reply, Tools};

pub(super) fn description(_: &Tools) -> String {
    "Move or rename a file of any kind, or a directory with everything in it. Missing directories \
     are made for you."
        .to_owned()
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    transfer::run(tools, arguments, TransferOptions::moving()).await
}
