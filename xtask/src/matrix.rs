//! Each rule by backend, from a run of the conformance suite.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Stdio,
};

use anyhow::{Result, ensure};

use crate::{cargo::WORKSPACE, services::Services};

#[derive(Default)]
struct Cell {
    passed: usize,
    skipped: usize,
    failed: usize,
}

pub(crate) fn print(services: &Services, filter: &[&str]) -> Result<()> {
    let mut cargo = services.command("cargo");
    let output = cargo
        .arg("test")
        .args(WORKSPACE)
        .args(["--test", "matrix", "--"])
        .args(filter)
        .stderr(Stdio::inherit())
        .output()?;
    let text = String::from_utf8_lossy(&output.stdout);

    let mut backends = Vec::new();
    let mut reasons = BTreeSet::new();
    let mut rules = BTreeMap::<&str, BTreeMap<&str, Cell>>::new();
    for (name, outcome) in
        text.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... "))
    {
        let [backend, ids, _] = name.split("::").collect::<Vec<_>>()[..] else { continue };
        if !backends.contains(&backend) {
            backends.push(backend);
        }
        for rule in ids.split('_') {
            let cell = rules.entry(rule).or_default().entry(backend).or_default();
            match outcome.strip_prefix("ignored") {
                Some(reason) => {
                    cell.skipped += 1;
                    reasons.insert(format!(
                        "- {backend}: {}",
                        reason.trim_matches([' ', ',', '(', ')'])
                    ));
                }
                None if outcome == "ok" => cell.passed += 1,
                None => cell.failed += 1,
            }
        }
    }
    println!("| Rule | {} |\n|---|{}", backends.join(" | "), "---|".repeat(backends.len()));
    for (rule, cells) in &rules {
        let show = |backend: &&str| match cells.get(backend) {
            Some(Cell { failed: 1.., .. }) => "FAIL".to_owned(),
            Some(Cell { skipped: 0, .. }) => "ok".to_owned(),
            Some(Cell { passed: passed @ 1.., skipped, .. }) => {
                format!("{passed}/{}", passed + skipped)
            }
            _ => "-".to_owned(),
        };
        println!("| {rule} | {} |", backends.iter().map(show).collect::<Vec<_>>().join(" | "));
    }
    println!(
        "\nn/m: n of the rule's m cases apply, and pass. -: none applies. Cases were skipped because:\n"
    );
    reasons.iter().for_each(|reason| println!("{reason}"));
    ensure!(output.status.success(), "some cases failed");
    Ok(())
}
