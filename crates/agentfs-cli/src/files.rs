//! The file commands, for people and for scripts.

use std::time::Duration;

use agentfs_config::Opened;
use agentfs_core::{
    Backend, BackendExt, DeleteOptions, EditOptions, Entry, Error, ErrorKind, ExecuteOptions,
    FileMatches, GlobOptions, GrepMode, GrepOptions, LsOptions, Precondition, ReadOptions,
    Replacement, StatOptions, TransferOptions, Upload, UploadOptions, VirtualPath, WriteOptions,
};
use agentfs_policy::PruneOptions;
use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::{
    args::{Ends, FileCommand, Grep, TypedPath},
    status::FAILED,
    terminal::{self, Terminal, entries_json, skipped_json},
};

pub(crate) async fn run(command: FileCommand, opened: &Opened, terminal: Terminal) -> Result<u8> {
    let fs = &*opened.backend;
    let resolve = |path: TypedPath| opened.tools.path(&path.0);
    match command {
        FileCommand::Ls { path } => {
            let path = resolve(path)?;
            let listing = fs.ls(&path, LsOptions::new()).await?;
            let json = || {
                json!({
                    "entries": entries_json(&listing.entries),
                    "skipped": skipped_json(&listing.skipped),
                })
            };
            terminal.show(json, listing.entries.iter().map(listed))?;
            terminal.skipped(&listing.skipped);
        }
        FileCommand::Read { path, offset, limit, raw, encoding } => {
            let options =
                ReadOptions::new().offset(offset).limit(limit.unwrap_or(u64::MAX)).raw(raw);
            read(fs, &resolve(path)?, options.context(encoding.context()), terminal).await?
        }
        FileCommand::Write { path, text, append, create_only, exact, encoding } => {
            let path = resolve(path)?;
            terminal::check_lasts(opened, &path)?;
            let precondition = if create_only { Precondition::Absent } else { Precondition::Any };
            let text = match text {
                Some(text) => text,
                None => terminal::stdin_text(opened.max_file_bytes)?,
            };
            let written = if exact {
                fs.upload_one(
                    Upload::new(path.clone(), text).precondition(precondition),
                    UploadOptions::new(),
                )
                .await?
            } else {
                let options = WriteOptions::new().append(append).precondition(precondition);
                fs.write(&path, &text, options.context(encoding.context())).await?
            };
            terminal.show(
                || json!({"path": path, "size": written.size, "version": written.version}),
                [],
            )?;
        }
        FileCommand::Edit { path, old, new, all, encoding } => {
            let path = resolve(path)?;
            let edited = fs
                .edit(
                    &path,
                    EditOptions::new([Replacement::new(old, new).replace_all(all)])
                        .context(encoding.context()),
                )
                .await?;
            let json = || {
                json!({
                    "path": path,
                    "replacements": edited.replacements,
                    "version": edited.version,
                })
            };
            terminal.show(json, [format!("{path}: {} replaced", edited.replacements)])?;
        }
        FileCommand::Delete { path, all } => {
            let path = resolve(path)?;
            if !all && fs.capabilities().holds_mount(&path) {
                bail!("{path} is a root. To delete everything in it, add --all");
            }
            let is_reached = |mount: &&VirtualPath| {
                mount.starts_with(&path) && (**mount != path || path.is_root())
            };
            if let Some(mount) = opened.shared.iter().find(is_reached) {
                bail!(
                    "{mount} is shared with other identities, so nothing was deleted. `erase` deletes only this one's own"
                );
            }
            let files = fs.delete(&path, DeleteOptions::new()).await?.files;
            terminal.show(
                || json!({"path": path, "files": files}),
                [format!("{path}: {files} deleted")],
            )?;
            if all && opened.history.is_some() {
                terminal.note("the history still has their content. `log --erase` deletes that");
            }
            for mount in opened.namespaced.iter().filter(|mount| mount.starts_with(&path)) {
                terminal.note(format_args!(
                    "{mount} is one namespace. Those that add components to it are separate, and \
                     keep their files: delete each by its own URL"
                ));
            }
        }
        FileCommand::Move(ends) => {
            move_or_copy(opened, ends, TransferOptions::moving(), terminal).await?
        }
        FileCommand::Copy(ends) => {
            move_or_copy(opened, ends, TransferOptions::copying(), terminal).await?
        }
        FileCommand::Glob { pattern, path, search } => {
            let mut options = GlobOptions::new(agentfs_kit::glob_with_look_alikes(&pattern))
                .include_ignored(search.include_ignored);
            options.limit = search.max_count;
            let found = fs.glob(&opened.tools.search_root(path, Some(&pattern))?, options).await?;
            let capped = found.gaps.capped;
            let skipped = skipped_json(&found.gaps.skipped);
            let json = || {
                json!({
                    "files": entries_json(&found.files),
                    "capped": capped,
                    "skipped": skipped,
                })
            };
            terminal.show(json, found.files.iter().map(ToString::to_string))?;
            terminal.gaps(&found.gaps);
        }
        FileCommand::Grep(arguments) => {
            let root =
                opened.tools.search_root(arguments.path.clone(), arguments.glob.as_deref())?;
            grep(fs, &root, arguments, terminal).await?
        }
        FileCommand::Exec { command, timeout } => {
            return crate::signals::until_signal(exec(fs, &command, timeout, terminal)).await;
        }
        FileCommand::Prune { path, older_than, dry_run } => {
            let pruned = agentfs_policy::prune(
                fs,
                &resolve(path)?,
                PruneOptions::older_than(older_than).dry_run(dry_run),
            )
            .await?;
            let json = || {
                json!({
                    "files": entries_json(&pruned.files),
                    "skipped": skipped_json(&pruned.skipped),
                })
            };
            terminal.show(json, pruned.files.iter().map(ToString::to_string))?;
            terminal.skipped(&pruned.skipped);
            return Ok(if pruned.skipped.is_empty() { 0 } else { FAILED });
        }
    }
    Ok(0)
}

fn listed(entry: &Entry) -> String {
    let size = if entry.is_dir { String::new() } else { entry.size.to_string() };
    let time = terminal::time(entry).map(|time| format!("{time:.0}")).unwrap_or_default();
    format!("{size:>10}  {time:20}  {entry}")
}

async fn move_or_copy(
    opened: &Opened,
    ends: Ends,
    options: TransferOptions,
    terminal: Terminal,
) -> Result<()> {
    let fs = &*opened.backend;
    let source = opened.tools.path(&ends.source.0)?;
    let is_move = options.is_move;
    let mut destination = opened.tools.path(&ends.destination)?;
    if ends.destination.ends_with('/') && !fs.stat(&source, StatOptions::new()).await?.is_dir {
        destination = destination.join(source.name())?;
    }
    if is_move {
        agentfs_kit::check_lasts(fs, &source, &destination)?;
    }
    terminal::check_lasts(opened, &destination)?;
    let options = options.overwrite(ends.overwrite);
    let files = match agentfs_kit::transfer(fs, &source, &destination, options).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let note = "To replace it or merge into it, add --overwrite";
            return Err(agentfs_kit::with_note(error, note).into());
        }
        carried => carried?.files,
    };
    terminal.show(
        || json!({"source": source, "destination": destination, "files": files}),
        [format!("{destination}: {files} {}", if is_move { "moved" } else { "copied" })],
    )?;
    Ok(())
}

async fn read(
    fs: &dyn Backend,
    path: &VirtualPath,
    options: ReadOptions,
    terminal: Terminal,
) -> Result<()> {
    let ReadOptions { offset, limit, .. } = options;
    let file = fs.read(path, options).await?;
    let Some(window) = file.text() else {
        bail!(
            Error::new(ErrorKind::NotText, "is a binary file. `download` gives its bytes").at(path)
        );
    };
    let form = agentfs_kit::TextForm::of(&window.extensions);
    if terminal.json {
        let json = json!({
            "text": window.text, "first_line": window.first_line, "last_line": window.last_line,
            "total_lines": window.total_lines, "total_is_partial": window.total_is_partial,
            "next_offset": window.next_offset,
            "encoding": form.encoding, "encoding_is_guess": form.encoding_is_guess, "version": file.entry.version,
        });
        return terminal.show(|| json, []);
    }
    terminal.bytes(window.text.as_bytes())?;
    if form.encoding_is_guess {
        let encoding = form.encoding;
        terminal.note(format_args!(
            "the file is not valid UTF-8, and {encoding} is a guess. --encoding names another"
        ));
    }
    if let Some(next) = window.next_offset.filter(|next| limit != next - offset) {
        terminal
            .note(format_args!("that is the most that one read gives. Go on with --offset {next}"));
    }
    Ok(())
}

async fn grep(
    fs: &dyn Backend,
    root: &VirtualPath,
    arguments: Grep,
    terminal: Terminal,
) -> Result<()> {
    let mode = if arguments.files_with_matches {
        GrepMode::Files
    } else if arguments.count {
        GrepMode::Count
    } else {
        GrepMode::Lines
    };
    let mut options = GrepOptions::new(arguments.pattern)
        .mode(mode)
        .regex(arguments.regex)
        .ignore_case(arguments.ignore_case)
        .context_lines(arguments.context)
        .context(arguments.encoding.context())
        .include_ignored(arguments.search.include_ignored);
    options.glob = arguments.glob;
    options.limit = arguments.search.max_count;
    let found = agentfs_kit::grep_as_seen(fs, root, options).await?;

    let lines = |file: &FileMatches| match mode {
        GrepMode::Files => vec![file.path.to_string()],
        GrepMode::Count => vec![format!("{}:{}", file.path, file.count)],
        _ => Vec::from_iter(file.lines.iter().map(|line| {
            let mark = if line.is_match() { ':' } else { '-' };
            format!("{}{mark}{}{mark}{}", file.path, line.number, line.text)
        })),
    };
    let file_json = |file: &FileMatches| {
        let lines = file
            .lines
            .iter()
            .map(|it| json!({"number": it.number, "text": it.text, "is_match": it.is_match()}));
        json!({"path": file.path, "count": file.count, "lines": lines.collect::<Value>()})
    };
    let json = || {
        let files: Value = found.files.iter().map(file_json).collect();
        json!({
            "files": files,
            "capped": found.gaps.capped,
            "skipped": skipped_json(&found.gaps.skipped),
        })
    };
    terminal.show(json, found.files.iter().flat_map(lines))?;
    terminal.gaps(&found.gaps);
    Ok(())
}

async fn exec(
    fs: &dyn Backend,
    command: &str,
    timeout: Option<u64>,
    terminal: Terminal,
) -> Result<u8> {
    let Some(executor) = fs.executor() else {
        let message = "this layout cannot run commands. That takes --project with bubblewrap or \
                       --image, or a backend such as sandbox:. or docker:. With rules, quotas, \
                       a draft or read_only, it takes confine_commands too";
        bail!(Error::new(ErrorKind::InvalidConfig, message));
    };
    let mut options = ExecuteOptions::new();
    options.timeout = timeout.map(Duration::from_secs);
    let ran = executor.execute(command, options).await?;
    if terminal.json {
        let json = json!({
            "output": ran.output,
            "exit_code": ran.exit_code,
            "truncated": ran.truncated,
            "timed_out": ran.timed_out,
            "notes": ran.notes,
        });
        terminal.show(|| json, [])?;
    } else {
        terminal.bytes(ran.output.as_bytes())?;
        for note in &ran.notes {
            terminal.note(note);
        }
        if ran.timed_out {
            terminal.note("the command ran out of time, and was killed. --timeout gives it longer");
        }
    }
    Ok(ran.exit_code.try_into().unwrap_or(FAILED))
}
