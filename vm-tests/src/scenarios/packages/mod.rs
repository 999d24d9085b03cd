//! The packages, and `setup`.

mod cargo_install;
mod deb_lifecycle;
mod deb_template;
mod mirrors_guide;

use super::Scenario;
use crate::{Result, Vm};

pub const ALL: &[Scenario] = &[
    Scenario::new("deb-template", deb_template::run),
    Scenario::new("cargo-install", cargo_install::run),
    Scenario::new("mirrors-guide", mirrors_guide::run),
];

/// What an installation leaves, as `units` gives it.
const ENABLED_AND_NOT_STARTED: [&str; 2] = ["enabled inactive"; 2];

/// Whether each is enabled and whether it is active: the daemon's unit, then the early one.
fn units(vm: &Vm) -> Result<Vec<String>> {
    let shown = vm.run("systemctl show --property UnitFileState,ActiveState joinagent joinagent-early")?;
    let state = |unit: &str| {
        let property = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        format!("{} {}", property("UnitFileState="), property("ActiveState="))
    };
    Ok(shown.split("\n\n").map(state).collect())
}
