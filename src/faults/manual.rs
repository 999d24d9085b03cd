//! Generates `docs/faults.md` from the catalogue and the tests. `UPDATE_DOCS=1 cargo test` rewrites it.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Code, Fault, RepairPolicy, Stage};

const INTRODUCTION: &str = "# Faults

Generated from `src/faults/catalogue.rs` by `UPDATE_DOCS=1 cargo test`. `joinagent faults CODE` prints the same entries.

The remedy here is the general one; the status has one with your names and addresses in it. Where a probe is only
suggestive, the code appears as a warning and the join is tried. [Repairs](repairs.md) has the rules that they obey.

\"In a VM\" names the [lab scenarios](lab.md) that cause the fault for real and see the agent name or repair it. \"On files or
sockets\" names the modules whose tests, in `cargo test`, cause it on a scratch root or against a server on loopback.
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

fn scenarios_of(code: Code) -> Vec<String> {
    let asserts_it = |path: &PathBuf| {
        !path.ends_with("mod.rs") && fs::read_to_string(path).unwrap().contains(&format!("\"{code}\""))
    };
    let scenarios = files_below(repository().join("vm-tests/src/scenarios")).into_iter().filter(asserts_it);
    scenarios
        .map(|path| format!("`{}`", path.file_stem().unwrap().to_string_lossy().replace('_', "-")))
        .collect()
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
    format!(
        "\n### {code}\n\n{}. {outlook}\n\n- **Remedy:** {remedy}\n{repair}- **Tested** {}.\n",
        entry.title,
        tested.join("; ")
    )
}

#[test]
fn the_manual_is_up_to_date() {
    let in_a_vm = Code::ALL.iter().filter(|code| !scenarios_of(**code).is_empty()).count();
    let mut manual =
        format!("{INTRODUCTION}Of the {} codes, {in_a_vm} are caused in a VM.\n", Code::ALL.len());
    for stage in Stage::ALL {
        let sections: String =
            Code::ALL.iter().filter(|code| code.entry().stage == stage).map(|code| section(*code)).collect();
        manual.extend((!sections.is_empty()).then(|| format!("\n## The {stage} stage\n{sections}")));
    }
    let path = repository().join("docs/faults.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &manual).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == manual,
        "docs/faults.md is out of date; run: UPDATE_DOCS=1 cargo test"
    );
}
