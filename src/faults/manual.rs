//! Generates `docs/reference/faults.md` from the catalogue and the tests. `UPDATE_DOCS=1 cargo test` rewrites it.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Code, Fault, RepairPolicy, Stage};

const INTRODUCTION: &str = "# Faults

Generated from `src/faults/catalogue.rs` by `UPDATE_DOCS=1 cargo test`. `joinagent faults CODE` prints the same entries.

The remedy here is the general one; the status has one with your names and addresses in it. Where a probe is only
suggestive, the code appears as a warning and the join is tried. [Repairs](repairs.md) has the rules that they obey.

\"In a VM\" names the [lab scenarios](../design/lab.md) that cause the fault for real and see the agent name or repair it. \"On files or
sockets\" names the modules whose tests, in `cargo test`, cause it on a scratch root or against a server on loopback.

A remedy's `commands` in the status are lines that cure the fault as they stand; a line that only looks, or has a blank to
fill in, is in its prose. \"Commands proven\" names the scenarios that run those lines as printed and see the fault end.
";
/// Tests elsewhere use codes only as samples.
const OBSERVERS: [&str; 4] = ["src/checks", "src/distro", "src/facts", "src/daemon"];

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_below(path: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(&path) else { return vec![path] };
    let mut files: Vec<PathBuf> = entries.flat_map(|entry| files_below(entry.unwrap().path())).collect();
    files.sort();
    files
}

fn scenarios_with(has_it: impl Fn(&str) -> bool) -> Vec<String> {
    let name = |path: PathBuf| {
        let stem = path.file_stem().unwrap().to_string_lossy().replace('_', "-");
        if path.parent().unwrap().ends_with("profiles") {
            format!("`PROFILE-{stem}`")
        } else {
            format!("`{stem}`")
        }
    };
    let scenarios = files_below(repository().join("vm-tests/src/scenarios")).into_iter();
    scenarios
        .filter(|path| !path.ends_with("mod.rs") && has_it(&fs::read_to_string(path).unwrap()))
        .map(name)
        .collect()
}

fn scenarios_of(code: Code) -> Vec<String> {
    scenarios_with(|text| text.contains(&format!("\"{code}\"")))
}

/// Those that call `Lab::follow_remedy` or `Tour::remedy` for it.
fn proofs_of(code: Code) -> Vec<String> {
    let names_it = |call: &str| {
        call.split(',').take(2).any(|argument| argument.trim_start().starts_with(&format!("\"{code}\"")))
    };
    scenarios_with(|text| text.split("remedy(").skip(1).any(names_it))
}

fn tests_of(code: Code) -> Vec<String> {
    let asserts_it = |path: &PathBuf| {
        let text = fs::read_to_string(path).unwrap();
        let tests = if path.strip_prefix(repository()).unwrap().to_string_lossy().contains("tests") {
            &text
        } else {
            text.split_once("mod tests {").unwrap_or_default().1
        };
        tests.contains(&format!("Code::{code:?}"))
    };
    let modules = OBSERVERS.iter().flat_map(|dir| files_below(repository().join(dir))).filter(asserts_it);
    modules
        .map(|path| format!("`{}`", path.strip_prefix(repository().join("src")).unwrap().display()))
        .collect()
}

fn section(code: Code) -> String {
    let entry = code.entry();
    let repair = match entry.repair {
        RepairPolicy::None => String::new(),
        RepairPolicy::Default => format!("- **Repair:** {}\n", entry.repair_summary),
        RepairPolicy::OptIn => format!("- **Opt-in repair:** {}\n", entry.repair_summary),
    };
    let general = Fault::new(code, "");
    let commands: Vec<String> = general.commands.iter().map(|command| format!(" `{command}`")).collect();
    let remedy = format!("{}{}", general.prose(), commands.join(";"));
    let ways = [("in a VM", scenarios_of(code)), ("on files or sockets", tests_of(code))];
    let tested: Vec<String> = ways
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(way, names)| format!("{way} by {}", names.join(", ")))
        .collect();
    assert!(!tested.is_empty(), "no test causes {code}");
    let outlook = if entry.retryable { "Waiting can help." } else { "Waiting does not help." };
    let proofs = proofs_of(code).join(", ");
    let proven =
        if proofs.is_empty() { String::new() } else { format!("- **Commands proven** by {proofs}.\n") };
    format!(
        "\n### {code}\n\n{}. {outlook}\n\n- **Remedy:** {remedy}\n{proven}{repair}- **Tested** {}.\n",
        entry.title,
        tested.join("; ")
    )
}

#[test]
fn the_manual_is_up_to_date() {
    let in_a_vm = Code::ALL.iter().filter(|code| !scenarios_of(**code).is_empty()).count();
    let proven = Code::ALL.iter().filter(|code| !proofs_of(**code).is_empty()).count();
    let mut manual = format!(
        "{INTRODUCTION}Of the {} codes, {in_a_vm} are caused in a VM, and {proven} have proven commands.\n",
        Code::ALL.len()
    );
    for stage in Stage::ALL {
        let sections: String =
            Code::ALL.iter().filter(|code| code.entry().stage == stage).map(|code| section(*code)).collect();
        manual.extend((!sections.is_empty()).then(|| format!("\n## The {stage} stage\n{sections}")));
    }
    let path = repository().join("docs/reference/faults.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &manual).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == manual,
        "docs/reference/faults.md is out of date; run: UPDATE_DOCS=1 cargo test"
    );
}

#[test]
fn no_command_only_looks() {
    for code in Code::ALL {
        let looks = [
            "journalctl",
            "ip -brief",
            "df ",
            "findmnt",
            "cat ",
            "ls ",
            "curl ",
            "kubectl get",
            "joinagent config",
        ];
        let commands = code.entry().commands;
        assert!(
            !commands.iter().any(|it| looks.iter().any(|start| it.starts_with(start))),
            "{code}: {commands:?}"
        );
    }
}

#[test]
fn commands_for_a_fault_that_a_scenario_causes_are_run_by_one() {
    let lacks_proof = |code: &&Code| {
        let entry = code.entry();
        entry.repair != RepairPolicy::Default
            && !entry.commands.is_empty()
            && !scenarios_of(**code).is_empty()
            && proofs_of(**code).is_empty()
    };
    assert_eq!(Vec::from_iter(Code::ALL.iter().filter(lacks_proof)), [&Code::Unknown; 0]);
}
