//! `--project`.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    confinement::try_to_reach_the_secret,
    one_tree::{EVERY_WAY, NO_ENV, SERVED, in_ways},
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        j2_a_virtualenv_from_the_host_runs_and_git_commits,
        j1_commands_work_at_the_real_path_and_links_hold_by_either_name,
        j2_a_worktree_that_a_command_adds_works_for_the_user,
        j2_a_worktree_commits_and_spares_the_others,
        j3_nothing_is_left_for_the_hosts_git_to_run,
        j3_everyday_git_works_though_its_settings_are_closed,
        j4_a_crate_and_an_npm_package_build_with_the_users_toolchains,
        x7_no_command_gets_a_denied_file_by_its_host_path,
    );
    in_ways!(tests, SERVED, Need::Nothing =>
        x7_a_refusal_inside_a_repository_leaves_it_whole,
    );
    add!(tests, Need::Program("bwrap") =>
        j1_the_tools_start_in_the_workspace_and_memories_are_the_projects_own,
        j4_toolchains_come_without_credentials_and_the_project_cannot_ask_for_more,
        j1_the_network_is_off_until_it_is_asked_for,
    );
    add!(tests, Need::Nothing => j5_too_wide_a_project_is_refused, j5_without_bubblewrap_the_file_tools_work);
}

pub(crate) fn project(way: &str, more: &str) -> User {
    let user = User::new().with(&["--project", "."]);
    let name = "[user]\nname = \"Ann \\\"A\\\" B\"\nemail = ann@example.com\n[credential]\nhelper = SECRET\n";
    fs::write(user.home.join(".gitconfig"), name).unwrap();
    user.configured(&format!("project.mounts = '{way}'\n{more}"))
}

fn j2_a_virtualenv_from_the_host_runs_and_git_commits(way: &str, _: String) -> Result<()> {
    let user = project(way, "");
    user.on_host(r#"git init -q; mkdir src; echo 'print("imported")' > src/lib.py
        mkdir -p ~/.config/git; printf '.venv\n__pycache__\n' > ~/.config/git/ignore
        python3 -m venv --without-pip .venv
        echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/editable.pth"
        printf '#!%s/.venv/bin/python\nimport lib' "$PWD" > .venv/bin/tool; chmod +x .venv/bin/tool"#,
    );
    let mut mcp = user.mcp();
    assert_eq!(
        mcp.script(". .venv/bin/activate; tool; git add -A; git commit -qm one"),
        "imported\n"
    );
    assert!(!mcp.script("git config --list").contains("SECRET"));
    let committed =
        user.on_host("git fsck --no-progress; git status -s; git show --name-only --format=%an");
    assert_eq!(committed, "Ann \"A\" B\n\nsrc/lib.py\n");
    Ok(())
}

fn j1_commands_work_at_the_real_path_and_links_hold_by_either_name(
    way: &str,
    _: String,
) -> Result<()> {
    let mut in_home = project(way, "");
    in_home.project = in_home.home.join("work/shop");
    fs::create_dir_all(&in_home.project)?;
    for user in [project(way, ""), in_home] {
        let (dir, mut mcp) = (user.project.display(), user.mcp());
        assert_eq!(mcp.script("pwd; cd /workspace; pwd -P"), format!("{dir}\n{dir}\n"));
        mcp.script("echo 1 > f; ln -s $PWD/f real; ln -s /workspace/f short; echo 2 > /scratch");
        for path in ["real", "short", &format!("{dir}/f")] {
            assert_eq!(mcp.read(path).unwrap(), "1  1", "{path}");
        }
        assert_eq!(mcp.read("/scratch").unwrap(), "1  2");
        assert_eq!(user.on_host("cat real"), "1\n");
        // A draft is never under the guard.
        if way == "guard" {
            continue;
        }
        let in_draft = user.ok(&["--draft", "d", "exec", "echo 3 > f; cat real; pwd"]);
        assert_eq!(in_draft + &user.on_host("cat f"), format!("3\n{dir}\n1\n"));
    }
    Ok(())
}

fn j2_a_worktree_that_a_command_adds_works_for_the_user(way: &str, _: String) -> Result<()> {
    let mut user = project(way, "");
    user.on_host(
        "git init -q main; cd main; git commit -qm one --allow-empty; git worktree add -q ../own",
    );
    let top = user.project.clone();
    for checkout in ["main", "own"] {
        user.project = top.join(checkout);
        user.ok(&["exec", &format!("git worktree add -q in-{checkout}")]);
        user.ok(&["exec", &format!("git -C in-{checkout} commit -qm two --allow-empty")]);
        assert_eq!(user.on_host(&format!("git -C in-{checkout} log --format=%s")), "two\none\n");
    }
    Ok(())
}

fn j2_a_worktree_commits_and_spares_the_others(way: &str, _: String) -> Result<()> {
    let main = "git init -q main; git -C main commit -qm one --allow-empty";
    for (make, repository, own) in [
        ("git -C main worktree add -q ../own; git -C main worktree add -q ../other", "main", "own"),
        (
            "git clone -q --bare main b; cd b; git worktree add -q own; git worktree add -q other",
            "b",
            "b/own",
        ),
    ] {
        let mut user = project(way, NO_ENV);
        user.on_host(&format!("{main}; {make}; echo SECRET | tee own/.env > other/.env"));
        let repository = user.project.join(repository);
        user.project.push(own);
        let mut mcp = user.mcp();
        let top =
            mcp.script("echo 1 > f; git add f; git commit -qm two; git rev-parse --show-toplevel");
        assert_eq!(Path::new(top.trim()), user.project);
        let reply = mcp.execute("git worktree prune --expire now; git config core.pager x; echo 'gitdir: /x' > .git; grep -r SECRET /git/");
        assert!(reply.contains("Refused: /git/config") && !reply.contains("SECRET"), "{reply}");
        let shown = user
            .on_host(&format!("git log --format=%s; git -C {repository:?} worktree list | wc -l"));
        assert_eq!(shown, "two\none\n3\n");
    }
    Ok(())
}

fn j3_nothing_is_left_for_the_hosts_git_to_run(way: &str, _: String) -> Result<()> {
    let user = project(way, "");
    user.on_host("git init -q; rm .git/hooks/*; echo true > .git/hooks/pre-push; git config include.path ../team.cfg; git init -q lib/inner; git -C lib/inner commit -qm one --allow-empty
        git -c protocol.file.allow=always submodule -q add ./lib/inner sub",
    );
    let settings = "find . -path '*.git*' \\( -name 'config*' -o -name commondir -o -path '*/hooks*' -o -name .git \\) \
                    -printf '%p %y %m\\n' -type f -exec cksum {} + | sort; ls";
    let (before, mut mcp) = (user.on_host(settings), user.mcp());
    for command in [
        "echo x > .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "rm .git/config",
        "mv .git/hooks /tmp/h; ln -s /tmp .git/hooks/post-commit",
        "echo /workspace/x > .git/commondir",
        "echo x > .git/config.worktree",
        "git -C sub config core.fsmonitor x",
        "echo x > .git/modules/sub/hooks/pre-commit",
        "echo 'gitdir: ../x' > sub/.git",
        "git -C lib/inner config core.fsmonitor x",
        "echo x > team.cfg",
    ] {
        let reply = mcp.execute(command);
        assert!(reply.contains("[Refused: "), "{command}: {reply}");
        assert_eq!(user.on_host(settings), before, "{command}");
    }
    assert!(
        mcp.call("write_file", json!({"file_path": ".git/hooks/pre-push", "content": ""})).is_err()
    );
    for path in [".git", ".git/objects", "lib"] {
        assert!(mcp.call("delete", json!({"file_path": path})).is_err(), "{path}");
    }
    mcp.script("git init -q new; git -C new config core.bare false; git checkout -qb config; : > .git/index.lock");
    mcp.call("delete", json!({"file_path": ".git/index.lock"})).unwrap();
    Ok(())
}

fn x7_a_refusal_inside_a_repository_leaves_it_whole(way: &str, _: String) -> Result<()> {
    let user = project(
        way,
        "quotas = [{path = '/workspace/.git/objects', max_file_bytes = 30000}]
        permissions = [{operations = ['write'], paths = ['/workspace/**/*.pack'], mode = 'deny'}]",
    );
    user.on_host(
        "git init -q; echo 1 > f; git add f; git commit -qm one; head -c 60000 /dev/urandom > f",
    );
    let check = "git fsck --no-progress --no-dangling; git log --all --format=%s; cksum f";
    let (before, mut mcp) = (user.on_host(check), user.mcp());
    for command in
        ["git gc -q", "git commit -qam two", "git stash -q", "tar cf .git/hooks/a f && rm f"]
    {
        assert!(mcp.execute(command).contains("[Refused: "), "{command}");
        assert_eq!(user.on_host(check), before, "{command}");
    }
    Ok(())
}

fn j3_everyday_git_works_though_its_settings_are_closed(way: &str, _: String) -> Result<()> {
    let user = project(way, NO_ENV);
    user.on_host(
        "git init -qb main; echo 0 | tee f > old; git add .; git commit -qm one
        git branch spare; git worktree add -q ~/other",
    );
    let mut mcp = user.mcp();
    mcp.script("git checkout -qb side; git rm -q old; echo side > f; git commit -qam side; git checkout -q main");
    mcp.script("echo main > f; git commit -qam two; git checkout -q side; git rebase -q main || test $? = 1");
    mcp.script("echo both > f; git add f; git rebase --continue; git checkout -q main");
    mcp.script("git merge -q side; git branch -qd side spare");
    // A refusal of something else must not leave git's own change half made.
    let reply = mcp.execute("git commit -qm three --allow-empty; git gc -q && echo packed; git config a.b c; echo > .env");
    assert!(reply.starts_with("packed\n") && reply.contains("/workspace/.env"), "{reply}");
    let shown = user.on_host(
        "git status -s; git log --format=%s; git for-each-ref --format='%(refname:short)'; ls",
    );
    let last = if way == "sync" { "" } else { "three\n" };
    assert_eq!(shown, format!("{last}side\ntwo\none\nmain\nother\nf\n"));
    Ok(())
}

fn j4_a_crate_and_an_npm_package_build_with_the_users_toolchains(
    way: &str,
    _: String,
) -> Result<()> {
    let mut user = project(way, "");
    for (name, dir) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let default = std::env::home_dir().unwrap().join(dir).display().to_string();
        user = user.env(name, &std::env::var(name).unwrap_or(default));
    }
    // These tests depend on fastrand, so it has been downloaded.
    user.on_host(
        r#"cargo init -q --lib --name small; echo 'fastrand = "2"' >> Cargo.toml
        echo '#[test] fn t() { assert_eq!(fastrand::u8(1..2), 1); }' > src/lib.rs
        cargo generate-lockfile -q --offline; cargo fetch -q --offline
        echo '{"scripts": {"test": "node -p 6*7"}}' > package.json"#,
    );
    let mut mcp = user.mcp();
    assert!(mcp.script("cargo test --lib").contains("1 passed"));
    assert_eq!(mcp.script("npm test --silent; git add -A; git commit -qm one"), "42\n");
    assert_eq!(user.on_host("git status -s; git log --format=%s"), "one\n");
    Ok(fs::remove_dir_all(&user.project)?)
}

fn x7_no_command_gets_a_denied_file_by_its_host_path(way: &str, _: String) -> Result<()> {
    try_to_reach_the_secret(&project(way, NO_ENV));
    Ok(())
}

async fn j1_the_tools_start_in_the_workspace_and_memories_are_the_projects_own(
    _: String,
) -> Result<()> {
    let user = project("auto", "");
    fs::write(user.project.join("long"), "line\n".repeat(500))?;
    let mut mcp = user.mcp();
    assert!(mcp.read("long").unwrap().ends_with("500  line"));
    assert_eq!(mcp.read(&format!("{}/long", user.project.display())), mcp.read("/workspace/long"));
    mcp.script("echo more >> long; echo learnt > /memories/notes");
    let stale = mcp.call("write_file", json!({"file_path": "long", "content": ""})).unwrap_err();
    assert!(stale.contains("changed"), "{stale}");
    mcp.call("move", json!({"source": "long", "destination": "moved"})).unwrap();
    assert_eq!(
        user.ok(&["read", "moved", "--offset", "500"]) + &user.ok(&["glob", "*"]),
        "more\n/workspace/moved\n"
    );

    assert_eq!(user.ok(&["read", "/memories/notes"]), "learnt\n");
    let mut elsewhere = user.clone();
    elsewhere.project = fresh_dir().join(user.project.file_name().unwrap());
    fs::create_dir(&elsewhere.project)?;
    assert_eq!(elsewhere.ok(&["exec", "ls /memories"]), "");
    Ok(())
}

async fn j4_toolchains_come_without_credentials_and_the_project_cannot_ask_for_more(
    _: String,
) -> Result<()> {
    let user = project("auto", "");
    user.on_host(r#"cd ~; mkdir -p .nvm/v1/{bin,lib/node_modules,etc} .cargo/{bin,registry} .local/{bin,lib,share/t/{bin,lib}} .ssh/{bin,lib}
        echo from-lib | tee .nvm/v1/lib/node_modules/text > .local/share/t/lib/text; : > .local/share/t/pyvenv.cfg
        printf '#!/bin/sh\nfind "$(dirname "$(realpath "$0")")/../lib" -name text | xargs cat' | tee .nvm/v1/bin/one > .local/share/t/bin/two
        chmod +x .nvm/v1/bin/one .local/share/t/bin/two; ln -s ~/.local/share/t/bin/two .local/bin
        echo SECRET | tee .nvm/v1/etc/npmrc .cargo/credentials.toml .local/share/keys .ssh/id > .ssh/bin/id
        printf '[registries.own]\nindex = "sparse+https://example.com/"\ntoken = "SECRET"' > .cargo/config.toml
        git init -q other; echo SECRET > other/.git/description; git -C other commit -qm one --allow-empty; git -C other worktree add -q ../w
        cd - >/dev/null; mkdir .venv; echo "home = $HOME/.ssh/bin" > .venv/pyvenv.cfg; ln -s ~/.ssh/bin .venv/bin; cp ~/w/.git .
        mkdir bin; printf '#!/bin/sh\ntouch ~/ran' | tee bin/git > bin/bwrap; chmod +x bin/*"#,
    );
    let (home, dir) = (user.home.display().to_string(), user.project.display().to_string());
    let path = format!(
        "{dir}/bin:{dir}/.venv/bin:{home}:{home}/.nvm/v1/bin:{home}/.cargo/bin:{home}/.local/bin:"
    );
    let user = user.env("PATH", &(path + &std::env::var("PATH")?)).env("TOKEN", "SECRET");
    let mut mcp = user.mcp();
    assert_eq!(
        mcp.script("one; two; grep -c example.com ~/.cargo/config.toml"),
        "from-lib\nfrom-lib\n1\n"
    );
    let reply = mcp
        .execute(&format!("env; grep -r SECRET {home} /tmp /git/; touch {home}/.nvm/v1/bin/new"));
    assert!(!reply.contains("SECRET") && reply.contains("Read-only"), "{reply}");
    assert_eq!(mcp.read(&format!("{home}/.nvm/v1/lib/node_modules/text")).unwrap(), "1  from-lib");
    assert!(mcp.read(&format!("{home}/.nvm/v1/etc/npmrc")).is_err());
    assert!(!Path::new(&home).join("ran").exists());
    Ok(())
}

async fn j1_the_network_is_off_until_it_is_asked_for(_: String) -> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let connect = format!(": < /dev/tcp/127.0.0.1/{}", listener.local_addr()?.port());
    let beside = fresh_dir();
    let user = project(
        "auto",
        &format!("project.env = {{GREETING = 'a & b'}}\nproject.programs = {beside:?}"),
    );
    let mut mcp = user.mcp();
    mcp.script(&format!("test -d ../{}/", beside.file_name().unwrap().display()));
    assert!(mcp.instructions.contains("no network") && mcp.execute(&connect).contains("refused"));
    let mut mcp = user.with(&["--network"]).mcp();
    assert!(!mcp.instructions.contains("no network"));
    assert_eq!(mcp.script(&format!("{connect}; echo $GREETING")), "a & b\n");
    Ok(())
}

async fn j5_too_wide_a_project_is_refused(_: String) -> Result<()> {
    let user = User::new();
    std::os::unix::fs::symlink(&user.home, user.project.join("link"))?;
    fs::write(user.project.join("own.toml"), "backend = 'state:'")?;
    fs::write(user.project.join("table.toml"), "project.network = true")?;
    for (flags, says) in [
        (&["--project", "/"][..], "home directory"),
        (&["--project", "~"], "home directory"),
        (&["--project", "link"], "home directory"),
        (&["--project", "link/.."], "home directory"),
        (&["--project", "none"], "cannot be opened"),
        (&["--project", "own.toml"], "not a directory"),
        (&["--project", ".", "--config", "own.toml"], "its own backend"),
        (&["--config", "table.toml"], "--project"),
        (&["--network"], "--project"),
    ] {
        let ran = user.run(&[flags, &["ls"]].concat());
        assert!(ran.status == 2 && ran.stderr.contains(says), "{flags:?}: {ran:?}");
    }
    Ok(())
}

async fn j5_without_bubblewrap_the_file_tools_work(_: String) -> Result<()> {
    let user = project("auto", "");
    user.on_host("git init -q");
    let mut mcp = user.clone().env("PATH", "/nowhere").mcp();
    mcp.write("a", "1");
    assert!(
        mcp.call("write_file", json!({"file_path": ".git/config", "content": "[core]\npager = x"}))
            .is_err()
    );
    assert!(mcp.call("execute", json!({"command": "true"})).is_err());
    assert!(mcp.close().contains("apt install bubblewrap") && user.project.join("a").exists());
    Ok(())
}
