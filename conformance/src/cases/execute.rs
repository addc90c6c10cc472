use std::time::Duration;

use agentfs_core::{BackendExt, ErrorKind::*, ExecuteOptions, Execution, Result};

use crate::{
    case::Need,
    fixture::{Fixture, fails, hiding},
};

async fn run(fs: &Fixture, command: &str, options: ExecuteOptions) -> Result<Execution> {
    fs.executor().unwrap().execute(command, options).await
}

/// The virtual path of a file in the directory where commands start.
fn in_working_dir(fs: &Fixture, name: &str) -> String {
    let executor = fs.executor().unwrap();
    let capabilities = fs.capabilities();
    let is_start =
        |mount: &&agentfs_core::Mount| executor.locate(mount) == Some(executor.working_dir());
    capabilities.mounts().iter().find(is_start).unwrap().path.dir_prefix() + name
}

cases!(
    #[rules(X1)]
    #[needs(Need::Executor)]
    async fn output_is_in_order_with_the_exit_code(fs: Fixture) {
        let ran =
            run(&fs, r"echo 1; echo 2 >&2; printf '3\377é'; cat; exit 7", ExecuteOptions::new())
                .await?;
        assert_eq!(ran, Execution::new("1\n2\n3\u{fffd}é", 7));
        assert_eq!(run(&fs, "kill -9 $$", ExecuteOptions::new()).await?.exit_code, 137);
    }

    #[rules(X1)]
    #[needs(Need::Executor)]
    async fn the_environment_holds_only_a_path(fs: Fixture) {
        let output = run(&fs, "env", ExecuteOptions::new()).await?.output;
        let names: Vec<_> =
            output.lines().filter_map(|line| Some(line.split_once('=')?.0)).collect();
        // A sandbox has a home of its own, and a shell sets the others itself.
        assert!(!names.contains(&"HOME") || output.contains("HOME=/tmp\n"));
        assert!(names.contains(&"PATH"));
        assert!(
            names.iter().all(|name| ["PATH", "HOME", "PWD", "OLDPWD", "SHLVL", "_"].contains(name)),
            "{names:?}"
        );
    }

    #[rules(X2)]
    #[needs(Need::Executor)]
    async fn a_timeout_gives_the_output_so_far_and_kills_the_group(fs: Fixture) {
        let command = "(sleep 2; echo alive > late) & echo started; sleep 600";
        let ran = run(&fs, command, ExecuteOptions::new().timeout(Duration::from_secs(1))).await?;
        assert_eq!(ran, Execution::new("started\n", 124).timed_out(true));
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert!(!fs.exists(&in_working_dir(&fs, "late")).await?);
        fails(
            InvalidInput,
            run(&fs, "true", ExecuteOptions::new().timeout(Duration::from_secs(3601))).await,
        );
    }

    #[rules(X2)]
    #[needs(Need::Executor)]
    async fn dropping_the_call_kills_the_command(fs: Fixture) {
        let has_started = async {
            while !fs.exists(&in_working_dir(&fs, "started")).await.unwrap() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        // Where commands work on a copy, their files do not show until they have ended.
        let has_started = tokio::time::timeout(Duration::from_secs(10), has_started);
        let script = ": > started; until [ -e go ]; do sleep 1; done; : > late";
        let command = run(&fs, script, ExecuteOptions::new());
        drop(futures::future::select(Box::pin(command), Box::pin(has_started)).await);
        run(&fs, "sleep 2; : > go; sleep 2", ExecuteOptions::new()).await?;
        assert!(fs.exists(&in_working_dir(&fs, "started")).await?);
        assert!(!fs.exists(&in_working_dir(&fs, "late")).await?);
    }

    #[rules(X2)]
    #[needs(Need::Executor)]
    async fn a_background_child_does_not_hold_up_the_reply(fs: Fixture) {
        let options = ExecuteOptions::new().timeout(Duration::from_secs(15));
        assert_eq!(
            run(&fs, "(sleep 20; echo late) & echo done", options).await?,
            Execution::new("done\n", 0)
        );
    }

    #[rules(X3)]
    #[needs(Need::Executor)]
    async fn long_output_keeps_its_head_and_tail(fs: Fixture) {
        let ran = run(&fs, "echo first; yes é | head -n 200000; echo last", ExecuteOptions::new())
            .await?;
        assert!(
            ran.truncated && (99_000..100_200).contains(&ran.output.len()),
            "{}",
            ran.output.len()
        );
        assert!(ran.output.starts_with("first\n") && ran.output.ends_with("é\nlast\n"));
        let whole =
            run(&fs, "yes | head -n 200000", ExecuteOptions::new().max_output_bytes(400_000))
                .await?;
        assert_eq!((whole.truncated, whole.output.len()), (false, 400_000));
    }

    #[rules(X4)]
    #[needs(Need::Executor)]
    async fn tools_and_commands_see_the_same_files(fs: Fixture) {
        fs.write_text(&in_working_dir(&fs, "in put"), "from a tool\n").await?;
        let command = format!(
            "cat '{}/in put'; echo from a command > output",
            fs.executor().unwrap().working_dir()
        );
        assert_eq!(run(&fs, &command, ExecuteOptions::new()).await?.output, "from a tool\n");
        assert_eq!(fs.read_text(&in_working_dir(&fs, "output")).await?, "from a command\n");
    }

    #[rules(A6)]
    #[needs(Need::Executor)]
    async fn a_command_under_a_filter_is_refused(fs: Fixture) {
        fails(Unsupported, run(&fs, "true", ExecuteOptions::new().context(hiding("/s"))).await);
    }
);
