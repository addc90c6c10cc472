//! What goes wrong between us and a vendor, on their mocks.

use std::time::Instant;

use agentfs_core::{Backend, BackendExt, ErrorKind, ExecuteOptions, Executor, ReadOptions};
use agentfs_remote::{Hosted, Remote};
use anyhow::Result;
use serde_json::{Value, json};
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    support::{Login, Need, elsewhere::plan, unique},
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
        z6_a_sandbox_is_asked_for_again_and_only_one_is_made,
        z2_daytonas_own_timers_do_not_end_a_sandbox_in_use,
        z2_daytona_extends_an_owners_timeout_and_never_shortens_it,
        z6_daytona_gives_up_on_a_sandbox_that_finds_no_room,
        z2_e2b_keeps_the_files_past_the_plans_longest_run,
        z6_e2b_waits_out_a_gateways_errors,
    );
    add!(tests, Need::Shared(Service::LangsmithMock) => z6_langsmith_says_why_it_makes_no_sandbox);
}

/// The mock's own view of one sandbox.
struct Control(String);

impl Control {
    fn of(url: &str, id: &str) -> Self {
        Self(format!("{}/control/{}", Login::parse(url).endpoint, id.trim()))
    }

    async fn about(&self) -> Result<Value> {
        Ok(reqwest::get(&self.0).await?.json().await?)
    }

    async fn disturb(&self, what: &str) -> Result<()> {
        let request = reqwest::Client::new().post(format!("{}/{what}", self.0));
        request.send().await?.error_for_status()?;
        Ok(())
    }
}

struct Mock {
    vendor: &'static str,
    control: Control,
    fs: Remote,
    sandbox: Hosted,
}

impl Mock {
    async fn new(vendor: &'static str, url: &str) -> Result<Self> {
        let sandbox = plan(vendor, url, "base")?.build();
        let control = Control::of(url, &sandbox.id().await?);
        Ok(Self { vendor, control, fs: sandbox.remote().build(), sandbox })
    }

    /// How many requests reach the sandbox while `work` runs.
    async fn trips<T>(&self, work: impl Future<Output = agentfs_core::Result<T>>) -> Result<u64> {
        let count = async || anyhow::Ok(self.control.about().await?["requests"].as_u64().unwrap());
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
        mock.control.disturb(fault).await?;
        let command = format!("echo ran >> {fault}; seq 1000");
        let error = mock.fs.execute(&command, ExecuteOptions::new()).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{fault}: {error}");
        assert!(error.to_string().contains("carried out"), "{error}");
        assert_eq!(mock.fs.read_text(&format!("/workspace/{fault}")).await?, "ran\n");
        agentfs_kit::background::finished().await;
    }
    // One that was turned away is sent again, as is a read.
    mock.control.disturb("busy").await?;
    assert_eq!(
        mock.fs.execute("echo ran >> busy; cat busy", ExecuteOptions::new()).await?.output,
        "ran\n"
    );
    mock.control.disturb("cut").await?;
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
        mock.control.disturb("expire").await?;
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
        mock.control.disturb("pass").await?;
    }
    mock.control.disturb("busy").await?;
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
    is_refused(user("daytona"), "daytona:?image=python:3.13", "must be imported there first");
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

/// The mocks make a sandbox of this image for each new key, and lose the first answer.
async fn z6_a_sandbox_is_asked_for_again_and_only_one_is_made(url: String) -> Result<()> {
    for vendor in ["daytona", "e2b"] {
        let user = user_of(&url, vendor, "?image=unheard");
        assert_eq!(user.ok(&["exec", "pwd"]), "/workspace\n");
    }
    Ok(())
}

fn user_of(url: &str, vendor: &str, rest: &str) -> User {
    User::new().reaching(vendor, url).with(&["--backend", &format!("{vendor}:{rest}")])
}

async fn z2_daytonas_own_timers_do_not_end_a_sandbox_in_use(url: String) -> Result<()> {
    let mut mcp = user_of(&url, "daytona", "?image=brief").mcp();
    let id = mcp.script("sleep 4; echo $SANDBOX_ID");
    let about = Control::of(&url, &id).about().await?;
    assert_eq!((&about["lifetime"], &about["idle_seconds"]), (&json!(900), &Value::Null));
    Ok(())
}

async fn z2_daytona_extends_an_owners_timeout_and_never_shortens_it(url: String) -> Result<()> {
    let login = Login::parse(&url);
    for (owners, expected) in [(30, 900), (7200, 7200)] {
        let wanted = json!({"image": "base", "lifecycle_policy": {"timeout_seconds": owners}});
        let create = reqwest::Client::new().post(format!("{}/daytona/sandboxes", login.endpoint));
        let create = create.bearer_auth(&login.secret).header("idempotency-key", unique());
        let made: Value = create.json(&wanted).send().await?.json().await?;
        let id = made["id"].as_str().unwrap();
        user_of(&url, "daytona", &format!("//{id}")).ok(&["exec", "true"]);

        let control = Control::of(&url, id);
        let about = control.about().await?;
        assert_eq!(about["lifetime"], expected);
        assert!(about["seconds_left"].as_f64() > Some(f64::from(expected - 60)), "{about}");
        control.disturb("remove").await?;
    }
    Ok(())
}

async fn z6_daytona_gives_up_on_a_sandbox_that_finds_no_room(url: String) -> Result<()> {
    let started = Instant::now();
    let user = User::new().reaching("daytona", &url);
    is_refused(user, "daytona:?image=queued", "did not start (queue_timed_out)");
    assert!(started.elapsed().as_secs() < 60, "by the mock's clock, it waited for most of a day");
    Ok(())
}

async fn z2_e2b_keeps_the_files_past_the_plans_longest_run(url: String) -> Result<()> {
    let mut mcp = user_of(&url, "e2b", "").mcp();
    let id = mcp.script("echo before > log; echo $SANDBOX_ID");
    let control = Control::of(&url, &id);
    control.disturb("cap").await?;
    assert_eq!(mcp.script("echo after >> log; cat log"), "before\nafter\n");
    // This time, the first to come finds it not yet paused.
    control.disturb("cap").await?;
    let attached = user_of(&url, "e2b", &format!("//{}", id.trim()));
    assert_eq!(attached.ok(&["read", "/workspace/log"]), "before\nafter\n");
    assert_eq!(control.about().await?["retention"], 3600, "a paused one must not be kept for ever");
    Ok(())
}

async fn z6_e2b_waits_out_a_gateways_errors(url: String) -> Result<()> {
    let mut mcp = user_of(&url, "e2b", "").mcp();
    let id = mcp.script("echo $SANDBOX_ID");
    let control = Control::of(&url, &id);
    control.disturb("outage").await?;
    assert_eq!(user_of(&url, "e2b", &format!("//{}", id.trim())).ok(&["exec", "echo in"]), "in\n");
    control.disturb("outage").await?;
    assert_eq!(mcp.close(), "");
    assert_eq!(control.about().await?["alive"], false);
    Ok(())
}
