//! Erasing one identity from a whole layout (rule N9).

use anyhow::Result;

use crate::{Tests, add, binary::User, support::Need};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
            n9_an_erase_takes_all_that_is_the_identitys_own_and_nothing_else,
            n8_a_store_erase_takes_the_threads_that_have_no_namespace,
            n9_deleting_everything_is_refused_where_a_mount_is_shared,
    n9_no_name_erases_a_shared_mount,
    n9_a_history_of_earlier_mounts_is_named,
        );
}

const LAYOUT: &str = "
    [mounts]
    '/memories/' = 'sqlite:a.db?namespace={user}&namespace=m'
    '/files/' = 'disk:files?namespace={user}'
    '/wiki/' = 'sqlite:a.db?namespace=wiki'";

/// Ann and Bob each leave text with their name wherever it can be kept.
fn with_two_users(more: &str) -> (User, User) {
    let user =
        User::new().made_by("mkdir ~/files").configured_exactly(&format!("{LAYOUT}\n{more}"));
    let [ann, bob] = ["ann", "bob"].map(|name| {
        let user = user.clone().with(&["--var", &format!("user={name}")]);
        for path in ["/memories/a", "/files/a"] {
            user.ok(&["write", path, &format!("old-of-{name}")]);
            user.ok(&["write", path, &format!("new-of-{name}")]);
        }
        user.ok(&["--thread", "t1", "write", "/scratch", &format!("thread-of-{name}")]);
        user.ok(&["--thread", "t1", "write", "/memories/a", &format!("last-of-{name}")]);
        user.ok(&["--draft", "d", "write", "/memories/b", &format!("draft-of-{name}")]);
        user
    });
    ann.ok(&["write", "/wiki/page", "shared\n"]);
    (ann, bob)
}

/// What any file under the home directory still has of a user's.
fn traces(user: &User, name: &str) -> String {
    user.on_host(&format!(
        "grep -rahoE '(old|new|last|thread|draft)-of-{name}' ~ | sort -u | xargs"
    ))
}

async fn n9_an_erase_takes_all_that_is_the_identitys_own_and_nothing_else(_: String) -> Result<()> {
    for history in ["[history]", "[history]\nstore = 'sqlite:h.db'"] {
        let (ann, bob) = with_two_users(history);
        ann.run(&["erase"]);
        assert_eq!(traces(&ann, "ann"), traces(&bob, "bob").replace("bob", "ann"));

        ann.ok(&["erase", "--yes"]);
        assert_eq!(traces(&ann, "ann"), "\n", "{history}");
        assert_eq!(bob.ok(&["read", "/wiki/page"]), "shared\n");
        assert_eq!(bob.ok(&["--thread", "t1", "read", "/scratch"]).trim(), "thread-of-bob");
        assert_eq!(bob.ok(&["--draft", "d", "read", "/memories/b"]).trim(), "draft-of-bob");
        assert!(bob.ok(&["log"]).contains("/files/a"));
    }
    Ok(())
}

async fn n8_a_store_erase_takes_the_threads_that_have_no_namespace(_: String) -> Result<()> {
    let (ann, bob) = with_two_users("");
    let threads = format!("sqlite:{}/.local/share/agentfs/threads.db", ann.home.display());
    User::new().ok(&["store", "erase", &threads, "--under", "ann", "--yes"]);
    assert!(!traces(&ann, "ann").contains("thread-of-ann"));
    assert_eq!(bob.ok(&["--thread", "t1", "read", "/scratch"]).trim(), "thread-of-bob");
    Ok(())
}

async fn n9_deleting_everything_is_refused_where_a_mount_is_shared(_: String) -> Result<()> {
    let (ann, bob) = with_two_users("");
    let ran = ann.run(&["delete", "/", "--all"]);
    assert!(ran.status != 0 && ran.stderr.contains("/wiki"), "{ran:?}");
    assert_eq!(bob.ok(&["read", "/wiki/page"]), "shared\n");
    Ok(())
}

async fn n9_no_name_erases_a_shared_mount(_: String) -> Result<()> {
    let user = User::new().configured_exactly(
        "[mounts]
         '/own/' = 'sqlite:a.db?namespace={user}'
         '/wiki/' = 'sqlite:a.db?namespace=wiki'",
    );
    user.ok(&["--var", "user=ann", "write", "/wiki/page", "shared\n"]);
    assert_ne!(user.run(&["--var", "user=wiki", "erase", "--yes"]).status, 0);
    assert_eq!(user.ok(&["--var", "user=ann", "read", "/wiki/page"]), "shared\n");
    Ok(())
}

async fn n9_a_history_of_earlier_mounts_is_named(_: String) -> Result<()> {
    let (ann, bob) = with_two_users("[history]");
    assert!(!bob.ok(&["erase", "--yes"]).contains("remains"));
    let said = ann.ok(&["--mount", "/new/=state:", "erase", "--yes"]);
    assert!(said.contains("under other mounts"), "{said}");
    Ok(())
}
