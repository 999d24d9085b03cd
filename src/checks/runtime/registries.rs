//! Mirrors, logins and CAs are in force for pulls.

use toml_edit::Item;

use super::registry_files::{entries, for_containerd, for_rancher, is_known, registries_yaml};
use crate::checks::prelude::*;
use crate::distro::read_yaml;
use crate::runtime::config::{Config, Part};
use crate::runtime::{in_force, uses_containerd};

const HOSTS_DIR: &str = "/etc/containerd/certs.d";

/// The directory of `hosts.toml` files, and whether containerd already reads it.
fn hosts_dir(config: &Config) -> (String, bool) {
    // A list of directories silently turns mirrors off from containerd 2.1 on.
    match config.text(Part::Images, &["registry", "config_path"]) {
        "" => (HOSTS_DIR.to_owned(), false),
        list => (list.split(':').next().unwrap_or(list).to_owned(), !list.contains(':')),
    }
}

/// With one of these and a `config_path`, the CRI plugin does not load, though the file parses.
fn rival_of_hosts_files(config: &Config) -> Option<&'static str> {
    let table = |key| config.get(Part::Images, &["registry", key]).and_then(Item::as_table_like);
    let has_tls =
        table("configs").is_some_and(|hosts| hosts.iter().any(|(_, host)| host.get("tls").is_some()));
    let has_mirrors = table("mirrors").is_some_and(|mirrors| !mirrors.is_empty());
    has_mirrors.then_some("registry.mirrors").or(has_tls.then_some("registry.configs.*.tls"))
}

fn not_in_force(why: String) -> Fault {
    Fault::new(Code::ImagePullFailed, "the configured registries are not in force")
        .evidence(why)
        .retryable(false)
}

pub(super) async fn load(facts: &Facts) -> Result<Config, Trouble> {
    Config::load(facts).await.map_err(|_| Trouble::Undecided("containerd cannot load its configuration"))
}

pub async fn directory_inputs(facts: &Facts) -> Option<Value> {
    Some(json!(entries(facts).is_empty() || !uses_containerd(facts)))
}

/// containerd reads a directory of `hosts.toml` files.
pub async fn directory(facts: &Facts) -> Observation {
    if facts.features.embeds_runtime || entries(facts).is_empty() {
        return Ok(Vec::new());
    }
    if !uses_containerd(facts) {
        return Finding::warning(not_in_force("joinagent configures only containerd".to_owned())).into();
    }
    let config = load(facts).await?;
    if let Some(key) = rival_of_hosts_files(&config) {
        let fault = not_in_force(format!(
            "{} has {key}, which containerd refuses to combine with hosts.toml",
            config.path(0)
        ))
        .remedy("Move those settings under `registries`, and remove them there.");
        return Finding::warning(fault).into();
    }
    let (dir, false) = hosts_dir(&config) else { return Ok(Vec::new()) };
    let edit = config.edited(Part::Images, &[(&["registry", "config_path"], dir.as_str().into())], &[])?;
    let finding = Finding::fault(not_in_force("containerd's config_path is not one directory".to_owned()));
    finding
        .blocking_if(!facts.lifecycle.has_registered())
        .set_up_by(format!("pointed containerd at {dir}"), in_force(&facts.files, edit))
        .into()
}

/// Without the passwords: a new one takes the old one's place.
pub async fn registries_inputs(facts: &Facts) -> Option<Value> {
    let place = (registries_yaml(facts), uses_containerd(facts));
    is_known(facts)
        .then(|| json!([facts.settings.shown()["registries"], facts.settings.network.ca_files, place]))
}

pub async fn registries(facts: &Facts) -> Observation {
    if facts.lifecycle.has_registered() && !is_known(facts) {
        return Err(Trouble::Undecided("a password or a CA of the registries is not at hand"));
    }
    let files = if facts.features.embeds_runtime {
        read_yaml(&facts.files, &registries_yaml(facts))?;
        for_rancher(facts)?
    } else if entries(facts).is_empty() || !uses_containerd(facts) {
        Vec::new()
    } else {
        let config = load(facts).await?;
        if rival_of_hosts_files(&config).is_some() {
            Vec::new()
        } else {
            for_containerd(facts, &hosts_dir(&config).0)?
        }
    };
    let (paths, changes) = (Vec::from_iter(files.iter().map(|it| it.path.clone())), outdated(facts, files));
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let names = Vec::from_iter(entries(facts).into_iter().map(|(name, _)| name));
    let finding = Finding::fault(not_in_force(format!("they belong in {}", paths.join(", "))));
    finding
        .blocking_if(!facts.lifecycle.has_registered())
        .set_up_by(format!("configured pulls from {}", names.join(", ")), changes)
        .into()
}
