//! Writing, listing and reading steps.

use std::{collections::BTreeMap, fs::File, sync::Arc};

use agentfs_core::{ErrorKind, LsOptions, Precondition, Result, VirtualPath};

use super::{Class, Heading, Journal, Record, STEPS, StoredStep, path_of};
use crate::{lines, unless_missing};

/// An append to an object sends all of it again, so a step goes on in a new file.
const PART_BYTES: usize = 256 << 10;

/// A step's files, as they were listed.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Listed {
    /// The source's come first, in order.
    pub(super) parts: Vec<ListedPart>,
    /// Whether a trim has dropped the step's build output.
    pub(super) has_lost_output: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct ListedPart {
    pub(super) class: Class,
    pub(super) path: VirtualPath,
    pub(super) size: u64,
}

#[derive(Debug)]
pub(crate) struct StepWriter {
    pub(crate) number: u64,
    source: Option<Part>,
    output: Option<Part>,
}

/// The file to which a step is adding its records of one class.
#[derive(Debug)]
struct Part {
    index: u32,
    path: VirtualPath,
    bytes: usize,
    /// On a disk it is kept open, and a record then costs one system call.
    file: Option<Arc<File>>,
}

fn part_path(number: u64, class: Class, index: u32) -> Result<VirtualPath> {
    let class = match class {
        Class::Source => "source",
        Class::Output => "output",
    };
    path_of(&format!("{STEPS}/{number:010}-{class}-{index:06}"))
}

/// An empty file at this path says that the step's build output has been dropped.
pub(super) fn dropped_path(number: u64) -> Result<VirtualPath> {
    path_of(&format!("{STEPS}/{number:010}-dropped"))
}

impl Journal {
    pub(crate) async fn has_step(&self, number: u64) -> Result<bool> {
        Ok(self.tree.describe(&part_path(number, Class::Source, 0)?).await?.is_some())
    }

    /// Takes the next number. Steps are only ever dropped from the old end, so if one is there and
    /// the next is not, it is the newest.
    pub(crate) async fn begin(&self, heading: &Heading) -> Result<StepWriter> {
        let text = lines::encode([&Record::Step(heading.clone())])?;
        let mut newest = self.shared.newest.lock().await;
        loop {
            let previous = match *newest {
                Some(number) if self.has_step(number).await? => number,
                _ => {
                    self.begin_or_check().await?;
                    self.list().await?.last_key_value().map_or(0, |(number, _)| *number)
                }
            };
            let number = previous.saturating_add(1);
            let created = self.create(number, Class::Source, 0, text.clone()).await;
            *newest = Some(number);
            match created {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && number > previous => {}
                created => {
                    self.shared.growth.add_step(number);
                    return Ok(StepWriter { number, source: Some(created?), output: None });
                }
            }
        }
    }

    async fn create(&self, number: u64, class: Class, index: u32, text: String) -> Result<Part> {
        let path = part_path(number, class, index)?;
        let bytes = text.len();
        let file = unless_missing(lines::open_to_append(&self.tree, &path, true).await)?.flatten();
        match &file {
            Some(file) => lines::append_to_open(&self.tree, &path, file, text).await?,
            // This also makes the directory, for the first step on a disk.
            None => self.tree.upload(&path, text.into(), Precondition::Absent).await?,
        }
        Ok(Part { index, path, bytes, file })
    }

    pub(crate) async fn append(
        &self,
        step: &mut StepWriter,
        records: &[(Class, Record)],
    ) -> Result<()> {
        for (class, last) in [(Class::Source, &mut step.source), (Class::Output, &mut step.output)]
        {
            let of_class = records.iter().filter(|it| it.0 == class).map(|(_, record)| record);
            let text = lines::encode(of_class)?;
            self.shared.growth.add_bytes(text.len() as u64);
            if text.is_empty() {
                continue;
            }
            match last {
                Some(part) if part.bytes < PART_BYTES => self.extend(part, text).await?,
                _ => {
                    let index = last.as_ref().map_or(0, |part| part.index + 1);
                    // The new part counts as full until it has been made. So if making it fails
                    // half way, its name is not tried again.
                    let path = part_path(step.number, class, index)?;
                    *last = Some(Part { index, path, bytes: PART_BYTES, file: None });
                    *last = Some(self.create(step.number, class, index, text).await?);
                }
            }
        }
        Ok(())
    }

    async fn extend(&self, part: &mut Part, text: String) -> Result<()> {
        part.bytes += text.len();
        if part.file.is_none() {
            part.file = unless_missing(lines::open_to_append(&self.tree, &part.path, false).await)?
                .flatten();
        }
        match &part.file {
            Some(file) => lines::append_to_open(&self.tree, &part.path, file, text).await,
            None => lines::append(&self.tree, &part.path, &text, Precondition::Any).await.map(drop),
        }
    }

    pub(crate) async fn list(&self) -> Result<BTreeMap<u64, Listed>> {
        self.check_format().await?;
        let options = LsOptions::new().context(self.tree.context.clone());
        let listing = unless_missing(self.tree.backend.ls(&path_of(STEPS)?, options).await)?;
        let mut steps = BTreeMap::<u64, Listed>::new();
        for file in listing.unwrap_or_default().entries {
            let mut words = file.path.name().split('-');
            let Some(number) = words.next().and_then(|number| number.parse().ok()) else {
                continue;
            };
            let step = steps.entry(number).or_default();
            let class = match words.next() {
                Some("source") => Class::Source,
                Some("output") => Class::Output,
                _ => {
                    step.has_lost_output = true;
                    continue;
                }
            };
            step.parts.push(ListedPart { class, path: file.path, size: file.size });
        }
        for step in steps.values_mut() {
            step.parts.sort_by_key(|part| part.class == Class::Output);
        }
        Ok(steps)
    }

    pub(crate) async fn read(&self, number: u64, listed: &Listed) -> Result<Option<StoredStep>> {
        let mut records = Vec::new();
        let mut is_damaged = false;
        for ListedPart { class, path, .. } in &listed.parts {
            let Some(bytes) = unless_missing(lines::download(&self.tree, path).await)? else {
                continue;
            };
            let decode = move || Ok(lines::decode::<Record>(&bytes, "history"));
            match self.tree.blocking(path, decode).await? {
                Ok(decoded) => records.extend(decoded.records.into_iter().map(|it| (*class, it))),
                Err(_) => is_damaged = true,
            }
        }
        let mut note = |text: &str| {
            records.push((Class::Source, Record::Note { path: None, text: text.to_owned() }));
        };
        if listed.has_lost_output {
            note("changes to build output are no longer kept, for lack of room");
        }
        if is_damaged {
            note(&format!("the record of step {number} is damaged, and some changes are missing"));
            let heading = Heading { name: "damaged".into(), ..Heading::default() };
            if !matches!(records.first(), Some((_, Record::Step(_)))) {
                records.insert(0, (Class::Source, Record::Step(heading)));
            }
        }
        Ok(StoredStep::new(number, records))
    }
}
