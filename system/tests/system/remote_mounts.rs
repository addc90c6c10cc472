//! Mounts, for commands on another machine.

use std::fs;

use anyhow::Result;
use xtask::Service;

use crate::{
    Tests, add,
    binary::{User, eventually},
    support::{Login, Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        f6_a_remote_is_given_the_mounts_under_their_rules,
        f6_a_remote_gets_no_mount_unless_that_is_asked_for,
        f6_files_that_were_there_and_other_copies_are_left_alone,
        f6_names_like_our_temporary_files_are_never_lost,
        a_read_that_fails_half_way_is_an_error,
        f6_two_processes_take_turns_in_one_copy,
        f6_copies_in_two_directories_do_not_wait_for_each_other,
        f6_a_disk_keeps_its_modes_and_links,
        f6_git_never_sees_that_it_works_in_a_copy,
        a_command_may_empty_the_staging_directory,
    );
    add!(tests, Need::Shared(Service::Docker) => f6_a_disk_keeps_its_modes_and_links_in_busybox);
    add!(tests, Need::Shared(Service::LangsmithMock) => f6_langsmith_is_given_the_mounts_under_their_rules);
}

fn works_under_its_rules(user: User, backend: &str) -> Result<()> {
    let url = format!("sqlite:{}/f.db", fresh_dir().display());
    let store = User::new().with(&["--backend", &url]);
    for (path, text) in
        [("/.env", "SECRET\n"), ("/log", "1\n"), ("/run", "#!/bin/sh\necho ran\n"), ("/old", "")]
    {
        store.ok(&["write", path, text]);
    }
    let user = user.configured(&format!(
        "backend = '{backend}'\nconfine_commands = true\nmounts = {{'/m/' = '{url}'}}
        quotas = [{{path = '/m', max_file_bytes = 100}}]
        permissions = [{{operations = ['read', 'write'], paths = ['/m/**/.env'], mode = 'deny'}}]"
    ));
    let mut mcp = user.mcp();
    assert_eq!(
        mcp.script("m/run; ! grep -r SECRET m; echo 2 >> m/log; mkdir m/d; mv m/old m/d"),
        "ran\n"
    );
    assert_eq!(
        store.ok(&["glob", "*"]) + &store.ok(&["read", "/log"]),
        "/.env\n/d/old\n/log\n/run\n1\n2\n"
    );
    mcp.write("/m/log", "3\n");
    assert_eq!(mcp.script("cat m/log"), "3\n");
    let reply = mcp.execute("echo x > m/.env; seq 100 > m/log");
    assert!(reply.contains("/m/.env: permission denied") && reply.contains("/m/log: "), "{reply}");
    assert_eq!(mcp.script("cat m/log; test ! -e m/.env"), "3\n");
    mcp.script(r"mv m/run 'm/a\b'");
    assert!(mcp.read("/m/a\u{10fe5c}b").is_ok());
    mcp.script(r"rm 'm/a\b'");
    assert!(mcp.read("/m/run").is_err());
    // A machine that has been made anew looks the same.
    assert!(mcp.execute("rm -r m").contains("/m: is a mount, and its copy had gone"));
    assert_eq!(mcp.script("cat m/log"), "3\n");
    drop(mcp);
    assert_eq!(store.ok(&["read", "/.env"]), "SECRET\n");
    assert!(!user.project.join("m").exists());
    Ok(())
}

async fn f6_a_remote_is_given_the_mounts_under_their_rules(_: String) -> Result<()> {
    works_under_its_rules(User::new(), "remote:.?via=env")
}

async fn f6_names_like_our_temporary_files_are_never_lost(_: String) -> Result<()> {
    let url = format!("sqlite:{}/f.db", fresh_dir().display());
    let store = User::new().with(&["--backend", &url]);
    let names = ["0123456789abcdef", "copy", "lock.1", "notes.md", "tmp/a"];
    for name in names {
        store.ok(&["write", &format!("/.agentfs-{name}"), name]);
    }
    let mount = format!("/m/={url}");
    let user = User::new().with(&["--backend", "remote:.?via=env&mounts=sync", "--mount", &mount]);
    assert_eq!(user.ok(&["exec", "cat m/.agentfs-*"]).trim(), "notes.md");
    for name in names {
        assert_eq!(store.ok(&["read", &format!("/.agentfs-{name}")]).trim(), name);
    }
    Ok(())
}

async fn a_read_that_fails_half_way_is_an_error(_: String) -> Result<()> {
    let user = User::new().made_by(
        "echo text > a; mkdir bin; printf '#!/bin/sh\\nprintf te; exit 1' > bin/head; chmod +x bin/head",
    );
    let url = format!("remote:.?via=env PATH={}/bin:/usr/bin:/bin", user.project.display());
    let ran = user.with(&["--backend", &url]).run(&["read", "/a"]);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("could not be read whole"), "{ran:?}");
    Ok(())
}

async fn f6_two_processes_take_turns_in_one_copy(_: String) -> Result<()> {
    let mount = format!("/m/=sqlite:{}/f.db", fresh_dir().display());
    let user = User::new().with(&["--backend", "remote:.?via=env&mounts=sync", "--mount", &mount]);
    let mut first = user.spawn(&["exec", "echo precious > m/new; touch begun; sleep 2"]);
    eventually("the first command", || user.project.join("begun").exists());
    // The second spells the same root another way.
    let whole_path = format!("remote:{}?via=env&mounts=sync", user.project.display());
    let second = User::new().with(&["--backend", &whole_path, "--mount", &mount]);
    assert_eq!(second.ok(&["exec", "cat m/new"]), "precious\n");
    assert!(first.wait()?.success());
    assert_eq!(user.ok(&["read", "/m/new"]), "precious\n");
    Ok(())
}

async fn f6_copies_in_two_directories_do_not_wait_for_each_other(_: String) -> Result<()> {
    let layout = ["--backend", "remote:.?via=env&mounts=sync", "--mount", "/m/=sqlite:~/f.db"];
    let [one, other] = [(); 2].map(|()| User::new().with(&layout));
    let mut first = one.spawn(&["exec", "touch begun; until test -e go; do sleep .05; done"]);
    eventually("the first command", || one.project.join("begun").exists());
    let second = other.run(&["exec", "echo 1 > m/a"]);
    one.on_host("touch go");
    assert!(first.wait()?.success() && second.status == 0, "{second:?}");
    assert!(!other.project.join("m").exists());
    Ok(())
}

/// `user` has the directory `disk` mounted at `/m`, and commands find that at `dir`.
fn keeps_modes_and_links(user: User, dir: &str) {
    let user = user.made_by(
        "mkdir disk; cd disk; mkdir sub only; echo 1 > key; echo 2 > tool; echo 3 > sub/lib; echo 4 > fixed
        echo 5 > plain; chmod 600 key; chmod 750 tool; chmod 444 fixed; chmod 664 plain
        ln -s lib sub/link; ln -s tool old; ln -s \u{fffd} sub/odd; ln -s ../key only/link",
    );
    let on_disk = |script: &str| user.on_host(&format!("cd disk; {script}"));
    let mut mcp = user.clone().with(&["--mount", "/m/=disk:disk"]).mcp();
    let mut run = |script: &str| mcp.script(&format!("cd {dir}; {script}"));
    assert_eq!(run("stat -c %a key tool plain; cat sub/link only/link"), "600\n750\n664\n3\n1\n");
    run(
        "mv key key2; mv tool tool2; mv sub lib; chmod +x lib/lib; echo 6 >> plain; echo 7 > lib/link",
    );
    assert_eq!(
        on_disk(
            "stat -c %a key2 tool2 fixed plain lib/lib; readlink lib/link lib/odd; cat lib/lib; ls"
        ),
        "600\n750\n444\n664\n755\nlib\n\u{fffd}\n7\nfixed\nkey2\nlib\nold\nonly\nplain\ntool2\n"
    );
    run("rm old plain; ln -s 'a b' plain; echo 8 > old; chmod 640 tool2; ln -sfn fixed only/link");
    assert_eq!(
        on_disk("readlink plain only/link; stat -c '%F %a' tool2; cat old"),
        "a b\nfixed\nregular file 640\n8\n"
    );
    on_disk("chmod 700 key2; rm -r plain lib; ln -s key2 lib; ln -sfn ../old only/link");
    assert_eq!(run("stat -c %a key2; cat lib only/link; test ! -L plain"), "700\n1\n8\n");
}

async fn f6_a_disk_keeps_its_modes_and_links(_: String) -> Result<()> {
    keeps_modes_and_links(User::new().with(&["--backend", "remote:.?via=env&mounts=sync"]), "m");
    Ok(())
}

async fn f6_a_disk_keeps_its_modes_and_links_in_busybox(host: String) -> Result<()> {
    let user = User::new().reaching("busybox", &host).with(&["--backend", "docker:?image=busybox"]);
    keeps_modes_and_links(user, "/m");
    Ok(())
}

async fn f6_git_never_sees_that_it_works_in_a_copy(_: String) -> Result<()> {
    let user = User::new().made_by(
        "git init -q disk; cd disk; git config user.name A; git config user.email a@example.com
        echo 1 > run; chmod +x run; ln -s run link; git add -A; git commit -qm first",
    );
    let layout = ["--backend", "remote:.?via=env&mounts=sync", "--mount", "/m/=disk:disk"];
    let mut mcp = user.clone().with(&layout).mcp();
    assert_eq!(mcp.script("cd m; git status --short; echo 2 > junk"), "");
    mcp.script("cd m; git stash -qu");
    assert_eq!(user.on_host("ls disk"), "link\nrun\n");
    mcp.script("cd m; git stash pop -q");
    mcp.script("cd m; git clean -qfdx; rm run");
    assert_eq!(user.on_host("ls disk"), "link\n");
    mcp.script("cd m; git checkout -q .");
    assert_eq!(user.on_host("git -C disk status --short --ignored"), "");
    Ok(())
}

async fn a_command_may_empty_the_staging_directory(_: String) -> Result<()> {
    let user = User::new().made_by("mkdir staging");
    let url = format!("remote:.?via=env&staging={}/staging", user.project.display());
    let command = "echo before; sleep 0.2; rm -r staging/.agentfs-*; sleep 1.5; echo after";
    assert_eq!(user.with(&["--backend", &url]).ok(&["exec", command]), "before\nafter\n");
    Ok(())
}

async fn f6_langsmith_is_given_the_mounts_under_their_rules(url: String) -> Result<()> {
    let user = User::new().logged_in(&Login::parse(&url));
    let backend = format!("langsmith://box{}", user.project.display());
    works_under_its_rules(user, &backend)
}

async fn f6_a_remote_gets_no_mount_unless_that_is_asked_for(_: String) -> Result<()> {
    let user = User::new().with(&["--backend", "remote:.?via=env", "--mount", "/m=state:"]);
    let mut mcp = user.mcp();
    mcp.write("/m/f", "");
    assert_eq!(mcp.script("ls -A"), "");
    Ok(())
}

async fn f6_files_that_were_there_and_other_copies_are_left_alone(_: String) -> Result<()> {
    let user =
        User::new().with(&["--backend", "remote:.?via=env&mounts=sync", "--mount", "/m=state:"]);
    fs::create_dir(user.project.join("m"))?;
    std::os::unix::fs::symlink("elsewhere", user.project.join("m/theirs"))?;
    let (mut first, mut second) = (user.mcp(), user.mcp());
    first.write("/m/one", "1\n");
    assert!(first.execute("true").contains("already holds other files"));
    assert!(first.read("/m/theirs").is_err());
    fs::remove_file(user.project.join("m/theirs"))?;
    assert_eq!(first.script("ls m"), "one\n");

    second.write("/m/two", "2\n");
    assert_eq!(second.script("ls m"), "two\n");
    assert!(first.execute("ls m").starts_with("one\n"));
    assert!(first.read("/m/one").is_ok() && first.read("/m/two").is_err());
    Ok(())
}
