//! The small parts that the other crates share.

use std::{cell::Cell, time::Duration};

use agentfs_core::{Error, ErrorKind, VirtualPath};
use agentfs_kit::{
    Namespace, PathQueue, batches,
    catalog::{is_key, name_file, namespace_of},
    namespace_key, retrying,
};
use futures::FutureExt;
use proptest::prelude::*;

#[test]
fn a_batch_ends_at_either_limit_and_a_large_item_goes_alone() {
    let cut = Vec::from_iter(batches(&[1, 1, 1, 1, 9, 11, 5, 5], 3, 10, |bytes| *bytes));
    assert_eq!(cut, [&[1, 1, 1][..], &[1, 9], &[11], &[5, 5]]);
    assert_eq!(batches(&[], 3, 10, |bytes: &u64| *bytes).count(), 0);
}

#[test]
fn work_waits_only_for_earlier_work_above_or_beneath_it() {
    let queue = PathQueue::default();
    let [file, other, dir] =
        ["/a/b", "/ab", "/a"].map(|path| queue.enter(vec![VirtualPath::parse(path).unwrap()]));
    assert_eq!(
        [&file, &other, &dir].map(|it| it.wait().now_or_never().is_some()),
        [true, true, false]
    );
    drop(file);
    assert!(dir.wait().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_as_long_as_it_is_asked_to_and_ends_with_the_last_error() {
    let (started, made) = (tokio::time::Instant::now(), Cell::new(0));
    let request = || {
        made.set(made.get() + 1);
        std::future::ready(Err::<(), _>(Error::busy("busy", Duration::from_secs(5))))
    };
    let answer = retrying(request, |_, attempts| (attempts < 3).then_some(Duration::from_secs(1)));
    assert_eq!(answer.await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!((made.get(), started.elapsed().as_secs()), (3, 10));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(16),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn n4_every_namespace_is_read_back(
        components in prop::collection::vec("[a=,%/ 租🙂]{1,30}", 1..4)
    ) {
        let namespace = Namespace::new(components).unwrap();
        let key = namespace_key(&namespace);
        let spelling = name_file(&namespace).map_or(key.clone().into(), |file| file.bytes);
        prop_assert!(is_key(&key));
        let read = namespace_of(&key, std::str::from_utf8(&spelling).unwrap());
        prop_assert_eq!(read, Some(namespace));
    }
}

#[test]
fn n4_only_our_own_spelling_is_a_key() {
    let too_long = format!("{},", "a".repeat(128));
    for other in ["", ",", "docs", "a b,", "a,,", "=61,", "=2f,", "=FF,", "../a,", &too_long] {
        assert!(!is_key(other), "{other}");
    }
}
