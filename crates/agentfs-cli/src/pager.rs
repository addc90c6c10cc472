//! Long output for a person: in colour, and through their pager, as git does it.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process::{Command, Stdio},
};

use crate::terminal::Terminal;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// Text that is being put together. In a pipe it has no colour, and every byte is as it was given.
pub(crate) struct Page {
    bytes: Vec<u8>,
    is_for_terminal: bool,
    has_colour: bool,
}

/// Whether an environment variable has a value that is not empty.
fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !value.is_empty())
}

impl Page {
    pub(crate) fn new() -> Self {
        let is_for_terminal = io::stdout().is_terminal();
        let is_capable = is_for_terminal && env::var_os("TERM").is_none_or(|term| term != "dumb");
        let has_colour = !is_set("NO_COLOR") && (is_capable || is_set("CLICOLOR_FORCE"));
        Self { bytes: Vec::new(), is_for_terminal, has_colour }
    }

    /// An agent wrote this text, so a terminal is not given its control characters.
    pub(crate) fn plain(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        if !self.is_for_terminal {
            self.bytes.extend(text.as_ref());
            return self;
        }
        for c in String::from_utf8_lossy(text.as_ref()).chars() {
            match c {
                '\r' => self.bytes.extend(b"^M"),
                c if c.is_control() && !matches!(c, '\n' | '\t') => {
                    self.bytes.extend(c.escape_unicode().to_string().bytes());
                }
                c => self.bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        self
    }

    pub(crate) fn paint(&mut self, colour: Colour, text: impl AsRef<[u8]>) -> &mut Self {
        if !self.has_colour || text.as_ref().is_empty() {
            return self.plain(text);
        }
        self.bytes.extend(format!("\x1b[{}m", colour as u8).bytes());
        self.plain(text).bytes.extend(b"\x1b[m");
        self
    }

    pub(crate) fn print(self, terminal: Terminal) -> anyhow::Result<()> {
        terminal.bytes(&self.bytes)
    }

    /// `less` is told to keep colours, and to quit at once if the text fits the screen.
    pub(crate) fn page(self, terminal: Terminal) -> anyhow::Result<()> {
        let pager = env::var("PAGER").unwrap_or_else(|_| "less".to_owned());
        if !self.is_for_terminal || self.bytes.is_empty() || matches!(pager.trim(), "" | "cat") {
            return self.print(terminal);
        }
        let script = format!("if command -v \"$0\" >/dev/null; then {pager}\nelse cat; fi");
        let mut command = Command::new("sh");
        command.args(["-c", &script, pager.split_whitespace().next().unwrap_or_default()]);
        if !is_set("LESS") {
            command.env("LESS", "FRX");
        }
        let Ok(mut child) = command.stdin(Stdio::piped()).spawn() else {
            return self.print(terminal);
        };
        if let Some(mut stdin) = child.stdin.take() {
            // The reader may quit before the end.
            let _ = stdin.write_all(&self.bytes);
        }
        Ok(child.wait().map(drop)?)
    }
}
