use agentfs_core::BackendExt;
use agentfs_kit::Namespace;

use crate::{
    case::{DELETE, Need},
    fixture::Fixture,
};

cases!(
    #[rules(N1, N2)]
    #[needs(Need::Namespaces, DELETE)]
    async fn namespaces_share_nothing(fs: Fixture) {
        // `a` is new each run, so that nothing in the store is ever wiped.
        let a = format!("a{:032x}", fastrand::u128(..));
        let long = "n".repeat(1000);
        let namespaces: [&[&str]; 16] = [
            &["A"],
            &["A", "b"],
            &["A", "B"],
            &["A.b"],
            &["A/b"],
            &["A,b"],
            &["A|b"],
            &["A%2Fb"],
            &["A=2Fb"],
            &["A_b"],
            &["A", "ann+x@example.com"],
            &["A", "租户"],
            &["A", "..", "}{'\0"],
            &["A", "b", "c"],
            &["A", &long, "1"],
            &["A", &long, "2"],
        ];
        let mut scopes = Vec::new();
        for (components, n) in namespaces.into_iter().zip(0..) {
            let first = components[0].replacen('A', &a, 1);
            let namespace =
                Namespace::new([&first[..]].into_iter().chain(components[1..].iter().copied()))?;
            let scope = fs.scope(namespace.clone()).await;
            scope
                .seed(&[("/b/same", format!("tenant {n}")), (&format!("/own{n}"), String::new())])
                .await?;
            scopes.push(namespace);
        }
        // Each is emptied before the next is looked at.
        for (namespace, n) in scopes.into_iter().zip(0..) {
            let scope = fs.scope(namespace).await;
            assert_eq!(scope.names("/").await?, ["b/".to_owned(), format!("own{n}")]);
            assert_eq!(scope.read_text("/b/same").await?, format!("tenant {n}"));
            assert_eq!(scope.search("tenant").await?.files.len(), 1);
            assert_eq!(scope.remove("/").await?.files, 2);
        }
    }
);
