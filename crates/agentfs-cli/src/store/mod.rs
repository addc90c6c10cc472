//! `store`: an operator's commands, on all the namespaces at one URL (rules N4, N7 and N8).

mod archive;
mod copy;
mod erase;
mod export;
mod import;
mod list;
mod reading;
mod spaces;
mod tasks;
mod writing;

use agentfs_config::Opener;
use anyhow::Result;
use serde_json::json;

use crate::{
    args::StoreCommand,
    progress::{Progress, Totals},
    terminal::{Terminal, count_of},
};
use spaces::Under;
use writing::Target;

pub(crate) async fn run(command: StoreCommand, opener: &Opener, terminal: Terminal) -> Result<u8> {
    let progress = Progress::new(terminal);
    match command {
        StoreCommand::List { url, choice } => {
            let spaces =
                Under::new(choice)?.find(&opener.open_store(&url).await?, &progress).await?;
            list::show(&list::measure(spaces, &progress).await?, terminal)?;
            Ok(progress.finish().exit_status())
        }
        StoreCommand::Erase { url, choice, yes } => {
            let under = Under::new(choice)?;
            let store = opener.open_store(&url).await?;
            erase::run(&store, &under, yes, &progress, terminal).await
        }
        StoreCommand::Copy { source, target, choice, overwrite, compare_bytes } => {
            // The source comes first, so that a mistake in it creates nothing.
            let spaces = Under::new(choice)?
                .find_some(&opener.open_store(&source).await?, &progress)
                .await?;
            let target = Target::open(opener, &target, overwrite, &progress).await?;
            let namespaces = copy::run(spaces, &target, compare_bytes, &progress).await?;
            summarize("copied", namespaces, &progress.finish(), terminal)
        }
        StoreCommand::Export { url, file, choice } => {
            let spaces =
                Under::new(choice)?.find_some(&opener.open_store(&url).await?, &progress).await?;
            let namespaces = export::run(spaces, &file, &progress).await?;
            if file.as_os_str() == "-" {
                return Ok(progress.finish().exit_status());
            }
            summarize("exported", namespaces, &progress.finish(), terminal)
        }
        StoreCommand::Import { url, file, choice, overwrite } => {
            let namespaces =
                import::run(&file, &Under::new(choice)?, opener, &url, overwrite, &progress)
                    .await?;
            summarize("imported", namespaces, &progress.finish(), terminal)
        }
    }
}

fn summarize(verb: &str, namespaces: u64, totals: &Totals, terminal: Terminal) -> Result<u8> {
    let Totals { files, bytes, unchanged, failures } = totals;
    let in_files = count_of(*files, "file");
    let in_spaces = count_of(namespaces, "namespace");
    let mut line = format!("{in_spaces}: {verb} {in_files}, {bytes} bytes");
    if *unchanged > 0 {
        line += &format!("; {unchanged} there already");
    }
    if !failures.is_empty() {
        line += &format!("; {} FAILED", failures.len());
    }
    let json = || {
        json!({
            "namespaces": namespaces,
            "files": files,
            "bytes": bytes,
            "unchanged": unchanged,
            "failures": failures,
        })
    };
    terminal.show(json, [line])?;
    Ok(totals.exit_status())
}
