//! The environment of a project's commands: its home, the user's caches, and their settings.

use std::{fs, time::Duration};

use anyhow::Result;
use serde_json::json;

use crate::{
    Tests, add,
    binary::User,
    one_tree::{EVERY_WAY, in_ways},
    projects::project,
    support::Need,
};

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        j6_the_home_lasts_and_is_the_projects_own,
        j7_a_package_reads_its_repository_without_the_secrets,
        j2_git_keeps_the_users_filters_and_tracks_a_branch,
    );
    add!(tests, Need::Program("bwrap") =>
        j6_no_link_in_the_home_leads_agentfs_to_the_host,
        j6_caches_are_read_and_added_to_and_never_change,
        j6_a_download_of_the_users_reaches_a_running_sandbox,
        j6_conda_has_its_indexes_unless_they_name_a_token,
        j6_two_processes_share_the_home_and_both_have_the_caches,
        j6_npm_installs_offline_from_the_users_cache,
        j6_registries_and_certificates_come_without_secrets,
        j4_a_directory_on_the_path_shows_only_its_programs,
        j4_a_version_manager_keeps_its_chosen_version,
        j6_the_host_name_and_services_resolve,
    );
}

/// The usual case, in which the project is inside the home.
fn at_home(way: &str, more: &str) -> User {
    let mut user = project(way, more);
    user.project = user.home.join("work/shop");
    fs::create_dir_all(&user.project).unwrap();
    user
}

fn j6_the_home_lasts_and_is_the_projects_own(way: &str, _: String) -> Result<()> {
    let user = at_home(way, "").made_by("mkdir ~/work/other; echo SECRET | tee ~/a > ../other/b");
    let home = user.home.display();
    assert_eq!(user.ok(&["exec", "echo 1 > ~/kept; echo $HOME"]), format!("{home}\n"));
    let mut mcp = user.mcp();
    assert_eq!(mcp.read(&format!("{home}/kept")).unwrap(), "1  1");
    let file = json!({"file_path": format!("{home}/written"), "content": "2\n"});
    assert!(!mcp.call("write_file", file).unwrap().contains("scratch"));
    assert_eq!(
        mcp.script("cat ~/kept ~/written; ls ~ ~/work -1 | grep -c other || :"),
        "1\n2\n0\n"
    );
    assert_eq!(mcp.script("grep -rl SECRET ~ || :; test ! -e ~/.local/share/agentfs"), "");
    assert!(!user.home.join("kept").exists() && !user.ok(&["log"]).contains("kept"));

    let mut other = user.clone();
    other.project = user.home.join("work/other");
    other.ok(&["exec", "test ! -e ~/kept"]);
    Ok(())
}

async fn j6_no_link_in_the_home_leads_agentfs_to_the_host(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by("mkdir ~/target; echo mine > ~/target/file");
    let home = user.home.display();
    let mut mcp = user.mcp();
    mcp.script(&format!(
        "cd; rm -r .config; for at in .config .cache go; do ln -s {home}/target $at; done
        ln -sf {home}/target/file .gitconfig; ln -s . self"
    ));
    assert!(mcp.execute("mv ~/work ~/moved").contains("busy"));
    for path in ["work", "self/work"] {
        let refusal = mcp.call("delete", json!({"file_path": format!("{home}/{path}")}));
        assert!(refusal.unwrap_err().contains("denied"), "{path}");
    }
    // Each of those links is now on the way to a mount point, or to a file of settings.
    user.on_host("mkdir -p ~/.cache/pip ~/go/pkg/mod; git config --global user.name Bo");
    let check = "test -d ~/go/pkg/mod; test ! -e ~/.cache/file; git config user.name";
    assert_eq!(user.ok(&["exec", check]), "Bo\n");
    mcp.close();
    assert_eq!(user.ok(&["exec", check]), "Bo\n");
    assert_eq!(user.on_host("ls -A ~/target; cat ~/target/file"), "file\nmine\n");
    Ok(())
}

async fn j6_caches_are_read_and_added_to_and_never_change(_: String) -> Result<()> {
    let elsewhere = crate::support::fresh_dir();
    let caches = format!(
        "~/.cache/{{pip,yarn,node/corepack,ms-playwright,puppeteer,Cypress}} ~/.npm/_cacache \
         ~/.local/share/pnpm/store ~/.cargo/registry ~/go/pkg/mod ~/.m2/repository \
         ~/.gradle/caches/modules-2 {}",
        elsewhere.display()
    );
    let user = at_home("auto", "").env("UV_CACHE_DIR", &elsewhere.to_string_lossy());
    let each = |script: &str| format!("for dir in {caches}; do {script}; done");
    user.on_host(&each("mkdir -p $dir; echo old | tee $dir/a > $dir/b"));
    user.on_host("echo SECRET | tee ~/.npm/log ~/.gradle/gradle.properties > ~/.cargo/credentials");
    user.ok(&["exec", &each("echo new >> $dir/a && mv $dir/b $dir/c || exit")]);

    let show = each("echo $(cat $dir/a; ls $dir)") + " | uniq";
    assert_eq!(user.on_host(&show), "old a b\n");
    let mut mcp = user.mcp();
    assert_eq!(mcp.script(&show), "old new a c\n");
    assert_eq!(mcp.script("grep -rl SECRET ~ || cat $UV_CACHE_DIR/c"), "old\n");
    let file = format!("{}/.cargo/registry/c", user.home.display());
    assert_eq!(mcp.read(&file).unwrap(), "1  old");
    mcp.write(&file, "tool\n");
    assert_eq!(mcp.script("cat ~/.cargo/registry/c"), "tool\n");
    assert_eq!(user.on_host(&show), "old a b\n");
    assert!(user.run(&["doctor"]).stdout.contains(&format!("{} (uv)", elsewhere.display())));
    Ok(())
}

async fn j6_a_download_of_the_users_reaches_a_running_sandbox(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by("mkdir -p ~/.cargo/registry");
    let mut mcp = user.mcp();
    mcp.script("test ! -e ~/.cargo/registry/crate");
    user.on_host("echo fetched > ~/.cargo/registry/crate");
    // The caches are refreshed at most once a second.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(mcp.script("cat ~/.cargo/registry/crate"), "fetched\n");
    Ok(())
}

async fn j6_conda_has_its_indexes_unless_they_name_a_token(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by(
        r#"cd; mkdir -p .{conda,mamba}/pkgs/cache; echo SECRET > .conda/pkgs/urls.txt
        echo '{"url": "https://own.invalid/open"}' > .conda/pkgs/cache/a.info.json
        echo '{"url": "https://own.invalid/t/SECRET/c"}' > .mamba/pkgs/cache/a.state.json"#,
    );
    let all = user.ok(&["exec", "grep -rh '' $(cut -d, -f2- <<<$CONDA_PKGS_DIRS | tr , ' ')"]);
    assert!(all.contains("own.invalid/open") && !all.contains("SECRET"), "{all}");
    Ok(())
}

async fn j6_two_processes_share_the_home_and_both_have_the_caches(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by("mkdir -p ~/.cache/uv; echo old > ~/.cache/uv/a");
    let (mut first, mut second) = (user.mcp(), user.mcp());
    first.script("echo shared > ~/f; echo first >> ~/.cache/uv/a");
    assert_eq!(
        second.script("echo second >> ~/.cache/uv/a; cat ~/f ~/.cache/uv/a"),
        "shared\nold\nsecond\n"
    );
    assert_eq!(first.script("cat ~/.cache/uv/a"), "old\nfirst\n");
    Ok(())
}

async fn j6_npm_installs_offline_from_the_users_cache(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by(
        r#"mkdir ~/package; cd ~; echo '{"name": "dep", "version": "1.0.0"}' > package/package.json
        echo 'module.exports = 42' > package/index.js; tar czf dep.tgz package
        npm cache add --offline ./dep.tgz
        hash=sha512-$(openssl dgst -sha512 -binary dep.tgz | base64 -w0); cd - >/dev/null
        echo '{"dependencies": {"dep": "1.0.0"}}' > package.json
        echo '{"lockfileVersion": 3, "packages": {"": '"$(cat package.json)"', "node_modules/dep":
            {"version": "1.0.0", "resolved": "https://registry.invalid/dep.tgz", "integrity": "'$hash'"}}}' > package-lock.json"#,
    );
    user.ok(&["exec", "npm ci"]);
    assert_eq!(user.on_host("node -p 'require(\"dep\")'"), "42\n");
    Ok(())
}

async fn j6_registries_and_certificates_come_without_secrets(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by(
        r#"cd; mkdir -p .config/{pip,uv,go} .m2; url=https://ann:SECRET@own.invalid
        printf "registry=$url/npm\n//own.invalid/:_authToken=SECRET\n" > .npmrc
        printf "[global]\nindex-url = $url/pip\n" > .config/pip/pip.conf
        printf "publish-token = 'SECRET'\n[[index]]\nurl = '$url/uv'\n" > .config/uv/uv.toml
        printf "GOPRIVATE=own.invalid/go\nGOAUTH=SECRET\n" > .config/go/env
        printf "channels:\n  - $url/conda\n  - https://own.invalid/t/SECRET/c\n" > .condarc
        echo "<settings><servers><server><password>SECRET</password></server></servers>
            <mirrors><mirror><url>$url/maven</url></mirror></mirrors></settings>" > .m2/settings.xml
        for kind in 'PRIVATE KEY:SECRET' CERTIFICATE:public; do
            printf -- "-----BEGIN ${kind%:*}-----\n${kind#*:}\n-----END ${kind%:*}-----\n"
        done > ca.pem"#,
    );
    let certificates = user.home.join("ca.pem").display().to_string();
    let user = user.env("SSL_CERT_FILE", &certificates);
    let user = user.env("UV_INDEX", "https://SECRET@own.invalid/index");
    let all = user.ok(&["exec", "env; grep -rh '' ~ $SSL_CERT_FILE"]);
    for path in ["npm", "pip", "uv", "go", "conda", "maven", "index"] {
        assert!(all.contains(&format!("own.invalid/{path}")), "{path}: {all}");
    }
    assert!(all.contains("CERTIFICATE-----\npublic\n") && !all.contains("SECRET"), "{all}");
    Ok(())
}

async fn j4_a_directory_on_the_path_shows_only_its_programs(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by(
        r#"cd; mkdir -p rails/{bin,lib,config} scripts/data env/{bin,lib,src}; : > env/pyvenv.cfg
        for file in rails/bin/one scripts/two env/bin/three; do echo 'echo ran' > $file; chmod +x $file; done
        echo SECRET | tee rails/{lib/a,config/key} scripts/{.env,data/a} env/{src/a,bin/postactivate} > env/bin/activate"#,
    );
    let path = format!("{0}/rails/bin:{0}/scripts:{0}/env/bin:/usr/bin:/bin", user.home.display());
    let ran = user.env("PATH", &path).ok(&["exec", "one; two; three; grep -rl SECRET ~ || :"]);
    assert_eq!(ran, "ran\nran\nran\n");
    Ok(())
}

async fn j4_a_version_manager_keeps_its_chosen_version(_: String) -> Result<()> {
    let user = at_home("auto", "").made_by(
        "mkdir -p ~/.pyenv/{shims,versions/3.1,cache}; cd ~/.pyenv; echo 3.1 > version
        echo 'ls ~/.pyenv/versions/$(cat ~/.pyenv/version)' > shims/python; chmod +x shims/python
        : > versions/3.1/chosen; : > cache/other",
    );
    let path = format!("{}/.pyenv/shims:/usr/bin:/bin", user.home.display());
    let ran = user.env("PATH", &path).ok(&["exec", "python; test ! -e ~/.pyenv/cache"]);
    assert_eq!(ran, "chosen\n");
    Ok(())
}

async fn j6_the_host_name_and_services_resolve(_: String) -> Result<()> {
    let user = project("auto", "");
    assert!(user.ok(&["exec", "getent hosts $(uname -n)"]).starts_with("127.0.0.1"));
    let lookup = "getent services ssh; getent protocols tcp; echo";
    assert_eq!(user.ok(&["exec", lookup]), user.on_host(lookup));
    Ok(())
}

fn j7_a_package_reads_its_repository_without_the_secrets(way: &str, _: String) -> Result<()> {
    let rule = "permissions = [{operations = ['read'], paths = ['/workspace/own'], mode = 'deny'}]";
    let mut user = at_home(way, rule).made_by(
        "git init -q; mkdir -p packages/{api,ui}; echo 1 | tee packages/api/f > packages/ui/f
        ln -s packages/api link; git add -A; git commit -qm one
        echo KEY=SECRET | tee .env packages/ui/.env > packages/api/own",
    );
    let top = user.project.display().to_string();
    user.project.push("packages/api");
    let mut mcp = user.mcp();
    let shown = mcp.script("echo 2 > f; cat ../ui/f; git log --format=%s; git diff --name-only");
    assert_eq!(shown, "1\none\npackages/api/f\n");
    let reply = mcp.execute("echo 2 > ../ui/f; cat ../../.env ../ui/.env ../../link/own");
    assert!(reply.contains("Read-only") && !reply.contains("SECRET"), "{reply}");
    assert_eq!(mcp.read(&format!("{top}/packages/ui/f")).unwrap(), "1  1");
    for path in [".env", "link/own"] {
        assert!(mcp.read(&format!("{top}/{path}")).unwrap_err().contains("denied"), "{path}");
    }
    assert!(user.run(&["doctor"]).stdout.contains(&format!("{top}, read-only")));

    fs::write(user.home.join("agentfs.toml"), "project.repository = false")?;
    user.ok(&["exec", "test ! -e ../ui"]);
    Ok(())
}

fn j2_git_keeps_the_users_filters_and_tracks_a_branch(way: &str, _: String) -> Result<()> {
    let user = at_home(way, "").made_by(
        "git config --global filter.upper.clean 'tr a-z A-Z'; mkdir -p ~/.config/git
        echo '*.txt filter=upper' > ~/.config/git/attributes
        git init -qb main ~/origin; git -C ~/origin commit -qm one --allow-empty; git clone -q ~/origin .",
    );
    let script =
        "git checkout -qb fix origin/main; echo a > f.txt; git add f.txt; git commit -qm two";
    assert_eq!(user.mcp().execute(script).trim(), "[exit code 0]");
    assert_eq!(
        user.on_host("git show :f.txt; git rev-parse --abbrev-ref @{u}"),
        "A\norigin/main\n"
    );
    Ok(())
}
