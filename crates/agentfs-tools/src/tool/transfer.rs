//! What `move` and `copy` do alike.

use agentfs_core::{Error, ErrorKind, Result, TransferOptions, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Reply, Tools, budget::counted};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file or directory. Wildcards have no meaning here.
    source: String,
    /// Absolute path that it will have, with its name.
    destination: String,
    /// Replace a file that is at the destination, or merge into a directory that is.
    overwrite: Option<bool>,
}

pub(super) async fn run(
    tools: &Tools,
    arguments: Arguments,
    options: TransferOptions,
) -> Result<Reply> {
    let source = tools.path(&arguments.source)?;
    let mut destination = tools.new_path(&arguments.destination).await?;
    let names_a_directory = arguments.destination.ends_with(['/', '\\']);
    if names_a_directory && tools.find(&source).await?.is_some_and(|it| !it.is_dir) {
        destination = destination.join(source.name())?;
    }
    let options = options.overwrite(arguments.overwrite.unwrap_or_default());
    match transfer(tools, &source, &destination, options).await {
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && error.path() == Some(&destination) =>
        {
            let is_dir =
                async |path| tools.find(path).await.map(|it| it.is_some_and(|it| it.is_dir));
            let inside = format!(
                "To put it inside, give {}{} as the destination",
                destination.dir_prefix(),
                source.name()
            );
            let what_next = match (is_dir(&source).await?, is_dir(&destination).await?) {
                (true, true) => format!("{inside}. To merge the two, set overwrite"),
                (false, true) => inside,
                (true, false) => "Choose another path".to_owned(),
                (false, false) => "Choose another path, or set overwrite to replace it".to_owned(),
            };
            Err(Error::new(error.kind(), format!("already exists. {what_next}")).at(&destination))
        }
        reply => reply,
    }
}

pub(super) async fn transfer(
    tools: &Tools,
    source: &VirtualPath,
    destination: &VirtualPath,
    options: TransferOptions,
) -> Result<Reply> {
    let is_move = options.is_move;
    let options = options.context(tools.context());
    if is_move {
        tools.check_may_go(source)?;
        agentfs_kit::check_lasts(&*tools.backend, source, destination)?;
    }
    let replaced = if options.overwrite {
        tools.check_may_land(source, destination).await?
    } else {
        Vec::new()
    };
    let known = tools.versions_under(source).await;
    let files = agentfs_kit::transfer(&*tools.backend, source, destination, options).await?.files;

    for path in &replaced {
        tools.forget(path);
    }
    for (path, before) in known {
        if let Ok(to) = path.rebase(source, destination)
            && let Ok(Some(file)) = tools.find(&to).await
        {
            tools.saw_transfer(&path, before.as_ref(), &to, file.version.as_ref());
        }
    }
    if is_move {
        tools.forget(source);
    }
    let verb = if is_move { "Moved" } else { "Copied" };
    let files = counted(files, "file");
    let done = format!("{verb} {source} to {destination} ({files}).");
    Ok(Reply::text(tools.unless_scratch(destination, done)))
}
