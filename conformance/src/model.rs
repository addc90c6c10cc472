//! Random operations, checked against a model that shares no code with the kit.

use std::collections::{BTreeMap, BTreeSet};

use agentfs_core::{
    BackendExt, Capability, ErrorKind, ErrorKind::*, GlobOptions, GrepOptions, Result,
};
use fastrand::Rng;

use crate::fixture::{Fixture, lines, p};

/// Names that sort just before and just after a directory `a/`.
const NAMES: [&str; 5] = ["a", "a.txt", "a0", ".b", "é"];
const WORDS: [&str; 6] = ["ant", "bee", "ant bee", "蜂", "\n", "\n"];

/// What an operation gave, as text, so that one comparison serves all operations.
type Answer = Result<Vec<String>, ErrorKind>;

struct Model {
    files: BTreeMap<String, String>,
    /// The mounts, which are directories even when they are empty.
    mounts: Vec<String>,
}

fn relative<'a>(path: &'a str, dir: &str) -> Option<&'a str> {
    path.strip_prefix(dir.trim_end_matches('/'))?.strip_prefix('/')
}

impl Model {
    fn is_dir(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| mount == path)
            || self.files.keys().chain(&self.mounts).any(|other| relative(other, path).is_some())
    }

    fn file(&self, path: &str) -> Result<&String, ErrorKind> {
        self.files.get(path).ok_or(if self.is_dir(path) { IsADirectory } else { NotFound })
    }

    fn check_dir(&self, path: &str) -> Result<(), ErrorKind> {
        match self.file(path) {
            Ok(_) => Err(NotADirectory),
            Err(IsADirectory) => Ok(()),
            Err(other) => Err(other),
        }
    }

    fn at_or_under(&self, path: &str) -> Result<Vec<String>, ErrorKind> {
        if self.file(path) == Err(NotFound) {
            return Err(NotFound);
        }
        Ok(self
            .files
            .keys()
            .filter(|file| *file == path || relative(file, path).is_some())
            .cloned()
            .collect())
    }

    fn write(&mut self, path: &str, text: String) -> Answer {
        if self.is_dir(path) {
            return Err(IsADirectory);
        }
        if self.files.keys().any(|file| relative(path, file).is_some()) {
            return Err(NotADirectory);
        }
        self.files.insert(path.to_owned(), text);
        Ok(Vec::new())
    }

    fn edit(&mut self, path: &str, old: &str, new: &str) -> Answer {
        let text = self.file(path)?;
        match text.matches(old).count() {
            0 => Err(NoMatch),
            1 => self.write(path, text.replace(old, new)),
            _ => Err(AmbiguousMatch),
        }
    }

    fn delete(&mut self, path: &str) -> Answer {
        let gone = self.at_or_under(path)?;
        self.files.retain(|file, _| !gone.contains(file));
        Ok(vec![gone.len().to_string()])
    }

    fn ls(&self, dir: &str) -> Answer {
        self.check_dir(dir)?;
        let mounts = self.mounts.iter().map(|mount| format!("{mount}/"));
        let child =
            |path: String| Some(relative(&path, dir)?.split_inclusive('/').next()?.to_owned());
        let names: BTreeSet<_> =
            self.files.keys().cloned().chain(mounts).filter_map(child).collect();
        Ok(names.into_iter().filter(|name| name != "/").collect())
    }

    fn glob(&self, dir: &str, matches: fn(&[&str]) -> bool) -> Answer {
        self.check_dir(dir)?;
        let mut files = self.at_or_under(dir)?;
        files.retain(|file| matches(&relative(file, dir).unwrap().split('/').collect::<Vec<_>>()));
        Ok(files)
    }

    fn grep(&self, path: &str, word: &str, limit: usize) -> Answer {
        let mut found = Vec::new();
        for file in self.at_or_under(path)? {
            let lines = self.files[&file].lines().zip(1..).filter(|(line, _)| line.contains(word));
            found.extend(lines.map(|(line, number)| format!("{file}:{number}:{line}")));
        }
        let capped = found.len() > limit;
        found.truncate(limit);
        found.push(capped.to_string());
        Ok(found)
    }
}

type Pattern = (&'static str, fn(&[&str]) -> bool);

/// Each pattern, and what it means for the segments of a relative path.
const PATTERNS: [Pattern; 4] = [
    ("*.txt", |path| path[path.len() - 1] == "a.txt"),
    ("**/a*", |path| path[path.len() - 1].starts_with('a') && !path.contains(&".b")),
    ("*/{a,é}", |path| matches!(path, [dir, "a" | "é"] if *dir != ".b")),
    ("*/**/a/?", |path| {
        matches!(path, [_, .., "a", last] if last.chars().count() == 1) && !path.contains(&".b")
    }),
];

pub(crate) async fn check(fs: &Fixture, seed: u64, steps: usize) -> Result<()> {
    let mounts = fs.capabilities().mounts().iter().map(|mount| mount.path.to_string()).collect();
    let mut model = Model { files: BTreeMap::new(), mounts };
    let mut random = Rng::with_seed(seed);
    let nothing = |_| Vec::new();
    for step in 0..steps {
        let mut path = p(random.choice(&model.mounts).unwrap());
        for _ in 0..random.usize(..4) {
            path = path.join(random.choice(NAMES).unwrap())?;
        }
        let operation = random.usize(..12);
        // Most operations are only interesting on something that exists.
        if operation > 3
            && random.bool()
            && let Some(file) = random.choice(model.files.keys())
        {
            path = random.choice([p(file), p(file).parent().unwrap()]).unwrap();
        }
        let at = path.as_str();
        let word = random.choice(&WORDS[..4]).unwrap();
        let text: String = (0..random.usize(..6)).map(|_| random.choice(WORDS).unwrap()).collect();

        let (actual, expected) = match operation {
            0..=3 => (fs.write_text(at, &text).await.map(drop).map(nothing), model.write(at, text)),
            4 => {
                let joined = model.files.get(at).cloned().unwrap_or_default() + &text;
                (fs.append_text(at, &text).await.map(drop).map(nothing), model.write(at, joined))
            }
            5 => (
                fs.replace(at, word, &text).await.map(drop).map(nothing),
                model.edit(at, word, &text),
            ),
            6 => (fs.remove(at).await.map(|gone| vec![gone.files.to_string()]), model.delete(at)),
            7 => (
                fs.read_text(at).await.map(|text| vec![text]),
                model.file(at).map(|text| vec![text.clone()]),
            ),
            8 => (
                fs.list(at).await.map(|all| all.iter().map(|it| it.listed_name()).collect()),
                model.ls(at),
            ),
            9 => {
                let (pattern, matches) = random.choice(PATTERNS).unwrap();
                (fs.globbed(at, GlobOptions::new(pattern)).await, model.glob(at, matches))
            }
            _ => {
                let limit = random.usize(1..8);
                let found = fs.grep(&path, GrepOptions::new(*word).limit(limit)).await;
                (
                    found.map(|it| [lines(&it), vec![it.gaps.capped.to_string()]].concat()),
                    model.grep(at, word, limit),
                )
            }
        };
        assert_eq!(
            actual.map_err(|e| e.kind()),
            expected,
            "seed {seed}, step {step}: operation {operation} on {at}"
        );

        // The model has no empty directories, so those that a delete left on a disk must go.
        if operation == 6 && fs.capabilities().has(Capability::EmptyDirectories) {
            for dir in path.ancestors().filter(|dir| model.file(dir.as_str()) == Err(NotFound)) {
                match fs.remove(dir.as_str()).await {
                    Ok(gone) => assert_eq!(gone.files, 0),
                    Err(error) => assert_eq!(error.kind(), NotFound),
                }
            }
        }
    }
    assert!(fs.all_files().await?.iter().eq(model.files.keys()));
    Ok(())
}
