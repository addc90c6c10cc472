//! Spelling a mount table as bubblewrap's arguments.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

use agentfs_core::VirtualPath;

use super::{
    bubblewrap::{HOST_NAME, ISOLATION},
    etc,
    layout::{Layout, SHARED_MEMORY},
    mount_table::{MountTable, Step},
};

/// The size of `/dev/shm`, which is the only writable place that is in the host's memory.
const SHARED_MEMORY_BYTES: &str = "268435456";
/// Where a lasting sandbox finds its jobs.
pub(super) const JOBS: &str = "/dev/agentfs";

/// Bubblewrap, with all but its environment and what it is to run. It blocks.
pub(super) fn command(
    layout: &Layout,
    table: &MountTable,
    jobs: Option<&Path>,
) -> std::io::Result<Command> {
    let mut arguments: Vec<OsString> = ISOLATION.split(' ').map(Into::into).collect();
    let mut add = |words: &[&dyn AsRef<OsStr>]| {
        arguments.extend(words.iter().map(|word| word.as_ref().to_owned()))
    };
    add(&[&"--hostname", &HOST_NAME]);
    if layout.has_network {
        add(&[&"--share-net"]);
    }
    for step in &table.steps {
        let at = &VirtualPath::unescape_os(step.at().as_str());
        match step {
            Step::Bind(bind) if bind.is_read_only => add(&[&"--ro-bind", &bind.source, at]),
            Step::Bind(bind) => add(&[&"--bind", &bind.source, at]),
            Step::Kernel(_) if *step.at() == "/proc" => add(&[&"--proc", at]),
            Step::Kernel(_) if *step.at() == SHARED_MEMORY => {
                add(&[&"--size", &SHARED_MEMORY_BYTES, &"--tmpfs", at])
            }
            Step::Kernel(_) => add(&[&"--dev", at]),
            Step::Frame(_) => add(&[&"--tmpfs", at]),
            Step::Blank(_) => add(&[&"--ro-bind", &layout.scratch.blank(), at]),
            Step::Link { target, .. } => {
                add(&[&"--symlink", &VirtualPath::unescape_os(target.as_str()), at])
            }
        }
        if matches!(step, Step::Frame(_)) && *step.at() == "/etc" {
            add(&[&"--ro-bind", &layout.scratch.hosts(), &"/etc/hosts"]);
            for file in etc::SHOWN.map(|name| format!("/etc/{name}")) {
                add(&[&"--ro-bind-try", &file, &file]);
            }
        }
    }
    if let Some(jobs) = jobs {
        add(&[&"--ro-bind", &jobs, &JOBS]);
    }
    // These are in memory too, and have no limit.
    add(&[&"--remount-ro", &"/dev"]);
    for frame in table.steps.iter().filter(|step| matches!(step, Step::Frame(_))) {
        add(&[&"--remount-ro", &VirtualPath::unescape_os(frame.at().as_str())]);
    }
    add(&[&"--chdir", &VirtualPath::unescape_os(layout.working_dir())]);

    let mut files = Vec::new();
    // With mounts of its own, a program could put a link where another process mounts on the home.
    let filter = layout.scratch.filter();
    if layout.kept.is_some() && filter.exists() {
        files.push(("--seccomp", filter));
    }
    // With jobs to look after, a model runs `ps`. These would be a thousand tokens of each listing.
    if let Some(jobs) = jobs {
        let file = jobs.join("arguments");
        let arguments = std::mem::take(&mut arguments).join(OsStr::new("\0"));
        std::fs::write(&file, arguments.as_encoded_bytes())?;
        files.push(("--args", file));
    }
    let mut bwrap = reading(&layout.bubblewrap.program, &files);
    bwrap.args(arguments).arg("--");
    if let Some(kept) = &layout.kept {
        kept.caches.show_to(&mut bwrap);
    }
    Ok(bwrap)
}

/// `program`, with each of these options given a descriptor that is open on its file.
fn reading(program: &Path, files: &[(&str, PathBuf)]) -> Command {
    if files.is_empty() {
        return Command::new(program);
    }
    let mut script = String::new();
    let mut options = String::new();
    for (descriptor, (option, _)) in (3..).zip(files) {
        script += &format!(r#"exec {descriptor}<"$1"; shift; "#);
        options += &format!("{option} {descriptor} ");
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!(r#"{script}exec "$0" {options}"$@""#)]).arg(program);
    shell.args(files.iter().map(|(_, file)| file));
    shell
}
