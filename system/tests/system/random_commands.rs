//! Seeded scripts of shell commands, held against the same on a plain directory.

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use crate::{
    Tests,
    binary::{Mcp, User},
    history::{PICTURE, project},
    one_tree::{EVERY_WAY, NO_ENV, SERVED, confined, in_ways},
    support::Need,
};

const DESCRIBE: &str = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs -r grep -H ''; true";

pub(crate) fn register(tests: &mut Tests) {
    in_ways!(tests, EVERY_WAY, Need::Nothing =>
        x6_random_commands_leave_what_they_would_on_a_plain_disk,
        x7_random_moves_that_are_refused_lose_no_file,
        h5_undoing_random_work_to_any_step_gives_its_tree,
    );
    in_ways!(tests, SERVED, Need::Nothing =>
        y4_applying_random_work_gives_what_doing_it_directly_does,
    );
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(3, |cases| cases.parse().unwrap())
}

fn path(rng: &mut Rng) -> String {
    let names = (0..rng.usize(1..3)).map(|_| ["a", "b", "c"][rng.usize(..3)]);
    Vec::from_iter(names).join("/")
}

fn operation(rng: &mut Rng) -> String {
    let (one, other, text) = (path(rng), path(rng), rng.u8(..));
    match rng.u8(..12) {
        0 | 1 => format!("echo {text} > {one}"),
        2 => format!("echo {text} >> {one}"),
        3 | 4 => format!("mkdir -p {one}"),
        5 | 6 => format!("mv -T {one} {other}"),
        7 => format!("rm -r {one}"),
        // What a copy into itself takes depends on the order of a listing.
        8 if !other.starts_with(&one) => format!("cp -aT {one} {other}"),
        9 => format!("ln -sfT nowhere/{text} {one}"),
        10 => format!("chmod 7{}0 {one}", text % 8),
        _ => format!("sed -i s/1/x/ {one}"),
    }
}

fn script(rng: &mut Rng) -> String {
    let operations = Vec::from_iter((0..rng.usize(1..8)).map(|_| operation(rng)));
    format!("set +e; exec 2>/dev/null; {}; true", operations.join("; "))
}

fn x6_random_commands_leave_what_they_would_on_a_plain_disk(way: &str, _: String) -> Result<()> {
    for seed in seeds() {
        let (user, plain, mut rng) = (confined(way, NO_ENV), User::new(), Rng::with_seed(seed));
        let mut mcp = user.mcp();
        for _ in 0..20 {
            let script = script(&mut rng);
            // Some are another writer's.
            if rng.u8(..4) == 0 {
                user.on_host(&script)
            } else {
                mcp.script(&script)
            };
            let expected = plain.on_host(&format!("{script}; {DESCRIBE}"));
            assert_eq!(user.on_host(DESCRIBE), expected, "seed {seed}: {script}");
            if rng.bool() {
                assert_eq!(mcp.script(DESCRIBE), expected, "seed {seed}: {script}");
            }
        }
    }
    Ok(())
}

/// No step would lose a file on a plain disk. Whatever is called `c` may not be written.
fn x7_random_moves_that_are_refused_lose_no_file(way: &str, _: String) -> Result<()> {
    let rule =
        "permissions = [{operations = ['write'], paths = ['/workspace/**/c'], mode = 'deny'}]";
    let contents = "find . -type f | xargs cat | sort -u";
    for seed in seeds() {
        let (user, mut rng) = (confined(way, rule), Rng::with_seed(seed));
        let expected =
            user.on_host(&format!("mkdir a; echo 1 > a/a; echo 2 > a/b; echo 33 > b; {contents}"));
        let mut mcp = user.mcp();
        for _ in 0..20 {
            let mut script = String::new();
            for _ in 0..rng.usize(1..5) {
                let (from, to) = (path(&mut rng), path(&mut rng));
                let then = ["true", ": >", "mkdir", "ln -s nowhere"][rng.usize(..4)];
                script += &format!(
                    "test -s {to} -a -f {to} || {{ mv -T {from} {to} && {then} {from}; }}\n"
                );
            }
            mcp.execute(&script);
            assert_eq!(user.on_host(contents), expected, "seed {seed}: {script}");
        }
    }
    Ok(())
}

const PROJECT: &str = "git init -q --template=; printf 'c\\n*.o\\n' > .gitignore; mkdir -p a/c b
    echo 1 | tee a/a a/c/a b/b c a.o; chmod 755 a/a; ln -s ../a/a b/a";

/// A tool call or a command. Git is given a time, so that its commits are the same everywhere.
fn random_step(mcp: &mut Mcp, rng: &mut Rng, has_hard_links: bool) {
    let (one, other, text) = (path(rng), path(rng), format!("{}\n", rng.u8(..)));
    let commit = "export GIT_AUTHOR_DATE='@9 +0000' GIT_COMMITTER_DATE='@9 +0000'
        git init -q --template= && git add -A && git -c user.name=A -c user.email=a@b commit -qm x; rm .git/index";
    let (tool, arguments) = match rng.u8(..14) {
        0 => ("write_file", json!({"file_path": one, "content": text, "append": true})),
        1 => ("edit_file", json!({"file_path": one, "old_string": "1", "new_string": "x"})),
        2 => ("delete", json!({"file_path": one})),
        3 => ("move", json!({"source": one, "destination": other})),
        4 => ("copy", json!({"source": one, "destination": other})),
        5 => (
            "execute",
            json!({"command": format!("mkdir -p {one} && cd {one} && {{ {commit}; }}")}),
        ),
        6 => ("execute", json!({"command": format!("ln -sfrT {one} {other}")})),
        7 if has_hard_links => ("execute", json!({"command": format!("ln -T {one} {other}")})),
        _ => ("execute", json!({"command": script(rng)})),
    };
    let _ = mcp.call(tool, arguments);
}

fn h5_undoing_random_work_to_any_step_gives_its_tree(way: &str, _: String) -> Result<()> {
    for seed in seeds() {
        let (user, mut rng) = (project(way, ""), Rng::with_seed(seed));
        let (mut mcp, mut points) = (user.clone().made_by(PROJECT).mcp(), Vec::new());
        for step in 0..16 {
            if step % 2 == 0 {
                user.ok(&["mark", &format!("m{step}")]);
                points.push((format!("m{step}"), user.on_host(PICTURE)));
            }
            random_step(&mut mcp, &mut rng, true);
        }
        rng.shuffle(&mut points);
        for (mark, picture) in points {
            user.ok(&["undo", "--since", &mark]);
            assert_eq!(user.on_host(PICTURE), picture, "seed {seed}, {mark}");
        }
    }
    Ok(())
}

fn y4_applying_random_work_gives_what_doing_it_directly_does(way: &str, _: String) -> Result<()> {
    for seed in seeds() {
        let direct = project(way, "").made_by(PROJECT);
        let drafted = project(way, "").made_by(PROJECT).with(&["--draft", "try"]);
        let start = drafted.on_host(PICTURE);
        let seen = [&direct, &drafted].map(|user| {
            let (mut mcp, mut rng) = (user.mcp(), Rng::with_seed(seed));
            (0..20).for_each(|_| random_step(&mut mcp, &mut rng, way == "fuse"));
            mcp.script(PICTURE)
        });
        assert_eq!(seen[0], seen[1], "seed {seed}");
        assert_eq!(drafted.on_host(PICTURE), start, "seed {seed}");
        drafted.ok(&["apply"]);
        assert_eq!(drafted.on_host(PICTURE), direct.on_host(PICTURE), "seed {seed}");
    }
    Ok(())
}
