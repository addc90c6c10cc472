//! `erase`: one identity, from every store of the layout.

use agentfs_config::{Config, Opener};
use anyhow::Result;
use serde_json::{Map, json};

use crate::terminal::{Terminal, count_of};

pub(crate) async fn run(
    opener: &Opener,
    config: &Config,
    is_confirmed: bool,
    terminal: Terminal,
) -> Result<u8> {
    let erasure = opener.find_erasure(config).await?;
    let counts = erasure.count().await?;
    let shared = erasure.shared().to_vec();
    let remains = if is_confirmed { erasure.carry_out().await? } else { Vec::new() };

    let all = count_of(counts.iter().map(|(_, files)| files).sum(), "file");
    let mut lines = Vec::from_iter(
        counts
            .iter()
            .filter(|(_, files)| *files > 0)
            .map(|(what, files)| format!("{files:>9}  {what}")),
    );
    lines.extend(shared.iter().map(|mount| format!("{:>9}  {}", "shared", mount.dir_prefix())));
    lines.push(if is_confirmed {
        format!("erased {all}")
    } else {
        format!("would erase {all}. Nothing was deleted: add --yes")
    });
    lines.extend(remains.iter().map(|note| format!("remains: {note}")));
    let json = || {
        let files = Map::from_iter(counts.iter().map(|(what, files)| (what.clone(), json!(files))));
        json!({"dry_run": !is_confirmed, "files": files, "shared": shared, "remains": remains})
    };
    terminal.show(json, lines).map(|()| 0)
}
