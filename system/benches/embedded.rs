//! The kit's hot paths and the embedded backends, for profiling: `cargo bench -p agentfs-system`.
//!
//! The files are this workspace's own sources, twenty times over. `cargo xtask bench` is the
//! comparison with other tools, on a larger corpus.

#![allow(missing_docs, clippy::unwrap_used, reason = "it is a benchmark")]

use std::{hint::black_box, sync::Arc};

use agentfs_core::{
    Backend, BackendExt, GrepOptions, Replacement, Upload, UploadOptions, VirtualPath,
};
use agentfs_disk::Disk;
use agentfs_kit::{Glob, GrepCollector, LineSearch, Settings, Signature};
use agentfs_state::State;
use agentfs_store::SqliteStore;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tokio::runtime::Runtime;

async fn corpus() -> Vec<Upload> {
    let (sources, mut files) =
        (Disk::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../crates")).unwrap(), Vec::new());
    for file in sources.find("*.rs").await.unwrap() {
        let bytes = sources.read_bytes(file.path.as_str()).await.unwrap();
        files.extend((0..20).map(|copy| {
            Upload::new(format!("/{copy}{}", file.path).parse().unwrap(), bytes.clone())
        }));
    }
    files
}

fn kit(criterion: &mut Criterion) {
    let files = Runtime::new().unwrap().block_on(corpus());
    let text: Vec<u8> = files.iter().step_by(20).flat_map(|file| file.bytes.to_vec()).collect();
    let (path, settings) = (VirtualPath::root(), Settings::new());
    let glob = Glob::new("**/src/*.{rs,md}").unwrap();
    criterion.bench_function("glob", |b| {
        b.iter(|| files.iter().filter(|it| glob.matches(it.path.as_str())).count())
    });

    let mut group = criterion.benchmark_group("text");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("signature", |b| b.iter(|| Signature::of(black_box(&text))));
    let regex = GrepOptions::new(r"fn \w+_all").regex(true);
    let search = LineSearch::new(&regex, &settings).unwrap();
    group.bench_function("regex", |b| {
        b.iter(|| search.search_into(&path, black_box(&text), &mut GrepCollector::new(&regex)))
    });
    let change = [Replacement::new("Result", "Outcome").replace_all(true)];
    group.bench_function("edit", |b| {
        b.iter(|| agentfs_kit::edit(&path, black_box(&text), &change, &settings))
    });
}

fn backends(criterion: &mut Criterion) {
    let (runtime, dirs) = (Runtime::new().unwrap(), [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let backends: [(_, Arc<dyn Backend>); 3] = [
        ("state", Arc::new(State::new())),
        (
            "sqlite",
            Arc::new(runtime.block_on(SqliteStore::open(dirs[0].path().join("db"))).unwrap()),
        ),
        ("disk", Arc::new(Disk::open(&dirs[1]).unwrap().sync(false))),
    ];
    for (name, fs) in backends {
        runtime.block_on(async { fs.upload(corpus().await, UploadOptions::new()).await });
        let (mut group, root) = (criterion.benchmark_group(name), VirtualPath::root());
        for (name, pattern) in [("grep rare", "RECOUNT_AFTER"), ("grep common", "self")] {
            group.bench_function(name, |b| {
                b.iter(|| {
                    runtime.block_on(fs.grep(&root, GrepOptions::new(pattern).limit(1000))).unwrap()
                })
            });
        }
        group
            .bench_function("glob", |b| b.iter(|| runtime.block_on(fs.find("**/lib.rs")).unwrap()));
        group.bench_function("ls", |b| b.iter(|| runtime.block_on(fs.list("/0")).unwrap()));
    }
}

criterion_group!(benches, kit, backends);
criterion_main!(benches);
