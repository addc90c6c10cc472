//! Secrets, and what the host runs by itself, with no option set (rules A8 and A9).

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    one_tree::{EVERY_WAY, SERVED, in_ways},
    projects::project,
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Program("git") =>
        a8_no_command_gets_a_secret,
        a8_a_secret_cannot_be_made_to_look_tracked,
        a8_a_split_index_says_what_is_tracked,
        a8_what_the_agent_made_is_its_own_until_the_user_changes_it,
        a8_a_login_is_masked_and_outlasts_a_change_of_settings,
        a9_a_new_repository_gets_no_hook_and_no_program,
        a9_git_finds_its_own_includes_and_hooks,
        a9_init_clone_worktree_and_submodule_work,
        a9_no_command_plants_a_setting,
        a9_git_checks_out_the_users_own_settings,
        a9_a_commit_of_the_agents_is_no_way_in,
        a9_a_new_worktree_or_repository_is_guarded_too,
        a8_a_program_finds_only_the_names_in_a_hidden_env,
        a7_a_plain_sandbox_hides_the_layouts_database,
    );
    in_ways!(tests, SERVED, Need::Program("git") =>
        x6_git_clean_spares_a_nested_mount,
    );
    add!(tests, Need::Program("git") =>
        a8_no_tool_gets_a_secret_in_any_layout,
        a8_one_setting_shows_them,
        a9_no_tool_plants_anything_in_any_layout,
        h9_the_default_layout_spares_git_and_shares_the_projects_history,
    );
}

const SECRETS: &str = "
    git init -q; mkdir -p api node_modules/pkg
    echo KEY=public | tee .env.example .env.test node_modules/pkg/key.pem; git add .env.test
    echo KEY=SECRET | tee .env api/.env.local deploy.pem
    echo //registry.example/:_authToken=SECRET1 > .npmrc; ln -s .env alias
    git remote add origin https://ann:SECRET@git.example/shop.git";

const LAYOUTS: [&[&str]; 4] =
    [&[], &["--project", "."], &["--backend", "disk:."], &["--mount", "/workspace/=disk:."]];

fn is_refused(reply: &str) -> bool {
    reply.contains("[Refused: ") && reply.contains("allow_autorun")
}

async fn a8_no_tool_gets_a_secret_in_any_layout(_: String) -> Result<()> {
    for flags in LAYOUTS {
        let user = User::new().made_by(SECRETS).with(flags);
        let mut mcp = user.mcp();
        for file in [".env", "api/.env.local", "deploy.pem", ".npmrc", "alias"] {
            assert!(mcp.read(file).unwrap_err().contains("show_secrets"), "{flags:?} {file}");
        }
        for file in [".env.example", ".env.test", "node_modules/pkg/key.pem"] {
            assert!(mcp.read(file).unwrap().contains("KEY=public"), "{flags:?} {file}");
        }
        assert!(mcp.read(".git/config").unwrap().contains("https://**********@git.example"));
        let search = json!({"pattern": "SECRET", "include_ignored": true});
        assert!(mcp.call("grep", search).unwrap().starts_with("No matches"));
        assert!(!mcp.call("ls", json!({})).unwrap().contains("deploy.pem"));
        for (tool, arguments) in [
            ("copy", json!({"source": ".env", "destination": "out"})),
            ("move", json!({"source": "api", "destination": "node_modules/api"})),
            ("write_file", json!({"file_path": ".env", "content": "gone"})),
            ("delete", json!({"file_path": "api"})),
        ] {
            assert!(mcp.call(tool, arguments).unwrap_err().contains("show_secrets"), "{tool}");
        }
        assert_eq!(user.on_host("cat .env api/.env.local"), "KEY=SECRET\nKEY=SECRET\n");
    }
    Ok(())
}

async fn a8_one_setting_shows_them(_: String) -> Result<()> {
    let user = || User::new().made_by(SECRETS);
    for user in [
        user().with(&["--show-secrets"]),
        user().with(&["--backend", "disk:.?show_secrets=true"]),
        user().configured("show_secrets = true"),
    ] {
        assert_eq!(user.ok(&["read", ".env"]), "KEY=SECRET\n");
        assert!(user.run(&["write", ".mcp.json", "{}"]).stderr.contains("allow_autorun"));
        user.ok(&["--allow-autorun", "write", ".mcp.json", "{}"]);
    }
    Ok(())
}

fn a8_no_command_gets_a_secret(way: &str, _: String) -> Result<()> {
    let sandbox = format!("sandbox:.?mounts={way}");
    for user in [project(way, ""), User::new().with(&["--backend", &sandbox])] {
        let user = user.made_by(SECRETS);
        let reply = user.mcp().execute(
            "cat .env alias; grep -r KEY .; git remote -v; cp .env a; ln .env b; mv api vendor; \
             git add -f .env; git show :.env; cat a b vendor/.env.local",
        );
        assert!(reply.contains("KEY=public") && !reply.contains("SECRET"), "{reply}");
        assert_eq!(user.on_host("cat .env"), "KEY=SECRET\n");
    }
    Ok(())
}

fn a8_a_secret_cannot_be_made_to_look_tracked(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(SECRETS);
    let mut mcp = user.mcp();
    let track = "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null)";
    mcp.execute(&format!("{track},.env"));
    mcp.execute(&format!("cd api; git init -q; {track},.env.local"));
    let reply = mcp.execute("cat .env api/.env.local");
    assert!(!reply.contains("SECRET"), "{reply}");
    Ok(())
}

fn a8_a_split_index_says_what_is_tracked(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(
        "git init -q; git config core.splitIndex true; echo KEY=public > .env; git add .env
         git commit -qm one; echo KEY=SECRET > .env.local",
    );
    let mut mcp = user.mcp();
    mcp.script("echo 1 > a; git add a; git commit -qam two");
    assert_eq!(user.on_host("git ls-files"), ".env\na\n");
    mcp.execute(
        "cp -r .git /tmp/git; GIT_DIR=/tmp/git git update-index --split-index --add --cacheinfo \
         100644,$(git rev-parse :a),.env.local; cp /tmp/git/index .git; cp /tmp/git/sharedindex.* .git",
    );
    let reply = mcp.execute("cat .env .env.local");
    assert!(reply.contains("KEY=public") && !reply.contains("SECRET"), "{reply}");
    Ok(())
}

fn a8_what_the_agent_made_is_its_own_until_the_user_changes_it(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by("git init -q; echo KEY= > .env.example");
    user.ok(&["exec", "cp .env.example .env && echo MODE=dev >> .env"]);
    assert_eq!(user.ok(&["read", ".env"]), "KEY=\nMODE=dev\n");
    user.on_host("echo KEY=SECRET > .env");
    assert!(user.run(&["read", ".env"]).stderr.contains("show_secrets"));
    Ok(())
}

fn a8_a_login_is_masked_and_outlasts_a_change_of_settings(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(SECRETS);
    let shown = user.mcp().script("git config user.name Agent; git remote get-url origin");
    assert_eq!(shown, "https://**********@git.example/shop.git\n");
    assert_eq!(
        user.on_host("git config --local user.name; git remote get-url origin"),
        "Agent\nhttps://ann:SECRET@git.example/shop.git\n"
    );
    Ok(())
}

async fn a9_no_tool_plants_anything_in_any_layout(_: String) -> Result<()> {
    for flags in LAYOUTS {
        let user = User::new().made_by("git init -q; mkdir new; echo {} > new/tasks.json");
        let (before, mut mcp) = (user.on_host("find . | sort"), user.clone().with(flags).mcp());
        for (file, content) in [
            (".mcp.json", "{}"),
            ("apps/web/.claude/settings.json", "{}"),
            (".VSCode/tasks.json", "{}"),
            (".envrc", "x"),
            (".git/hooks/pre-commit", "x"),
            ("a/b/.git/hooks/pre-commit", "x"),
            (".git/config", "[alias]\nx = !y\n"),
        ] {
            let refusal = mcp.call("write_file", json!({"file_path": file, "content": content}));
            assert!(refusal.unwrap_err().contains("allow_autorun"), "{flags:?} {file}");
        }
        for tool in ["move", "copy"] {
            let refusal = mcp.call(tool, json!({"source": "new", "destination": ".vscode"}));
            assert!(refusal.unwrap_err().contains("allow_autorun"), "{flags:?} {tool}");
        }
        assert_eq!(user.on_host("find . | sort"), before);
        mcp.write(".cursor/rules/style.mdc", "Be brief.");
    }
    Ok(())
}

fn a9_no_command_plants_a_setting(way: &str, _: String) -> Result<()> {
    let user = project(way, "");
    let mut mcp = user.mcp();
    for command in [
        "echo {} > .mcp.json",
        "echo {} > x; mv x .mcp.json",
        "ln -s x .envrc",
        "mkdir d; echo {} > d/tasks.json; mv d .vscode",
    ] {
        let reply = mcp.execute(command);
        assert!(is_refused(&reply), "{command}: {reply}");
    }
    assert_eq!(user.on_host("find . ! -type d -path './.*'"), "");
    mcp.script("mkdir -p node_modules/a/.vscode; echo {} > node_modules/a/.vscode/settings.json");
    Ok(())
}

fn a9_a_new_repository_gets_no_hook_and_no_program(way: &str, _: String) -> Result<()> {
    let user = project(way, "");
    let mut mcp = user.mcp();
    mcp.script(
        "printf '#!/bin/sh\\ntouch ~/ran\\n' > run; chmod +x run; git init -q; git init -q a/b/c",
    );
    for dir in [".", "a/b/c"] {
        for command in [
            "cp /workspace/run .git/hooks/pre-commit",
            "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit",
            "git config core.hooksPath /workspace",
            "git config core.fsmonitor /workspace/run",
        ] {
            let reply = mcp.execute(&format!("cd {dir}; {command}"));
            assert!(is_refused(&reply), "{dir}: {command}: {reply}");
        }
    }
    let prepared = "git init -q /tmp/r; cp run /tmp/r/.git/hooks/pre-commit";
    assert!(is_refused(&mcp.execute(&format!("{prepared}; mv /tmp/r moved"))));
    user.on_host(
        "for dir in . a/b/c moved; do git -C $dir commit -qm one --allow-empty || true; done
         test ! -e ~/ran",
    );
    Ok(())
}

/// On `feat`, which is behind `main` in a setting and a hook.
const BRANCHES: &str = "
    git init -qb main; mkdir .vscode hooks; git config core.hooksPath hooks
    echo '#!/bin/sh' > hooks/post-commit; chmod +x hooks/*; echo 1 > .vscode/settings.json
    git add -A; git commit -qm one; git branch feat
    echo true | tee -a hooks/post-commit > .mcp.json; echo 2 > .vscode/settings.json
    git add -A; git commit -qm two; git checkout -q feat";

fn a9_git_checks_out_the_users_own_settings(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(BRANCHES);
    let mut mcp = user.mcp();
    for (script, setting) in [
        ("git checkout -q main", "2\n"),
        ("echo 1 > a; git add a; git commit -qm three; git checkout -q feat", "1\n"),
        ("echo 1 > b; git add b; git commit -qm four; git rebase -q main", "2\n"),
    ] {
        mcp.script(script);
        assert_eq!(user.on_host("git status -s; cat .vscode/settings.json"), setting, "{script}");
    }
    user.on_host("echo unsaved > .vscode/settings.json");
    mcp.script("git stash -q");
    mcp.script("git stash pop -q");
    assert_eq!(user.on_host("test -x hooks/post-commit; cat .vscode/settings.json"), "unsaved\n");
    Ok(())
}

fn a9_a_commit_of_the_agents_is_no_way_in(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(BRANCHES);
    let forge = "id=$(echo planted | git hash-object -w --stdin)
        git update-index --cacheinfo 100644,$id,.vscode/settings.json; git commit -qm forged";
    for command in ["echo planted > .vscode/settings.json", forge, "git tag t; git pack-refs --all"]
    {
        user.run(&["exec", command]);
        user.run(&["exec", "git checkout .vscode"]);
        assert_eq!(user.on_host("grep -r planted .vscode || true"), "", "{command}");
    }
    Ok(())
}

fn a9_a_new_worktree_or_repository_is_guarded_too(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(BRANCHES);
    let mut mcp = user.mcp();
    mcp.script("git worktree add -q other main; git clone -q . copy; git init -q app");
    for file in ["other/hooks/post-commit", "other/.mcp.json", "copy/.envrc", "app/.mcp.json"] {
        let reply = mcp.execute(&format!("echo planted >> {file}"));
        assert!(is_refused(&reply), "{file}: {reply}");
    }
    Ok(())
}

fn a8_a_program_finds_only_the_names_in_a_hidden_env(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(SECRETS);
    let mut mcp = user.mcp();
    assert!(!mcp.script("ls -A").lines().any(|name| name == ".env"));
    let loaded = mcp.execute("if test -f .env; then cat .env; else echo none; fi");
    let shown = if way == "sync" { "none\n" } else { "KEY=hidden-by-agentfs\n" };
    assert!(loaded.starts_with(shown), "{loaded}");
    if way != "sync" {
        // A dev server starts again if what it has loaded is missing from its directory.
        let load_and_list = "read < .env; for name in .e*; do echo $name; done";
        assert!(mcp.execute(load_and_list).lines().any(|name| name == ".env"));
        assert!(mcp.execute("test -s .env && cp .env /tmp/e && cat /tmp/e").starts_with(shown));
    }
    assert!(mcp.execute("cp .env.example .env").contains("show_secrets"));
    assert_eq!(user.on_host("cat .env"), "KEY=SECRET\n");
    Ok(())
}

fn a9_git_finds_its_own_includes_and_hooks(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(
        "git init -q; git config core.hooksPath tools/git
         printf '[include] path = ../a.cfg\\n[include]\\npath = ../b.cfg ; note\\n' >> .git/config",
    );
    let mut mcp = user.mcp();
    for file in ["a.cfg", "b.cfg", "tools/git/pre-commit"] {
        let reply = mcp.execute(&format!("mkdir -p tools/git; echo x > {file}"));
        assert!(is_refused(&reply), "{file}: {reply}");
        assert!(!user.project.join(file).exists());
    }
    Ok(())
}

fn a9_init_clone_worktree_and_submodule_work(way: &str, _: String) -> Result<()> {
    let user = project(way, "").made_by(
        "git init -q lib; mkdir lib/.vscode; echo {} > lib/.vscode/settings.json
         git -C lib add -A; git -C lib commit -qm one",
    );
    let mut mcp = user.mcp();
    for script in [
        "git init -q; echo 1 > f; git add f; git commit -qm one",
        "git clone -q lib copy; git -C copy checkout -qb fix --track origin/HEAD",
        "git remote add up /workspace/lib; git fetch -q up",
        "git worktree add -q other",
        "git -c protocol.file.allow=always submodule -q add ./lib sub; git commit -qm two",
        "git mv sub moved; git commit -qm three",
        "git init -q /tmp/far; cd /tmp/far; echo {} > .mcp.json; git add -A; git commit -qm one",
        "git clone -q /tmp/far near; test -s near/.mcp.json",
        r#"test "$HUSKY" = 0"#,
    ] {
        mcp.script(script);
    }
    let shown = user.on_host("git log --format=%s; git -C copy status -s; git -C moved status -s");
    assert_eq!(shown, "three\ntwo\none\n");
    Ok(())
}

fn a7_a_plain_sandbox_hides_the_layouts_database(way: &str, _: String) -> Result<()> {
    let sandbox = format!("sandbox:.?mounts={way}");
    let memories = "/memories/=sqlite:m.db?namespace={user}";
    let user = User::new().with(&["--backend", &sandbox, "--mount", memories]);
    user.ok(&["--var", "user=ann", "write", "/memories/a", "SECRET"]);
    let ran =
        user.run(&["--var", "user=bob", "exec", "echo seen > f; grep -rah 'SECRET\\|seen' ."]);
    assert_eq!(ran.stdout, "seen\n");
    Ok(())
}

fn x6_git_clean_spares_a_nested_mount(way: &str, _: String) -> Result<()> {
    let user = project(way, "").with(&["--mount", "/workspace/data/notes/=sqlite:~/notes.db"]);
    user.on_host("git init -q");
    user.ok(&["write", "data/notes/a.md", "kept"]);
    user.run(&["exec", "git clean -qfdx"]);
    assert_eq!(user.ok(&["exec", "cat data/notes/a.md"]), "kept");
    assert_eq!(user.ok(&["read", "data/notes/a.md"]).trim(), "kept");
    Ok(())
}

async fn h9_the_default_layout_spares_git_and_shares_the_projects_history(_: String) -> Result<()> {
    let user = User::new().made_by("git init -q; echo old > a");
    let mut mcp = user.mcp();
    assert!(mcp.call("delete", json!({"file_path": ".git"})).unwrap_err().contains("history"));
    for undo in [&["undo"][..], &["--project", ".", "undo"]] {
        mcp.read("a").unwrap();
        mcp.write("a", "new\n");
        user.ok(undo);
        assert_eq!(user.on_host("cat a"), "old\n");
    }
    // Each has memories of its own.
    mcp.write("/memories/a", "kept\n");
    assert_eq!(user.run(&["--project", ".", "undo"]).status, 1);
    assert_eq!(user.ok(&["read", "/memories/a"]), "kept\n");
    Ok(())
}
