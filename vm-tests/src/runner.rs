//! The command line: picks scenarios, gives each a sandbox, and counts.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use crate::error::Doing;
use crate::process::{fresh_folder, remove_folder};
use crate::scenarios::{self, Scenario};
use crate::setup::{Assets, repository};
use crate::{Error, Lab, Result, bench, demo, sandbox};

const USAGE: &str = "\
usage: vm-tests/run            run the CI set
       vm-tests/run NAME...    run these scenarios
       vm-tests/run --all      run every scenario
       vm-tests/run --k3s PATH [NAME...]
                               run the k3s scenarios against this real k3s
       vm-tests/run --list     list the scenarios
       vm-tests/run --prepare  install and build what scenarios need, and stop";

const DEMO: Scenario = Scenario::new("demo", demo::run);

pub fn main(arguments: &[String]) -> ExitCode {
    match dispatch(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

fn dispatch(arguments: &[&str]) -> Result<bool> {
    match arguments {
        ["--help" | "-h"] => println!("{USAGE}"),
        ["--list"] => {
            for scenario in scenarios::all() {
                let set = if scenario.in_ci { "CI" } else { "-" };
                println!("{:28}{:12}{set}", scenario.name, scenario.profile.name());
            }
        }
        ["--prepare"] => drop(Assets::prepare(&select(&[])?, None)?),
        ["--demo"] => return run_in_sandbox(&DEMO, &Assets::prepare(&[&DEMO], None)?),
        ["--bench"] => return run_each(&Vec::from_iter(bench::ALL), None),
        ["--bench", names @ ..] => return run_each(&select(names)?, None),
        ["--k3s", path, names @ ..] => {
            let binary = std::fs::canonicalize(path).doing(format_args!("--k3s {path}"))?;
            return run_each(
                &select(if names.is_empty() { scenarios::WITH_K3S } else { names })?,
                Some(binary),
            );
        }
        ["--inside", name, assets] => run_here(named(name)?, serde_json::from_str(assets)?)?,
        choice => return run_each(&select(choice)?, None),
    }
    Ok(true)
}

fn select(arguments: &[&str]) -> Result<Vec<&'static Scenario>> {
    match arguments {
        [] => Ok(scenarios::all().filter(|scenario| scenario.in_ci).collect()),
        ["--all"] => Ok(scenarios::all().collect()),
        names => names.iter().map(|name| named(name)).collect(),
    }
}

fn named(name: &str) -> Result<&'static Scenario> {
    let found = scenarios::all().chain(bench::ALL).chain([&DEMO]).find(|scenario| scenario.name == name);
    found.ok_or_else(|| Error::Usage(format!("there is no scenario {name}\n{USAGE}")))
}

fn run_each(scenarios: &[&Scenario], real_k3s: Option<PathBuf>) -> Result<bool> {
    let assets = Assets::prepare(scenarios, real_k3s)?;
    let processor = if assets.kvm { "KVM" } else { "emulation" };
    println!("Kubernetes {}, guests under {processor}", assets.kubernetes.version);
    let mut failed = 0;
    for scenario in scenarios {
        println!("---- {}", scenario.name);
        let start = Instant::now();
        let passed = run_in_sandbox(scenario, &assets)?;
        let seconds = start.elapsed().as_secs();
        if passed {
            println!("PASS {} ({seconds} s)", scenario.name);
        } else {
            println!("FAIL {} ({seconds} s); see {}", scenario.name, artefacts(scenario).display());
            failed += 1;
        }
    }
    println!("{} passed, {failed} failed", scenarios.len() - failed);
    Ok(failed == 0)
}

fn artefacts(scenario: &Scenario) -> PathBuf {
    repository().join("target/lab").join(scenario.name)
}

fn run_in_sandbox(scenario: &Scenario, assets: &Assets) -> Result<bool> {
    let artefacts = artefacts(scenario);
    fresh_folder(&artefacts)?;
    sandbox::run_isolated(&["--inside", scenario.name, &serde_json::to_string(assets)?], &artefacts)
}

fn run_here(scenario: &Scenario, assets: Assets) -> Result {
    let artefacts = artefacts(scenario);
    let scratch = artefacts.join("scratch");
    sandbox::enter(scratch.clone())?;
    fresh_folder(&scratch)?;
    let outcome = Lab::start(assets, scenario.profile, artefacts, scratch.clone())
        .and_then(|lab| (scenario.run)(&lab).inspect_err(|_| lab.keep_evidence()));
    outcome.and(remove_folder(&scratch))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(arguments: &[&str]) -> Vec<&'static str> {
        select(arguments).unwrap().iter().map(|scenario| scenario.name).collect()
    }

    #[test]
    fn the_default_is_the_ci_set() {
        assert!(names(&[]).contains(&"healthy"));
        assert!(!names(&[]).contains(&"guard"));
        assert!(names(&["--all"]).contains(&"guard"));
    }

    #[test]
    fn every_profile_is_in_ci() {
        let profiles =
            std::collections::BTreeSet::from_iter(select(&[]).unwrap().iter().map(|it| it.profile.name()));
        assert_eq!(Vec::from_iter(profiles), ["cloud", "current", "enterprise", "netinst"]);
    }

    #[test]
    fn the_k3s_scenarios_exist() {
        assert_eq!(names(scenarios::WITH_K3S), scenarios::WITH_K3S);
    }

    #[test]
    fn an_unknown_name_runs_nothing() {
        assert!(matches!(select(&["healthy", "helthy"]), Err(Error::Usage(_))));
    }
}
