//! `log`, `mark`, `diff`, `undo`, `apply` and `discard`.

mod show;

use agentfs_config::Opened;
use agentfs_core::{Error, ErrorKind, VirtualPath};
use agentfs_history::{DiffOptions, Draft, History, Progress, Report, Steps, UndoOptions};
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::{
    args::{ChosenSteps, HistoryCommand, TypedPath},
    status::FAILED,
    terminal::Terminal,
};

fn history(opened: &Opened) -> Result<&History, Error> {
    let message =
        "this layout keeps no history. That takes --project, or [history] in a config file";
    opened.history.as_ref().ok_or_else(|| Error::new(ErrorKind::InvalidConfig, message))
}

fn draft(opened: &Opened) -> Result<&Draft, Error> {
    let message = "no draft is named. Add --draft NAME";
    opened.draft.as_ref().ok_or_else(|| Error::new(ErrorKind::InvalidConfig, message))
}

fn chosen(steps: ChosenSteps) -> Option<Steps> {
    match steps {
        ChosenSteps { since: Some(point), .. } => Some(Steps::since(&point)),
        ChosenSteps { step: Some(number), .. } => Some(Steps::One(number)),
        ChosenSteps { call, .. } => (!call.is_empty()).then_some(Steps::Calls(call)),
    }
}

/// Runs `work` with a bar, which draws only on a terminal.
async fn with_progress<T>(
    work: impl AsyncFnOnce(Progress) -> agentfs_core::Result<T>,
) -> Result<T> {
    let bar =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len}")?);
    let drawn = bar.clone();
    let answer = work(Progress::new(move |done, all| {
        // Short work should not flicker.
        if drawn.elapsed().as_millis() > 300 {
            drawn.set_length(all);
            drawn.set_position(done);
        }
    }));
    let answer = answer.await;
    bar.finish_and_clear();
    Ok(answer?)
}

pub(crate) async fn run(
    command: HistoryCommand,
    opened: &Opened,
    terminal: Terminal,
) -> Result<u8> {
    let working_dir = opened.tools.path(".")?;
    let resolve = |paths: Vec<TypedPath>| -> Result<Vec<VirtualPath>, Error> {
        paths.iter().map(|path| opened.tools.path(&path.0)).collect()
    };
    match command {
        HistoryCommand::Log { erase: true, .. } => {
            history(opened)?.erase().await?;
            terminal.show(|| json!({"erased": true}), ["the history is erased".to_owned()])?;
        }
        HistoryCommand::Log { max_count, all_files, .. } => {
            let mut steps = history(opened)?.log(max_count.saturating_add(1)).await?;
            let has_more = steps.len() > max_count;
            steps.truncate(max_count);
            if terminal.json {
                terminal.show(|| json!({"steps": steps, "has_more": has_more}), [])?;
                return Ok(0);
            }
            show::log(&steps, &working_dir, all_files).page(terminal)?;
            if has_more {
                terminal.note("there are earlier steps. --max-count shows more");
            } else if steps.is_empty() {
                terminal.note("nothing has been changed yet");
            }
        }
        HistoryCommand::Mark { name } => {
            let step = history(opened)?.mark(&name).await?;
            terminal
                .show(|| json!({"mark": name, "step": step}), [format!("{name} is step {step}")])?;
        }
        HistoryCommand::Diff { steps, stat, paths } => {
            let options = DiffOptions::new().paths(resolve(paths)?).working_dir(working_dir);
            let diff = match (chosen(steps), &opened.draft) {
                (None, Some(draft)) => {
                    with_progress(async |it| draft.diff(options.progress(it)).await).await?
                }
                (steps, _) => {
                    let history = history(opened)?;
                    let steps = steps.unwrap_or(Steps::SinceLastMark);
                    with_progress(async |it| history.diff(&steps, options.progress(it)).await)
                        .await?
                }
            };
            if terminal.json {
                terminal.show(|| json!(diff), [])?;
                return Ok(0);
            }
            show::diff(&diff, stat).page(terminal)?;
            for note in &diff.notes {
                terminal.note(note);
            }
        }
        HistoryCommand::Undo { steps, force, paths } => {
            let history = history(opened)?;
            let steps = chosen(steps).unwrap_or(Steps::Last);
            let options = UndoOptions::new().paths(resolve(paths)?).force(force);
            let report =
                with_progress(async |it| history.undo(&steps, options.progress(it)).await).await?;
            return print_report(&report, "taken back", &working_dir, terminal);
        }
        HistoryCommand::Apply { without } => {
            let draft = draft(opened)?;
            let dropped = resolve(without)?;
            let report = with_progress(async |it| draft.apply_but_for(dropped, it).await).await?;
            let status = print_report(&report, "applied", &working_dir, terminal)?;
            if !report.is_complete && !terminal.json {
                terminal
                    .note("`apply --without PATH` applies the rest, and discards the draft's PATH");
            }
            return Ok(status);
        }
        HistoryCommand::Discard => {
            ensure!(draft(opened)?.discard().await?, "there is no such draft");
            terminal.show(|| json!({"discarded": true}), ["the draft is discarded".to_owned()])?;
        }
    }
    Ok(0)
}

/// Gives the exit status. `done` says what became of the changes, such as "applied".
fn print_report(
    report: &Report,
    done: &str,
    working_dir: &VirtualPath,
    terminal: Terminal,
) -> Result<u8> {
    if terminal.json {
        terminal.show(|| json!(report), [])?;
    } else {
        show::report(report, done, working_dir).print(terminal)?;
        for left in &report.left_alone {
            let path = show::name(&left.path, working_dir);
            terminal.note(format_args!("{path} {}, and was left alone", left.reason));
        }
        for note in &report.notes {
            terminal.note(note);
        }
    }
    Ok(if report.is_complete { 0 } else { FAILED })
}
