//! What a user gets with no option, and with options as people type them.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Tests, add,
    binary::User,
    one_tree::{EVERY_WAY, in_ways},
    replica::Replica,
    support::{Need, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        m13_a_relative_path_starts_in_the_workspace,
        m16_a_write_to_scratch_is_not_reported_as_saved,
        m12_a_save_that_the_model_has_not_read_is_kept,
        m1_delete_says_whether_it_can_be_undone,
        t2_a_guessed_encoding_is_told_and_can_be_set,
        s7_a_search_finds_look_alikes_and_dot_directories,
        a1_a_rule_as_people_type_it_denies_or_is_refused,
        a1_a_config_of_rules_adds_to_the_default_layout,
        a7_our_own_files_are_private,
        n5_a_variable_is_never_taken_literally_or_ignored,
        q3_a_server_with_no_token_makes_one,
        a_configs_paths_start_beside_it,
        a_quota_counts_only_what_can_be_changed,
        a_look_alike_in_a_setting_is_named,
    );
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        t4_too_large_a_copy_leaves_no_stub,
    );
    for (name, url) in [("disk", "disk:."), ("remote", "remote://DIR?via=env")] {
        let name = format!("defaults::{name}::s7_a_search_names_a_link_to_a_directory");
        tests.add(name, Need::Nothing, async move |_| a_search_names_a_link(url));
    }
}

fn call(user: &User, tool: &str, arguments: Value) -> String {
    user.ok(&["call", tool, &arguments.to_string()])
}

/// The message with which agentfs refuses to start.
#[track_caller]
fn refusal(user: &User) -> String {
    let ran = user.run(&["ls", "/"]);
    assert_eq!(ran.status, 2, "{ran:?}");
    ran.stderr
}

async fn m13_a_relative_path_starts_in_the_workspace(_: String) -> Result<()> {
    let user = User::new();
    user.mcp().write("a.md", "by a tool\n");
    user.ok(&["write", "b.md", "by hand\n"]);
    assert_eq!(user.on_host("cat a.md b.md"), "by a tool\nby hand\n");

    // A search with no path leaves no mount out, unless its glob is a relative path.
    user.ok(&["write", "/memories/docs/c.md", "by rote\n"]);
    user.ok(&["write", "docs/d.md", "by heart\n"]);
    assert_eq!(call(&user, "grep", json!({"pattern": "by "})).lines().count(), 4);
    assert_eq!(user.ok(&["glob", "**/*.md"]).lines().count(), 4);
    assert_eq!(user.ok(&["glob", "docs/*.md"]), "/workspace/docs/d.md\n");
    Ok(())
}

async fn m16_a_write_to_scratch_is_not_reported_as_saved(_: String) -> Result<()> {
    let user = User::new().made_by("echo 1 > a");
    let mut mcp = user.mcp();
    for (tool, arguments) in [
        ("write_file", json!({"file_path": "/report.md", "content": "a"})),
        ("edit_file", json!({"file_path": "/report.md", "old_string": "a", "new_string": "b"})),
        ("copy", json!({"source": "a", "destination": "/a"})),
    ] {
        let reply = mcp.call(tool, arguments).unwrap();
        assert!(reply.starts_with("In scratch only"), "{reply}");
    }
    for command in [["write", "/report.md", "a"], ["upload", "a", "/a"], ["copy", "a", "/a"]] {
        let ran = user.run(&command);
        assert!(ran.status != 0 && ran.stderr.contains("scratch"), "{ran:?}");
    }
    Ok(())
}

async fn m12_a_save_that_the_model_has_not_read_is_kept(_: String) -> Result<()> {
    let user = User::new().made_by("echo one > a");
    let mut mcp = user.mcp();
    mcp.read("a").unwrap();
    user.on_host("echo saved >> a");
    let stale = mcp.call("write_file", json!({"file_path": "a", "content": "two\n"}));
    assert!(stale.unwrap_err().contains("changed"));
    assert_eq!(user.on_host("cat a"), "one\nsaved\n");
    Ok(())
}

async fn m1_delete_says_whether_it_can_be_undone(_: String) -> Result<()> {
    let is_final = |user: User| user.ok(&["tools"]).contains("cannot be undone");
    assert!(!is_final(User::new()));
    assert!(is_final(User::new().with(&["--backend", "disk:."])));
    Ok(())
}

async fn t2_a_guessed_encoding_is_told_and_can_be_set(_: String) -> Result<()> {
    let user = User::new();
    let rows = "pen,12,0.50\n".repeat(2000);
    fs::write(user.project.join("a.csv"), [rows.as_bytes(), b"total,1,\xa30.50\n"].concat())?;
    let read = |encoding: Option<&str>| {
        call(&user, "read_file", json!({"file_path": "a.csv", "tail": 1, "encoding": encoding}))
    };
    let guessed = read(None);
    assert!(guessed.contains("£0.50") && guessed.contains("guess"), "{guessed}");
    let named = read(Some("windows-1250"));
    assert!(named.contains("Ł0.50") && !named.contains("guess"), "{named}");

    let append = json!({"file_path": "a.csv", "content": "£\n", "append": true});
    assert!(call(&user, "write_file", append).contains("guess"));

    let missed = call(&user, "grep", json!({"pattern": "Ł"}));
    assert!(missed.contains("guess") && missed.contains("a.csv"), "{missed}");
    let found = call(&user, "grep", json!({"pattern": "Ł", "encoding": "windows-1250"}));
    assert_eq!(found.trim(), "/workspace/a.csv");
    Ok(())
}

async fn s7_a_search_finds_look_alikes_and_dot_directories(_: String) -> Result<()> {
    for flags in [&[][..], &["--backend", "sqlite:a.db"]] {
        let user = User::new().with(flags);
        for (file, text) in [
            (".github/ci.yml", "Café Müller's"),
            ("cafe\u{301}.yml", "Cafe\u{301} Mu\u{308}ller's"),
            ("typeset.yml", "Café\u{a0}Müller’s"),
            ("other.yml", "Cafe Muller's"),
        ] {
            user.ok(&["write", file, text]);
        }
        let found = call(&user, "grep", json!({"pattern": "Café Müller's", "glob": "**/*.yml"}));
        assert!(found.lines().count() == 3 && !found.contains("other"), "{found}");
        assert_eq!(user.ok(&["grep", "Café Müller's"]).lines().count(), 3);
        assert!(call(&user, "glob", json!({"pattern": "café.*"})).contains("cafe\u{301}.yml"));

        let twin = user.mcp().call("write_file", json!({"file_path": "café.yml", "content": ""}));
        assert!(twin.unwrap_err().contains("looks the same"));

        // These are in neither normal form.
        user.ok(&["write", "\u{9df}.txt", "\u{9df} 5 \u{2126}"]);
        let found = user.ok(&["grep", "\u{9df} 5 \u{2126}", "--glob", "\u{9df}.*"]);
        assert_eq!(found.lines().count(), 1);
    }
    Ok(())
}

fn a_search_names_a_link(url: &str) -> Result<()> {
    let user = User::new()
        .made_by("mkdir app lib; echo needle | tee lib/a.txt app/b.txt; ln -s ../lib app/shared");
    let url = url.replace("DIR", user.project.to_str().unwrap());
    let user = user.with(&["--backend", &url]);
    for (tool, pattern) in [("grep", "needle"), ("grep", "absent"), ("glob", "*.txt")] {
        let reply = call(&user, tool, json!({"pattern": pattern, "path": "/app"}));
        assert!(reply.contains("Links were not followed: /app/shared"), "{reply}");
    }
    Ok(())
}

async fn a1_a_rule_as_people_type_it_denies_or_is_refused(_: String) -> Result<()> {
    let under_rule = |path: &str| {
        let user = User::new().made_by("mkdir pay; echo SECRET > pay/k");
        let path = path.replace("HOST", user.project.to_str().unwrap());
        user.configured(&format!(
            "permissions = [{{ operations = ['read'], paths = ['{path}'], mode = 'deny' }}]"
        ))
    };
    for path in ["/workspace/pay", "/workspace/pay/", "/workspace/Pay/**", "/**/pay"] {
        let ran = under_rule(path).run(&["read", "pay/k"]);
        assert!(ran.stderr.contains("permission denied"), "{path}: {ran:?}");
    }
    for (path, cause) in [
        ("HOST/pay/**", "\"/workspace/pay/**\""),
        ("/pay/**", "\"/workspace/pay/**\""),
        ("/pay/tmp", "\"/workspace/pay/tmp\""),
        ("/workspace/pay/** ", "space"),
        ("pay/**", "start with /"),
        ("/*.csv", "/**/*.csv"),
        ("~/shop/pay/**", "'~'"),
        ("/workspace\\pay\\**", "backslash"),
        ("/workspace/a, /workspace/pay", "list"),
        ("/workspace/{user}", "only in a namespace"),
    ] {
        let message = refusal(&under_rule(path));
        assert!(message.contains(cause), "{path}: {message}");
    }
    let overridden = User::new().configured(
        "permissions = [{ operations = ['read'], paths = ['/workspace/**'], mode = 'allow' },
                        { operations = ['read'], paths = ['/workspace/pay'], mode = 'deny' }]",
    );
    assert!(refusal(&overridden).contains("never apply"));
    Ok(())
}

async fn a1_a_config_of_rules_adds_to_the_default_layout(_: String) -> Result<()> {
    let user = User::new().configured(
        "permissions = [{ operations = ['write'], paths = ['/workspace/pay'], mode = 'deny' }]",
    );
    let mut mcp = user.mcp();
    mcp.write("/workspace/a", "kept\n");
    mcp.write("/memories/a", "kept\n");
    assert_eq!(user.on_host("cat a") + &user.ok(&["read", "/memories/a"]), "kept\nkept\n");
    Ok(())
}

async fn a_configs_paths_start_beside_it(_: String) -> Result<()> {
    let dir = fresh_dir();
    fs::create_dir(dir.join("files"))?;
    let toml =
        "audit.file = 'audit.jsonl'\nmounts = { '/m/' = 'sqlite:m.db', '/f/' = 'disk:files' }";
    fs::write(dir.join("a.toml"), toml)?;
    let user = User::new().with(&["--config", dir.join("a.toml").to_str().unwrap()]);
    user.ok(&["write", "/m/a", "1"]);
    user.ok(&["write", "/f/a", "1"]);
    assert!(["m.db", "files/a", "audit.jsonl"].iter().all(|name| dir.join(name).exists()));
    assert_eq!(user.on_host("ls -A"), "");

    // Beside this file is the whole home directory.
    assert!(
        refusal(&User::new().configured_exactly("backend = 'disk:.'")).contains("home directory")
    );
    Ok(())
}

async fn a7_our_own_files_are_private(_: String) -> Result<()> {
    let user = User::new().made_by("echo old > a");
    user.ok(&["write", "/memories/a", "1"]);
    user.ok(&["--thread", "t", "write", "/a", "1"]);
    user.ok(&["--project", ".", "write", "a", "1"]);
    user.ok(&["--project", ".", "write", ".env", "1"]);
    let user = user.configured_exactly("backend = 'sqlite:own.db'\naudit.file = 'own.jsonl'");
    user.ok(&["write", "/a", "1"]);
    assert_eq!(user.on_host("find ~/.local/share/agentfs ~/own.* -perm /077"), "");
    Ok(())
}

async fn n5_a_variable_is_never_taken_literally_or_ignored(_: String) -> Result<()> {
    for (url, cause) in [
        ("postgres://127.0.0.1:1/db?schema={tenant}&namespace=a", "only in a namespace"),
        ("sqlite:{tenant}.db", "only in a namespace"),
        ("sqlite:a.db?namespace={tenant}-{tenant}", "two variables"),
        ("sqlite:a.db?namespace=tenant", "nothing uses the variable"),
    ] {
        let message = refusal(&User::new().with(&["--backend", url, "--var", "tenant=acme"]));
        assert!(message.contains(cause), "{url}: {message}");
    }
    Ok(())
}

async fn a_quota_counts_only_what_can_be_changed(_: String) -> Result<()> {
    let user = User::new().made_by("mkdir ~/manual ~/own ~/own/fixed; seq 999 > ~/manual/a");
    let user = user.made_by("seq 999 > ~/own/fixed/a").configured_exactly(
        "mounts = { '/manual/' = 'disk:manual?read_only=true', '/own/' = 'disk:own' }
         permissions = [{ operations = ['write'], paths = ['/own/fixed'], mode = 'deny' }]
         quotas = [{ max_total_bytes = 10 }]",
    );
    user.ok(&["write", "/own/a", "123456"]);
    assert!(user.run(&["write", "/own/b", "123456"]).stderr.contains("quota"));

    let misplaced = User::new().configured("quotas = [{ path = '/docs', max_files = 1 }]");
    assert!(refusal(&misplaced).contains("\"/workspace/docs\""));
    Ok(())
}

async fn q3_a_server_with_no_token_makes_one(_: String) -> Result<()> {
    let replica = Replica::start(&User::new().made_by("printf hello > a"));
    assert_eq!(replica.caller("").get("/workspace/a").await, Err(401));
    let owner = replica.caller(&replica.made_token);
    assert_eq!(owner.get("/workspace/a").await, Ok("hello".into()));
    assert_eq!(owner.put("/workspace/b", "saved").await, 201);
    assert_eq!(owner.put("/b", "in memory").await, 202);

    let token = "a-token-of-our-own";
    let user = User::new()
        .made_by("printf hello > a")
        .configured(&format!("server.tokens = [{{ token = '{token}' }}]"));
    assert_eq!(Replica::start(&user).caller(token).get("/workspace/a").await, Ok("hello".into()));
    Ok(())
}

async fn a_look_alike_in_a_setting_is_named(_: String) -> Result<()> {
    for (toml, cause) in [("backend\u{a0}= 'state:'", "U+00A0"), ("backend = “state:”", "U+201C")]
    {
        let message = refusal(&User::new().configured(toml));
        assert!(message.contains(cause), "{message}");
    }
    let user = User::new().configured(
        "server.jwt = { issuer = 'i', audience = 'a', jwks = 'k.json', vars.user = 'sub' }",
    );
    let in_utf16 = "\u{feff}{\"keys\": []}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (keys, cause) in [(br#"{"keys": [{},]}"#.to_vec(), "comma"), (in_utf16, "has no")] {
        fs::write(user.home.join("k.json"), keys)?;
        let ran = user.run(&["serve", "--listen", "127.0.0.1:0"]);
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
    assert_eq!(User::new().feed(&["call", "ls", "-"], "\u{feff}{}".as_bytes()).status, 0);
    Ok(())
}

fn t4_too_large_a_copy_leaves_no_stub(way: &str, _: String) -> Result<()> {
    let sandbox = format!("sandbox:.?mounts={way}");
    let store = "/store/=sqlite:~/a.db?max_file_bytes=300000";
    let user =
        User::new().made_by("seq 99999 > big").with(&["--backend", &sandbox, "--mount", store]);
    assert!(user.mcp().execute("cp big /store/big").contains("[Refused: /store/big"));
    assert!(user.run(&["read", "/store/big"]).stderr.contains("not found"));
    Ok(())
}
