//! What goes wrong between us and a vendor, on their mocks.

use agentfs_core::{Backend, BackendExt, ErrorKind, ExecuteOptions, Executor, ReadOptions};
use agentfs_remote::{Hosted, Remote};
use anyhow::Result;
use serde_json::Value;
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    support::{Login, Need, elsewhere::plan},
};

pub(crate) fn register(tests: &mut Tests) {
    let need = Need::Shared(Service::VendorMocks);
    for vendor in ["e2b", "daytona", "agentcore"] {
        macro_rules! each {
            ($($test:ident),+) => {$(
                let run = async move |url: String| $test(Mock::new(vendor, &url).await?).await;
                tests.add(format!("vendors::{vendor}::{}", stringify!($test)), need, run);
            )+};
        }
        each!(
            z6_a_command_never_runs_twice,
            z7_a_read_or_an_edit_takes_one_or_two_round_trips,
            z6_a_token_that_has_expired_is_replaced,
            x1_the_longest_command_runs_whatever_its_quoting
        );
    }
    add!(tests, need =>
        z6_bad_input_is_named_and_no_secret_is,
        z1_a_sandbox_whose_user_cannot_make_the_workspace_takes_a_root,
        z6_daytona_asks_again_for_a_sandbox_and_gets_only_one,
    );
    add!(tests, Need::Shared(Service::LangsmithMock) => z6_langsmith_says_why_it_makes_no_sandbox);
}

struct Mock {
    vendor: &'static str,
    control: String,
    fs: Remote,
    sandbox: Hosted,
}

impl Mock {
    async fn new(vendor: &'static str, url: &str) -> Result<Self> {
        let sandbox = plan(vendor, url, "base")?.build();
        let control = format!("{}/control/{}", Login::parse(url).endpoint, sandbox.id().await?);
        Ok(Self { vendor, control, fs: sandbox.remote().build(), sandbox })
    }

    async fn disturb(&self, what: &str) -> Result<()> {
        reqwest::Client::new()
            .post(format!("{}/{what}", self.control))
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }

    /// How many requests reach the sandbox while `work` runs.
    async fn trips<T>(&self, work: impl Future<Output = agentfs_core::Result<T>>) -> Result<u64> {
        let count = async || -> Result<_> {
            let about: Value = reqwest::get(&self.control).await?.json().await?;
            Ok(about["requests"].as_u64().unwrap())
        };
        let before = count().await?;
        work.await?;
        Ok(count().await? - before)
    }
}

async fn z6_a_command_never_runs_twice(mock: Mock) -> Result<()> {
    let own = match mock.vendor {
        "daytona" => Some(("evict", ErrorKind::TooLarge)),
        "agentcore" => Some(("exception", ErrorKind::OutcomeUnknown)),
        _ => None,
    };
    let faults = [("cut", ErrorKind::OutcomeUnknown), ("gateway", ErrorKind::OutcomeUnknown)];
    for (fault, kind) in faults.into_iter().chain(own) {
        mock.disturb(fault).await?;
        let command = format!("echo ran >> {fault}; seq 1000");
        let error = mock.fs.execute(&command, ExecuteOptions::new()).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{fault}: {error}");
        assert!(error.to_string().contains("carried out"), "{error}");
        assert_eq!(mock.fs.read_text(&format!("/workspace/{fault}")).await?, "ran\n");
        agentfs_kit::background::finished().await;
    }
    // One that was turned away is sent again, as is a read.
    mock.disturb("busy").await?;
    assert_eq!(
        mock.fs.execute("echo ran >> busy; cat busy", ExecuteOptions::new()).await?.output,
        "ran\n"
    );
    mock.disturb("cut").await?;
    assert_eq!(mock.fs.read_text("/workspace/busy").await?, "ran\n");
    Ok(mock.sandbox.close().await?)
}

async fn z7_a_read_or_an_edit_takes_one_or_two_round_trips(mock: Mock) -> Result<()> {
    let Mock { fs, .. } = &mock;
    for (name, lines, read_trips) in [("small", 10, 1), ("medium", 30_000, 1), ("large", 60_000, 2)]
    {
        let path = format!("/workspace/{name}");
        fs.execute(
            &format!("seq {lines} > {path}; echo old >> {path}; seq 3 >> {path}"),
            ExecuteOptions::new(),
        )
        .await?;
        assert_eq!(
            mock.trips(fs.read(&path.parse()?, ReadOptions::new())).await?,
            read_trips,
            "{name}"
        );
        assert_eq!(mock.trips(fs.replace(&path, "old", "重排")).await?, 2, "{name}");
        let check = format!("{{ seq {lines}; echo 重排; seq 3; }} | cmp - {path}");
        assert_eq!(fs.execute(&check, ExecuteOptions::new()).await?.exit_code, 0, "{name}");
    }
    Ok(mock.sandbox.close().await?)
}

async fn z6_a_token_that_has_expired_is_replaced(mock: Mock) -> Result<()> {
    for count in ["1\n", "2\n"] {
        mock.disturb("expire").await?;
        let ran = mock.fs.execute("echo >> runs; wc -l < runs", ExecuteOptions::new()).await?;
        assert_eq!(ran.output, count);
    }
    Ok(mock.sandbox.close().await?)
}

async fn x1_the_longest_command_runs_whatever_its_quoting(mock: Mock) -> Result<()> {
    let command =
        format!("printf %s \"{}\" | wc -c; ls -A ~ /tmp | grep -c agentfs", "'".repeat(99_000));
    // It is turned away once, after its upload. AgentCore's mock gives a fault to an upload too.
    if mock.vendor == "agentcore" {
        mock.disturb("pass").await?;
    }
    mock.disturb("busy").await?;
    // All that is left in the staging directory is this command's own.
    let ran = mock.fs.execute(&command, ExecuteOptions::new()).await?;
    assert_eq!(ran.output, if mock.vendor == "agentcore" { "99000\n3\n" } else { "99000\n1\n" });
    Ok(mock.sandbox.close().await?)
}

const WRONG: &str = "wrong-key-0123456789";

#[track_caller]
fn is_refused(user: User, url: &str, cause: &str) {
    let ran = user.with(&["--backend", url]).run(&["exec", "true"]);
    assert!(ran.status != 0 && ran.stderr.contains(cause), "{url}: {ran:?}");
    for secret in [WRONG, "hush0", "expired-token", "127.0.0.1"] {
        assert!(!ran.stderr.contains(secret), "{url}: {ran:?}");
    }
}

async fn z6_bad_input_is_named_and_no_secret_is(url: String) -> Result<()> {
    let user = |vendor| User::new().reaching(vendor, &url);
    for (vendor, key, good, option) in [
        ("e2b", "E2B_API_KEY", "e2b:", "template"),
        ("daytona", "DAYTONA_API_KEY", "daytona:?image=base", "image"),
        ("agentcore", "AWS_SECRET_ACCESS_KEY", "agentcore:", "interpreter"),
    ] {
        is_refused(user(vendor).env(key, ""), good, key);
        is_refused(user(vendor).env(key, WRONG), good, "refused the key");
        is_refused(user(vendor), &format!("{vendor}:?{option}=missing"), "'missing' was not found");
        is_refused(user(vendor), &format!("{vendor}:?{option}=quota"), "the account has its most");
        is_refused(user(vendor), &format!("{vendor}://a%2F..%2Fb"), "only letters, digits");
        is_refused(user(vendor), &format!("{vendor}:name"), &format!("or {vendor}://NAME"));
    }
    is_refused(user("e2b"), "e2b:?lifetime=7200", "cannot be more than 1 hour");
    is_refused(user("e2b"), "e2b:?root=relative", "absolute path");
    is_refused(user("daytona"), "daytona:", "no default image");
    is_refused(user("daytona"), "daytona:?image=broken", "did not start (the image has no layers)");
    is_refused(user("agentcore"), "agentcore:?lifetime=30000", "28,800 seconds");
    is_refused(user("agentcore").env("AWS_REGION", ""), "agentcore:", "region");
    is_refused(
        user("agentcore").env("AWS_SESSION_TOKEN", "expired-token"),
        "agentcore:",
        "token is expired",
    );
    Ok(())
}

async fn z6_langsmith_says_why_it_makes_no_sandbox(url: String) -> Result<()> {
    let user = || User::new().reaching("langsmith", &url);
    is_refused(user().env("LANGSMITH_API_KEY", WRONG), "langsmith:", "refused the key");
    is_refused(user(), "langsmith:?snapshot=missing", "'missing' was not found");
    is_refused(user(), "langsmith:?snapshot=quota", "the account has its most");
    Ok(())
}

async fn z1_a_sandbox_whose_user_cannot_make_the_workspace_takes_a_root(url: String) -> Result<()> {
    let user = User::new().reaching("agentcore", &url);
    is_refused(user.clone(), "agentcore:?interpreter=locked", "such as root=/tmp/agent");
    let mut mcp = user.with(&["--backend", "agentcore:?interpreter=locked&root=/tmp/agent"]).mcp();
    mcp.write("/a", "text\n");
    assert_eq!(mcp.script("pwd; cat a"), "/tmp/agent\ntext\n");
    Ok(())
}

/// The mock makes a sandbox of this image for each new key, and cuts its answer.
async fn z6_daytona_asks_again_for_a_sandbox_and_gets_only_one(url: String) -> Result<()> {
    let sandbox = plan("daytona", &url, "unheard")?.build();
    assert_eq!(
        sandbox.remote().build().execute("pwd", ExecuteOptions::new()).await?.output,
        "/workspace\n"
    );
    Ok(sandbox.close().await?)
}
