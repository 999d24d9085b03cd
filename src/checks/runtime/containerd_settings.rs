//! containerd's settings suit the kubelet.

use crate::checks::prelude::*;
use crate::runtime::config::{self, Config, MAIN_FILE, Part};
use crate::runtime::{cni_plugins, in_force, uses_containerd};

const RUNC: &str = "io.containerd.runc.v2";
/// Where CNI add-ons install. Debian's containerd looks elsewhere.
const USUAL_CNI_DIR: &str = "/opt/cni/bin";

fn runtime_name(config: &Config) -> String {
    Some(config.text(Part::Runtime, &["containerd", "default_runtime_name"]))
        .filter(|it| !it.is_empty())
        .unwrap_or("runc")
        .to_owned()
}

/// kubeadm's kubelet uses systemd's driver unless the cluster says otherwise.
async fn wants_systemd(facts: &Facts) -> Option<bool> {
    Some(facts.kubelet_setting("cgroupDriver").await? != "cgroupfs")
}

/// `None` for a runtime other than runc.
fn has_systemd(config: &Config) -> Option<bool> {
    let name = runtime_name(config);
    let is_runc = config.text(Part::Runtime, &["containerd", "runtimes", &name, "runtime_type"]) == RUNC;
    let setting = config.get(Part::Runtime, &["containerd", "runtimes", &name, "options", "SystemdCgroup"]);
    is_runc.then(|| setting.and_then(toml_edit::Item::as_bool).unwrap_or(false))
}

fn with_driver(config: &Config, is_systemd: bool) -> Result<FileChange, Fault> {
    let name = runtime_name(config);
    let driver = ["containerd", "runtimes", &name, "options", "SystemdCgroup"];
    // In containerd 1, a runtime's table replaces the default one, type and all.
    let kind = ["containerd", "runtimes", &name, "runtime_type"];
    config.edited(Part::Runtime, &[(&driver, is_systemd.into())], &[(&kind, RUNC.into())])
}

/// Asks containerd about its settings, and about the edit that stock ones need. Nothing is changed.
pub async fn ask_ahead(facts: &Facts) {
    if let Ok(config) = Config::load(facts).await
        && has_systemd(&config) == Some(false)
        && let Ok(edited) = with_driver(&config, true)
    {
        let _ = config::try_out(facts, &edited).await;
    }
}

async fn cgroup_driver(facts: &Facts, config: &Config) -> Result<Option<Finding>, Fault> {
    let (name, Some(has)) = (runtime_name(config), has_systemd(config)) else { return Ok(None) };
    let Some(wants) = wants_systemd(facts).await else {
        let unknown = Finding::warning(Fault::new(Code::CgroupDriverMismatch, UNKNOWN_KUBELET));
        return Ok(Some(unknown.quiet_if(true).undecided(UNKNOWN_KUBELET)));
    };
    let driver = |is_systemd| if is_systemd { "systemd" } else { "cgroupfs" };
    let fault = fault!(
        Code::CgroupDriverMismatch,
        "containerd uses the {} cgroup driver, and the kubelet {}",
        driver(has),
        driver(wants)
    )
    .remedy(format!("Set SystemdCgroup = {wants} for {name} in {}, then", config.path(0)))
    .command("systemctl restart containerd");
    // With containerd 2, a recent kubelet asks for the driver, so a running node may be fine.
    let finding = Finding::fault(fault).blocking_if(!facts.lifecycle.has_registered());
    let summary = format!("set SystemdCgroup = {wants} for containerd");
    (has != wants)
        .then(|| Ok(finding.set_up_by(summary, in_force(&facts.files, with_driver(config, wants)?))))
        .transpose()
}

fn cni_dirs(config: &Config) -> Vec<&str> {
    let listed = config
        .get(Part::Runtime, &["cni", "bin_dirs"])
        .and_then(toml_edit::Item::as_array)
        .into_iter()
        .flatten();
    let single = config.text(Part::Runtime, &["cni", "bin_dir"]);
    if single.is_empty() { listed.filter_map(toml_edit::Value::as_str).collect() } else { vec![single] }
}

fn cni_directory(facts: &Facts, config: &Config) -> Option<Finding> {
    let (files, dirs) = (&facts.files, cni_dirs(config));
    if dirs.is_empty() || dirs.contains(&USUAL_CNI_DIR) {
        return None;
    }
    let holds = |dir: &str, plugin: &str| files.exists(&format!("{dir}/{plugin}"));
    let usual_would_do = match cni_plugins(files, config.text(Part::Runtime, &["cni", "conf_dir"])) {
        Some(plugins) if plugins.iter().all(|plugin| dirs.iter().any(|dir| holds(dir, plugin))) => {
            return None;
        }
        Some(plugins) => plugins.iter().all(|plugin| holds(USUAL_CNI_DIR, plugin)),
        // Any directory but Debian's was somebody's choice.
        None if dirs != ["/usr/lib/cni"] => return None,
        None => holds(USUAL_CNI_DIR, "loopback") || !holds("/usr/lib/cni", "loopback"),
    };
    let summary = format!(
        "containerd looks for CNI plugins in {}, and add-ons install them in {USUAL_CNI_DIR}",
        dirs.join(", ")
    );
    let fault = Fault::new(Code::CniNotReady, summary)
        .remedy(format!(
            "Put the standard plugins in {USUAL_CNI_DIR}, set bin_dir to it in {}, then",
            config.path(0)
        ))
        .command("systemctl restart containerd");
    let (key, value) = match config.text(Part::Runtime, &["cni", "bin_dir"]) {
        "" if config.spells_out(Part::Runtime, &["cni", "bin_dirs"]) => {
            ("bin_dirs", [USUAL_CNI_DIR].into_iter().chain(dirs).collect())
        }
        _ => ("bin_dir", USUAL_CNI_DIR.into()),
    };
    let edit = config.edited(Part::Runtime, &[(&["cni", key], value)], &[]).ok().filter(|_| usual_would_do);
    let summary = format!("pointed containerd at the CNI plugins in {USUAL_CNI_DIR}");
    Some(Finding::warning(fault).set_up_by(summary, edit.map(|it| in_force(files, it)).unwrap_or_default()))
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    Some(if uses_containerd(facts) { json!(wants_systemd(facts).await?) } else { Value::Null })
}

pub async fn observe(facts: &Facts) -> Observation {
    if !uses_containerd(facts) {
        return Err(Trouble::Skipped("the node does not use the machine's own containerd"));
    }
    let config = match Config::load(facts).await {
        Ok(config) => config,
        Err(broken) if broken.fault.code != Code::RuntimeConfigInvalid => {
            return Err(broken.fault.into());
        }
        Err(broken) => return Ok(vec![rebuilt(facts, &broken.path, broken.fault)]),
    };
    if let Some(source) = config.disabling_cri() {
        let summary =
            format!("{} disables containerd's CRI plugin, as Docker's package does", config.path(source));
        let finding = Finding::fault(Fault::new(Code::CriDisabled, summary));
        return finding
            .repaired_by("enabled containerd's CRI plugin", in_force(&facts.files, config.with_cri(source)))
            .into();
    }
    Ok(cgroup_driver(facts, &config).await?.into_iter().chain(cni_directory(facts, &config)).collect())
}

/// Starts again from containerd's defaults; the other repairs then add what the kubelet needs.
fn rebuilt(facts: &Facts, path: &str, fault: Fault) -> Finding {
    let version = if path == MAIN_FILE { "version = 2\n" } else { "" };
    let text = format!("# Rebuilt by joinagent. The old file is in /var/lib/joinagent/backups.\n{version}");
    let file = config::replacement(path, text)
        .based_on(facts.files.read_bytes(path).ok().flatten().unwrap_or_default());
    Finding::fault(fault).repaired_by(
        format!("rebuilt {path}; the old file is in /var/lib/joinagent/backups"),
        in_force(&facts.files, file),
    )
}
