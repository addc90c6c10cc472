//! A letter for the kind of search, then its pattern, and then a file or a path.
//!
//! Whatever narrows a search must never rule out something that matches.

#![no_main]

use agentfs_core::{GrepOptions, VirtualPath};
use agentfs_fuzz::fields;
use agentfs_kit::{Glob, GrepCollector, LineSearch, Probe, Settings, Signature};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, rest)) = input.split_first() else { return };
    let [pattern, subject] = fields(rest);
    let Ok(pattern) = str::from_utf8(pattern) else { return };
    let options = GrepOptions::new(pattern);
    match kind {
        b't' => grep(options, subject),
        b'T' => grep(options.ignore_case(true), subject),
        b'r' => grep(options.regex(true), subject),
        b'R' => grep(options.regex(true).ignore_case(true), subject),
        _ => glob(pattern, &String::from_utf8_lossy(subject)),
    }
});

fn grep(options: GrepOptions, file: &[u8]) {
    let Ok(search) = LineSearch::new(&options, &Settings::new()) else { return };
    let probe = Probe::new(&options);
    let mut found = GrepCollector::new(&options);
    search.search_into(&VirtualPath::parse("/a").unwrap(), file, &mut found);
    if !found.finish().files.is_empty()
        && let Some(signature) = Signature::of(file)
    {
        assert!(probe.admits(signature.as_bytes()));
    }
}

fn glob(pattern: &str, path: &str) {
    let (Ok(glob), Ok(path)) = (Glob::new(pattern), VirtualPath::parse(path)) else { return };
    let path = &path.as_str()[1..];
    let matches = glob.matches(path);
    for (slash, _) in path.match_indices('/') {
        let dir = &path[..slash];
        assert!(!matches || glob.may_match_under(dir));
        assert!(matches || !glob.matches_all_under(dir));
    }
}
