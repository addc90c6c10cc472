//! The command line. The doc comments here are the text of `--help`.

use std::{path::PathBuf, str::FromStr, time::Duration};

use agentfs_core::VirtualPath;
use agentfs_kit::CallContextExt;
use clap::{Args, Parser, Subcommand, ValueEnum};

const AFTER_HELP: &str = "\
For a coding agent, give --project DIR. A config file and --mount add to that layout.

With no flags, /workspace/ is the current directory, /memories/ is a SQLite file in your data
directory, and the rest is memory. --backend replaces that whole layout, and so does a config file
that names a backend or mounts.

URLs:
  state:   disk:///dir   sqlite:///dir/file.db   shell:///dir   sandbox:///dir
  postgres://host/db?namespace=NAME   redis://host?namespace=NAME
  s3://bucket/prefix   gs://bucket/prefix   az://container/prefix
  remote:///dir?via=COMMAND   hub://owner/repo
  docker:?image=NAME   docker://container   e2b:   daytona:   agentcore:   langsmith:

Examples:
  agentfs --project . doctor
  agentfs --project . mcp
  agentfs --project . diff
  agentfs grep TODO /workspace --glob '*.rs'
  agentfs --backend sqlite:notes.db upload ./docs /docs
  agentfs --config fleet.toml serve --listen 0.0.0.0:8080
  agentfs store copy sqlite:notes.db postgres://localhost/agents

Exit status: 0 done, 1 the operation failed, 2 bad usage or configuration.";

/// The file system that an LLM agent works in, over storage of your choice
#[derive(Debug, Parser)]
#[command(name = "agentfs", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    /// Work on this project, with its own memories, and commands confined in a sandbox
    #[arg(
        long,
        value_name = "DIR",
        global = true,
        conflicts_with = "backend",
        help_heading = "Layout"
    )]
    pub(crate) project: Option<PathBuf>,
    /// Give the project's commands the network
    #[arg(long, global = true, help_heading = "Layout")]
    pub(crate) network: bool,
    /// Run the project's commands in a Docker container of this image, and not under bubblewrap
    #[arg(long, value_name = "NAME", global = true, help_heading = "Layout")]
    pub(crate) image: Option<String>,
    /// Let the agent see the secrets that git does not track, such as .env
    #[arg(long, global = true, help_heading = "Layout")]
    pub(crate) show_secrets: bool,
    /// Let the agent change git's hooks and settings, and those of editors, shells and MCP clients
    #[arg(long, global = true, help_heading = "Layout")]
    pub(crate) allow_autorun: bool,
    /// Work in this draft, and leave the real files as they are
    #[arg(long, value_name = "NAME", global = true, help_heading = "Layout")]
    pub(crate) draft: Option<String>,
    /// Read the layout and its policies from a TOML file
    #[arg(long, value_name = "FILE", global = true, help_heading = "Layout")]
    pub(crate) config: Option<PathBuf>,
    /// The backend for every path that no mount takes
    #[arg(long, value_name = "URL", global = true, help_heading = "Layout")]
    pub(crate) backend: Option<String>,
    /// Put a backend at a prefix, such as /docs/=disk:///srv/docs
    #[arg(long, value_name = "PREFIX=URL", value_parser = pair, help_heading = "Layout")]
    pub(crate) mount: Vec<(String, String)>,
    /// Set what {NAME} stands for in a namespace
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, help_heading = "Layout")]
    pub(crate) var: Vec<(String, String)>,
    /// Keep the files in memory between runs, under this id
    #[arg(long, value_name = "ID", global = true, help_heading = "Layout")]
    pub(crate) thread: Option<String>,
    /// Print results and errors as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Print the causes of an error, which may name hosts and host paths
    #[arg(long, global = true)]
    pub(crate) verbose: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Serve the tools to an MCP client, over stdio
    Mcp,
    /// Serve the tools and the files over HTTP, to each tenant that the config's [server] admits
    Serve {
        /// With no authentication, only a loopback address will do. Port 0 takes a free one
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
        listen: String,
    },
    /// List, copy, back up or erase the namespaces of a whole store
    #[command(subcommand)]
    Store(StoreCommand),
    #[command(flatten)]
    File(FileCommand),
    #[command(flatten)]
    History(HistoryCommand),
    #[command(flatten)]
    Transfer(TransferCommand),
    #[command(flatten)]
    Harness(HarnessCommand),
    /// Show the tree as a real directory, under its rules, until Ctrl-C
    Mount {
        /// An empty directory
        dir: PathBuf,
    },
    /// Check the layout and this machine, and say how to mend what is wrong
    Doctor,
    /// Delete the thread that --thread names
    Forget,
    /// Delete all that is only the identity's that --var names, from every store
    Erase {
        /// Do it. Without this, it only says what it would delete
        #[arg(long)]
        yes: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Subcommand)]
pub(crate) enum FileCommand {
    /// List a directory
    Ls {
        #[arg(default_value = ".")]
        path: TypedPath,
    },
    /// Print a text file, decoded
    Read {
        path: TypedPath,
        /// Skip this many lines
        #[arg(long, default_value_t = 0)]
        offset: u64,
        /// Print at most this many lines
        #[arg(long)]
        limit: Option<u64>,
        /// Print a notebook's JSON, where documents are shown as their text
        #[arg(long)]
        raw: bool,
        #[command(flatten)]
        encoding: Encoding,
    },
    /// Create or replace a text file
    Write {
        path: TypedPath,
        /// The text; without it, stdin
        text: Option<String>,
        /// Add to the end of the file
        #[arg(long)]
        append: bool,
        /// Fail if the file exists
        #[arg(long)]
        create_only: bool,
        /// Store the text just as it is, and not in the old file's encoding and line ends
        #[arg(long, conflicts_with = "append")]
        exact: bool,
        #[command(flatten)]
        encoding: Encoding,
    },
    /// Replace an exact string in a file
    Edit {
        path: TypedPath,
        #[arg(allow_hyphen_values = true)]
        old: String,
        #[arg(allow_hyphen_values = true)]
        new: String,
        /// Replace every occurrence, rather than the only one
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        encoding: Encoding,
    },
    /// Delete a file, or a directory with all that it holds
    Delete {
        path: TypedPath,
        /// Allow / or a mount, which empties it. This is how to remove a namespace
        #[arg(long)]
        all: bool,
    },
    /// Move or rename a file, or a directory with all that it holds
    Move(Ends),
    /// Copy a file, or a directory with all that it holds
    Copy(Ends),
    /// Find files by name
    Glob {
        /// Such as '*.rs' or 'src/**/test_*.{py,pyi}'
        pattern: String,
        path: Option<String>,
        #[command(flatten)]
        search: Search,
    },
    /// Find lines that hold some text
    Grep(Grep),
    /// Run a shell command, where the backend can, and exit as it does
    Exec {
        /// One command line, in quotes
        command: String,
        /// Kill it after this many seconds
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u64>,
    },
    /// Delete the files that have not changed for some time
    Prune {
        path: TypedPath,
        /// Such as 90m, 12h or 30d
        #[arg(long, value_name = "AGE", value_parser = age)]
        older_than: Duration,
        /// Only list them
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Ends {
    pub(crate) source: TypedPath,
    /// Its new path. A file goes inside one that ends in /
    pub(crate) destination: String,
    /// Replace a file that is there, or merge into a directory that is
    #[arg(long)]
    pub(crate) overwrite: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Search {
    /// Stop after this many results
    #[arg(long, short = 'm')]
    pub(crate) max_count: Option<usize>,
    /// Look in .git and ignored files too
    #[arg(long)]
    pub(crate) include_ignored: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Encoding {
    /// The encoding of a file that is not UTF-8, such as gbk, if the guess is wrong
    #[arg(long, value_name = "NAME", value_parser = agentfs_kit::Settings::encoding_name)]
    encoding: Option<&'static str>,
}

impl Encoding {
    pub(crate) fn context(&self) -> agentfs_core::CallContext {
        let mut context = agentfs_core::CallContext::new();
        context.set_encoding(self.encoding);
        context
    }
}

#[derive(Debug, Args)]
pub(crate) struct Grep {
    #[command(flatten)]
    pub(crate) encoding: Encoding,
    pub(crate) pattern: String,
    pub(crate) path: Option<String>,
    /// Search only the files that match this pattern
    #[arg(long, short)]
    pub(crate) glob: Option<String>,
    /// Read the pattern as a regular expression
    #[arg(long, short = 'E')]
    pub(crate) regex: bool,
    /// Match letters of either case
    #[arg(long, short)]
    pub(crate) ignore_case: bool,
    /// Show this many lines around each match
    #[arg(long, short = 'C', default_value_t = 0, value_name = "LINES")]
    pub(crate) context: usize,
    /// Print only the paths
    #[arg(long, short = 'l')]
    pub(crate) files_with_matches: bool,
    /// Print how many lines match in each file
    #[arg(long, short, conflicts_with = "files_with_matches")]
    pub(crate) count: bool,
    #[command(flatten)]
    pub(crate) search: Search,
}

#[derive(Debug, Subcommand)]
pub(crate) enum HistoryCommand {
    /// List the steps of the history, newest first
    Log {
        /// Show at most this many
        #[arg(long, short = 'n', default_value_t = 50, value_name = "STEPS")]
        max_count: usize,
        /// Show every file of a step, and not only the first ten
        #[arg(long)]
        all_files: bool,
        /// Delete the whole history instead, with all the old content that it keeps
        #[arg(long, conflicts_with_all = ["max_count", "all_files"])]
        erase: bool,
    },
    /// Name this point, for diff --since and undo --since
    Mark { name: String },
    /// Show what has changed since the latest mark, or in the draft, as a patch
    Diff {
        #[command(flatten)]
        steps: ChosenSteps,
        /// Show only each file's count of lines
        #[arg(long)]
        stat: bool,
        /// Only these. With one directory, names start from there
        paths: Vec<TypedPath>,
    },
    /// Take back the last step, which may be an undo, or the steps that are named
    Undo {
        #[command(flatten)]
        steps: ChosenSteps,
        /// Replace what someone else has changed since, too
        #[arg(long)]
        force: bool,
        /// Only these
        paths: Vec<TypedPath>,
    },
    /// Make the changes of --draft in the real files, unless any conflicts
    Apply {
        /// Discard what the draft has at this path, such as a file that conflicts
        #[arg(long, value_name = "PATH")]
        without: Vec<TypedPath>,
    },
    /// Drop the changes of --draft
    Discard,
}

#[derive(Debug, Args)]
#[group(multiple = false)]
pub(crate) struct ChosenSteps {
    /// Every step after this one. 0 means all
    #[arg(long, value_name = "STEP|MARK")]
    pub(crate) since: Option<String>,
    /// Only this step
    #[arg(long)]
    pub(crate) step: Option<u64>,
    /// The step of the tool call with this id. It may be repeated
    #[arg(long, value_name = "ID")]
    pub(crate) call: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum TransferCommand {
    /// Copy a file or a whole tree in, byte for byte
    Upload {
        /// A file, a directory, or - for stdin
        local: PathBuf,
        /// Where it goes. A file goes inside a directory that exists, or that ends in /
        path: String,
        /// Make it the same as the directory: delete what is gone, and skip what is unchanged
        #[arg(long)]
        mirror: bool,
    },
    /// Copy a file or a whole tree out, byte for byte
    Download {
        path: TypedPath,
        /// Where it goes, or - for stdout
        local: PathBuf,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum StoreCommand {
    /// List the namespaces, with their files and bytes
    List {
        /// A store's URL, with no namespace
        url: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Copy namespaces with their files' times, and check each file. Run it again to resume
    Copy {
        source: String,
        /// It is created if need be, and nothing in it is deleted
        target: String,
        #[command(flatten)]
        choice: Choice,
        /// Replace the target's files that have other content
        #[arg(long)]
        overwrite: bool,
        /// Read even the files whose size and time are the same in both
        #[arg(long)]
        compare_bytes: bool,
    },
    /// Write namespaces to a tar file
    Export {
        url: String,
        /// The file, or - for stdout
        file: PathBuf,
        #[command(flatten)]
        choice: Choice,
    },
    /// Read namespaces from a file that export wrote
    Import {
        /// It is created if need be, and nothing in it is deleted
        url: String,
        /// The file, or - for stdin
        file: PathBuf,
        #[command(flatten)]
        choice: Choice,
        /// Replace the store's files that have other content
        #[arg(long)]
        overwrite: bool,
    },
    /// Delete namespaces. Without --yes, only show which
    Erase {
        url: String,
        #[command(flatten)]
        choice: Choice,
        /// Really delete them
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Choice {
    /// Only the namespaces that start with this component. Repeat it for the next component
    #[arg(long, value_name = "COMPONENT")]
    pub(crate) under: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum HarnessCommand {
    /// Make one tool call, and print it as the model would see it
    Call {
        tool: String,
        /// A JSON object, or - for stdin
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
        /// The call's id, for the audit and the history
        #[arg(long)]
        id: Option<String>,
    },
    /// Print the schemas of the tools
    Tools {
        #[arg(long, value_enum, default_value_t = Format::Mcp)]
        format: Format,
    },
    /// Print stdin. If it is too large for a model, save it and print its path and a preview
    Offload {
        call_id: String,
        /// It is a user's message, and not a tool's result
        #[arg(long)]
        message: bool,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Mcp,
    Openai,
    OpenaiResponses,
    Anthropic,
    Gemini,
}

/// A path as it was typed. Where a relative one starts is known only once the layout is open.
#[derive(Debug, Clone)]
pub(crate) struct TypedPath(pub(crate) String);

impl FromStr for TypedPath {
    type Err = agentfs_core::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        VirtualPath::parse(text).map(|_| Self(text.to_owned()))
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("it needs an =")
}

fn age(text: &str) -> Result<Duration, &'static str> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)];
    let seconds = units.into_iter().find_map(|(unit, seconds)| {
        text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds)
    });
    seconds
        .map(Duration::from_secs)
        .ok_or("give a whole number and one of s, m, h, d or w, such as 30d")
}
