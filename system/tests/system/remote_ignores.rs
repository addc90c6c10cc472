//! A remote's searches pass over just what a disk's do.

use std::{fs, path::Path};

use agentfs_core::{Backend, GlobOptions, GrepOptions};
use agentfs_disk::Disk;
use agentfs_policy::{Mode, Operation, Permissions, Rule};
use agentfs_remote::Hosted;
use agentfs_remote::{CommandPrefix, Remote};
use anyhow::Result;
use serde_json::json;
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    support::{Need, elsewhere::docker},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Program("git") =>
        k4_a_remote_ignores_what_a_disk_does,
        k4_random_rules_give_the_same_on_both,
    );
    add!(tests, Need::Shared(Service::Docker) =>
        k4_busybox_ignores_what_a_disk_does,
        z5_a_search_from_the_top_passes_over_the_system_and_says_so,
    );
}

/// Repositories in a repository, a submodule's pointer, tracked files that rules match, and more.
fn awkward_tree() -> User {
    User::new().made_by(
        r"put() { for file; do mkdir -p $(dirname $file); echo needle > $file; done; }
        put loose/a.log loose/b.txt; printf '/*\n*.log\n' > loose/.gitignore
        git init -q app; cd app
        put src/a.rs src/a.log src/keep.log target/x target/tracked 'we[i]rd/x' weird/x secret
        put a/b/c/d/e/build/x a/b/c/d/e/y node_modules/p/x inner/a.log inner/b.tmp sub/a.o sub/t.o
        printf '*.log\n!keep.log\n/target\nnode_modules/\nwe\\[i\\]rd\n' > .gitignore
        echo build > a/b/c/d/e/.gitignore; echo '!x' > node_modules/p/.gitignore
        echo secret > .git/info/exclude; git add -f target/tracked
        git init -q inner; echo '*.tmp' > inner/.gitignore
        git init -q --separate-git-dir .git/module sub; echo 'gitdir: ../.git/module' > sub/.git
        echo '*.o' > sub/.gitignore; git -C sub add -f t.o; git update-index --split-index",
    )
}

fn on_this_machine(dir: &Path) -> Remote {
    let transport = CommandPrefix::new("env", ["-i", "PATH=/usr/bin:/bin"]).keep_shells(true);
    Remote::builder(transport).root(dir.to_str().unwrap()).build()
}

async fn globbed(fs: &impl Backend, root: &str, glob: &str) -> Result<Vec<String>> {
    let found = fs.glob(&root.parse()?, GlobOptions::new(glob)).await?;
    Ok(found.files.iter().map(|file| file.path.to_string()).collect())
}

async fn grepped(fs: &impl Backend, root: &str, glob: &str) -> Result<Vec<String>> {
    let found = fs.grep(&root.parse()?, GrepOptions::new("needle").glob(glob)).await?;
    Ok(found.files.iter().map(|file| file.path.to_string()).collect())
}

async fn agree(
    remote: &impl Backend,
    disk: &impl Backend,
    searches: &[(&str, &str)],
) -> Result<()> {
    for (root, glob) in searches {
        assert_eq!(
            globbed(remote, root, glob).await?,
            globbed(disk, root, glob).await?,
            "{root} {glob}"
        );
        assert_eq!(
            grepped(remote, root, glob).await?,
            grepped(disk, root, glob).await?,
            "{root} {glob}"
        );
    }
    Ok(())
}

async fn agree_on_the_awkward_tree(remote: Remote, user: &User) -> Result<()> {
    let disk = Disk::open(&user.project)?;
    let expected = "a/b/c/d/e/y inner/a.log src/a.rs src/keep.log sub/t.o target/tracked weird/x";
    assert_eq!(grepped(&remote, "/app", "*").await?.join(" ").replace("/app/", ""), expected);
    let searches = [
        ("/", "*"),
        ("/", "*.log"),
        ("/", "a.log"),
        ("/", "app/target/*"),
        ("/", "**/node_modules/**"),
        ("/", "**/.git/HEAD"),
        ("/app/src", "*"),
        ("/app/target", "*"),
        ("/app/node_modules/p", "*"),
        ("/app/.git/info", "*"),
        ("/app/sub", "*"),
        ("/app/a/b", "c/d/e/**"),
        ("/loose", "*"),
    ];
    agree(&remote, &disk, &searches).await?;
    assert_eq!(
        remote.grep(&"/app/secret".parse()?, GrepOptions::new("needle")).await?.files.len(),
        1
    );

    // What was fetched is not believed once it has changed.
    user.on_host("cd app; echo '*.rs' >> .gitignore; git rm -qf --cached target/tracked");
    agree(&remote, &disk, &searches[..1]).await?;
    // Rules that may not be read would show in what is found.
    let closed =
        || Rule::new([Operation::Read], ["/app/.gitignore"], Mode::Deny).map(|rule| [rule]);
    agree(&Permissions::new(remote, closed()?), &Permissions::new(disk, closed()?), &searches[..1])
        .await
}

async fn k4_a_remote_ignores_what_a_disk_does(_: String) -> Result<()> {
    let user = awkward_tree();
    agree_on_the_awkward_tree(on_this_machine(&user.project), &user).await
}

async fn k4_busybox_ignores_what_a_disk_does(host: String) -> Result<()> {
    let user = awkward_tree();
    let sandbox = Hosted::builder(docker(&host).image("busybox").share(&user.project, "/w"))
        .root("/w")
        .build();
    agree_on_the_awkward_tree(sandbox.remote().build(), &user).await?;
    Ok(sandbox.close().await?)
}

async fn k4_random_rules_give_the_same_on_both(_: String) -> Result<()> {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    const RULES: [&str; 10] = ["a", "/b", "c/", "!a", "!c/", "*.x", "!b.x", "a/b", "**/c/*", "/*"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..15 {
        let user = User::new().made_by("mkdir a; git init -q");
        for _ in 0..25 {
            let dir = (0..random.usize(..6))
                .fold(user.project.clone(), |dir, _| dir.join(NAMES[random.usize(..3)]));
            fs::create_dir_all(&dir)?;
            fs::write(dir.join(format!("{}.x", NAMES[random.usize(..3)])), "needle\n")?;
            if random.u8(..3) == 0 {
                let dir = dir.ancestors().take_while(|it| it.starts_with(&user.project));
                let dir = random.choice(dir.collect::<Vec<_>>()).unwrap();
                fs::write(
                    dir.join(".gitignore"),
                    [0; 2].map(|_| RULES[random.usize(..10)]).join("\n"),
                )?;
            }
        }
        user.on_host("find . -name c.x | xargs -r git add -f");
        let disk = Disk::open(&user.project)?;
        agree(
            &on_this_machine(&user.project),
            &disk,
            &[("/", "*"), ("/a", "*"), ("/", "**/c/*.x")],
        )
        .await?;
    }
    Ok(())
}

async fn z5_a_search_from_the_top_passes_over_the_system_and_says_so(host: String) -> Result<()> {
    let mut mcp =
        User::new().reaching("busybox", &host).with(&["--backend", "docker:?image=busybox"]).mcp();
    let mut grep = |arguments| mcp.call("grep", arguments).unwrap();
    let reply = grep(json!({"pattern": "needle in the system"}));
    assert!(reply.contains("include_ignored"), "{reply}");
    for arguments in [
        json!({"pattern": "needle in", "path": "/usr"}),
        json!({"pattern": "needle in", "include_ignored": true}),
    ] {
        assert!(grep(arguments).contains("/usr/share/words"));
    }
    Ok(())
}
