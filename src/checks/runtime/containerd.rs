//! containerd's settings suit the kubelet.

use async_trait::async_trait;
use serde_json::Value;

use super::containerd_config::{self, Config, MAIN_FILE, Part, Source};
use super::uses_containerd;
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::{Job, Phase};
use crate::faults::{Code, Fault};
use crate::host::Files;

const RUNC: &str = "io.containerd.runc.v2";
/// Where CNI add-ons install. Debian's containerd looks elsewhere.
const USUAL_CNI_DIR: &str = "/opt/cni/bin";

pub struct Containerd;

fn runtime_name(config: &Config) -> String {
    Some(config.text(Part::Runtime, &["containerd", "default_runtime_name"]))
        .filter(|it| !it.is_empty())
        .unwrap_or("runc")
        .to_owned()
}

/// kubeadm's kubelet uses systemd's driver unless the cluster says otherwise.
async fn wants_systemd(job: &Job) -> bool {
    job.kubelet_config().await.0["cgroupDriver"] != "cgroupfs"
}

/// `None` for a runtime other than runc.
fn has_systemd(config: &Config) -> Option<bool> {
    let name = runtime_name(config);
    let is_runc = config.text(Part::Runtime, &["containerd", "runtimes", &name, "runtime_type"]) == RUNC;
    let setting = config.get(Part::Runtime, &["containerd", "runtimes", &name, "options", "SystemdCgroup"]);
    is_runc.then(|| setting.and_then(toml_edit::Item::as_bool).unwrap_or(false))
}

fn with_driver(config: Config, is_systemd: bool) -> Result<Source, Fault> {
    let name = runtime_name(&config);
    let driver = ["containerd", "runtimes", &name, "options", "SystemdCgroup"];
    // In containerd 1, a runtime's table replaces the default one, type and all.
    let kind = ["containerd", "runtimes", &name, "runtime_type"];
    config.edited(Part::Runtime, &[(&driver, is_systemd.into())], &[(&kind, RUNC.into())])
}

/// Asks containerd about its settings, and about the edit that stock ones need. Nothing is changed.
pub(super) async fn ask_ahead(job: &Job) {
    if let Ok(config) = Config::load(job).await
        && has_systemd(&config) == Some(false)
        && let Ok(edited) = with_driver(config, true)
        && !edited.has_imports()
    {
        let _ = containerd_config::try_out(job, &edited).await;
    }
}

async fn cgroup_driver(job: &Job, config: &Config) -> Option<Finding> {
    let (name, has, wants) = (runtime_name(config), has_systemd(config)?, wants_systemd(job).await);
    let driver = |is_systemd| if is_systemd { "systemd" } else { "cgroupfs" };
    let fault = Fault::new(
        Code::CgroupDriverMismatch,
        format!("containerd uses the {} cgroup driver, and the kubelet {}", driver(has), driver(wants)),
    )
    .remedy(format!("Set SystemdCgroup = {wants} for {name} in {MAIN_FILE}, then"))
    .command("systemctl restart containerd");
    // With containerd 2, a recent kubelet asks for the driver, so a running node may be fine.
    (has != wants).then(|| Finding::fault(fault).blocking_if(job.phase != Phase::Joined).repairable())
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

/// The plugins that the first network configuration runs, if there is one yet.
pub(super) fn cni_plugins(files: &Files, conf_dir: &str) -> Option<Vec<String>> {
    let path = files
        .list(conf_dir)
        .into_iter()
        .find(|it| [".conf", ".conflist", ".json"].iter().any(|ending| it.ends_with(ending)))?;
    let network: Value = serde_json::from_str(&files.peek(&path)?).ok()?;
    let plugins = network["plugins"].as_array().cloned().unwrap_or_else(|| vec![network]);
    Some(
        plugins
            .iter()
            .flat_map(|it| [&it["type"], &it["ipam"]["type"]])
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
    )
}

fn cni_directory(job: &Job, config: &Config) -> Option<Finding> {
    let (files, dirs) = (&job.host.files, cni_dirs(config));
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
    let remedy = format!(
        "Put the standard plugins in {USUAL_CNI_DIR}, set bin_dir to it in {MAIN_FILE}, then: systemctl restart containerd"
    );
    Some(
        Finding::warning(Fault::new(Code::CniNotReady, summary).remedy(remedy)).repairable_if(usual_would_do),
    )
}

#[async_trait(?Send)]
impl Check for Containerd {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        if !uses_containerd(job) {
            return Err(Trouble::Skipped("the node does not use the machine's own containerd"));
        }
        let config = match Config::load(job).await {
            Ok(config) => config,
            Err(broken) => {
                let is_rebuildable = broken.fault.code == Code::RuntimeConfigInvalid;
                return Ok(vec![Finding::fault(broken.fault).repairable_if(is_rebuildable)]);
            }
        };
        if let Some(source) = config.disabling_cri() {
            let summary =
                format!("{} disables containerd's CRI plugin, as Docker's package does", config.path(source));
            return Ok(vec![Finding::fault(Fault::new(Code::CriDisabled, summary)).repairable()]);
        }
        Ok(cgroup_driver(job, &config).await.into_iter().chain(cni_directory(job, &config)).collect())
    }

    async fn repair(&self, job: &Job, fault: &Fault) -> Result<String, Fault> {
        let config = match Config::load(job).await {
            Ok(config) => config,
            // Leave for another repair is no leave to rebuild a file that has broken since.
            Err(broken) if broken.fault.code != fault.code => return Err(broken.fault),
            Err(broken) => return rebuild(job, &broken.path).await,
        };
        match (fault.code, config.disabling_cri()) {
            (Code::CriDisabled, Some(source)) => {
                config.enable_cri(job, source).await.map(|()| "enabled containerd's CRI plugin".to_owned())
            }
            (Code::CgroupDriverMismatch, _) => {
                let wants = wants_systemd(job).await;
                containerd_config::save(job, &with_driver(config, wants)?).await?;
                Ok(format!("set SystemdCgroup = {wants} for containerd"))
            }
            (Code::CniNotReady, _) => {
                let (key, value) = match config.text(Part::Runtime, &["cni", "bin_dir"]) {
                    "" if config.spells_out(Part::Runtime, &["cni", "bin_dirs"]) => {
                        ("bin_dirs", [USUAL_CNI_DIR].into_iter().chain(cni_dirs(&config)).collect())
                    }
                    _ => ("bin_dir", USUAL_CNI_DIR.into()),
                };
                config.set(job, Part::Runtime, &["cni", key], value).await?;
                Ok(format!("pointed containerd at the CNI plugins in {USUAL_CNI_DIR}"))
            }
            _ => Err(fault.clone()),
        }
    }
}

/// Starts again from containerd's defaults; the other repairs then add what the kubelet needs.
async fn rebuild(job: &Job, path: &str) -> Result<String, Fault> {
    let text = format!(
        "# Rebuilt by joinagent. The old file is in /var/lib/joinagent/backups.\n{}",
        if path == MAIN_FILE { "version = 2\n" } else { "" }
    );
    containerd_config::save(
        job,
        &Source { path: path.to_owned(), document: text.parse().unwrap_or_default() },
    )
    .await?;
    Ok(format!("rebuilt {path}; the old file is in /var/lib/joinagent/backups"))
}
