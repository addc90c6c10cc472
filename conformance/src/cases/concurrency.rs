use agentfs_core::{BackendExt, Capability, DeleteOptions, Precondition, Result, WriteOptions};

use crate::{
    case::{DELETE, Need},
    fixture::{Fixture, p},
};

/// Runs `count` tasks at once, and gives their answers in order.
async fn race<T, F>(
    fs: &Fixture,
    count: usize,
    task: impl Fn(Fixture, usize) -> F,
) -> Vec<Result<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let tasks: Vec<_> = (0..count).map(|n| tokio::spawn(task(fs.clone(), n))).collect();
    futures::future::try_join_all(tasks).await.unwrap()
}

fn winners<T>(answers: &[Result<T>]) -> Vec<usize> {
    (0..answers.len()).filter(|n| answers[*n].is_ok()).collect()
}

cases!(
    #[rules(E4)]
    async fn concurrent_edits_and_appends_each_apply_once(fs: Fixture) {
        fs.write_text("/a", "TOP\n").await?;
        let answers = race(&fs, 8, |fs, task| async move {
            for n in 0..5 {
                match task % 2 {
                    0 => drop(fs.replace("/a", "TOP\n", &format!("TOP\n{task}-{n}\n")).await?),
                    _ => drop(fs.append_text("/a", &format!("{task}-{n}\n")).await?),
                }
            }
            Ok(())
        });
        answers.await.into_iter().collect::<Result<()>>()?;
        let text = fs.read_text("/a").await?;
        let mut lines: Vec<_> = text.lines().skip(1).collect();
        lines.sort_unstable();
        assert_eq!(lines, (0..40).map(|n| format!("{}-{}", n / 5, n % 5)).collect::<Vec<_>>());
    }

    #[rules(W3)]
    async fn one_of_many_writers_on_one_version_wins(fs: Fixture) {
        let mut precondition = Precondition::Absent;
        for round in 0..4 {
            let answers = race(&fs, 8, |fs, task| {
                let options = WriteOptions::new().precondition(precondition.clone());
                async move { fs.write(&p("/a"), &format!("{round} {task}"), options).await }
            })
            .await;
            let [winner] = winners(&answers)[..] else {
                panic!("not exactly one winner: {answers:?}")
            };
            assert_eq!(fs.read_text("/a").await?, format!("{round} {winner}"));
            precondition = Precondition::Matches(answers[winner].clone()?.version);
        }
    }

    #[rules(W2)]
    async fn a_reader_sees_a_file_wholly_old_or_wholly_new(fs: Fixture) {
        fs.write_text("/a", &"0".repeat(100_000)).await?;
        let answers = race(&fs, 4, |fs, task| async move {
            for _ in 0..8 {
                if task < 2 {
                    fs.write_text("/a", &task.to_string().repeat(100_000)).await?;
                } else {
                    let bytes = fs.read_bytes("/a").await?;
                    assert!(bytes.len() == 100_000 && bytes.iter().all(|byte| *byte == bytes[0]));
                }
            }
            Ok(())
        });
        answers.await.into_iter().collect::<Result<()>>()?;
    }

    #[rules(P3)]
    #[needs(Need::Has(Capability::AtomicTree))]
    async fn a_file_and_a_directory_cannot_both_win_a_path(fs: Fixture) {
        for round in 0..12 {
            let write = |fs: Fixture, task: usize| async move {
                fs.write_text(&format!("/r{round}{}", ["", "/below"][task]), "x").await
            };
            assert_eq!(winners(&race(&fs, 2, write).await).len(), 1);
        }
    }

    #[rules(W3)]
    #[needs(DELETE, Need::Has(Capability::AtomicDelete))]
    async fn a_delete_and_a_write_on_one_version_cannot_both_win(fs: Fixture) {
        for round in 0..12 {
            let seen =
                Precondition::Matches(fs.write_text("/a", &round.to_string()).await?.version);
            let answers = race(&fs, 2, |fs, task| {
                let seen = seen.clone();
                async move {
                    match task {
                        0 => fs
                            .delete(&p("/a"), DeleteOptions::new().precondition(seen))
                            .await
                            .map(drop),
                        _ => fs
                            .write(&p("/a"), "new", WriteOptions::new().precondition(seen))
                            .await
                            .map(drop),
                    }
                }
            })
            .await;
            assert_eq!(winners(&answers), [usize::from(fs.exists("/a").await?)]);
        }
    }
);
