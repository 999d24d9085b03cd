//! What would hurt the clones of this disk.

use serde::Serialize;
use serde_json::{Value, json};

use super::units::{self, AGENT, EARLY};
use super::{guest_agent, network, node_files};
use crate::checks::CLOUD_INIT_DROP_IN;
use crate::config::{self, Distribution, Layer, Settings};
use crate::distro;
use crate::host::{Files, programs};
use crate::platform::config_files::Layers;
use crate::platform::user_data::is_true;
use crate::state::machine_id;

/// All that Proxmox puts in the user-data that it makes anew for each VM.
const GENERATED_KEYS: [&str; 11] = [
    "hostname",
    "fqdn",
    "manage_etc_hosts",
    "user",
    "users",
    "disable_root",
    "password",
    "chpasswd",
    "ssh_authorized_keys",
    "package_upgrade",
    "timezone",
];
pub(super) const SEAL: &str = "joinagent seal";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    NodeCredentials,
    MachineId,
    UnitEnabled,
    FixedName,
    PreserveHostname,
    NoDatasource,
    StaticAddress,
    MacPinned,
    DhcpLease,
    IscsiName,
    TokenExpires,
    ProgramMissing,
    GuestAgent,
    AgentDisabled,
    ConfigInvalid,
}

#[derive(Debug, Serialize)]
pub struct Hazard {
    pub kind: Kind,
    pub summary: String,
    pub remedy: String,
}

impl Hazard {
    pub(super) fn new(kind: Kind, summary: impl Into<String>, remedy: impl Into<String>) -> Hazard {
        Hazard { kind, summary: summary.into(), remedy: remedy.into() }
    }
}

pub fn find(files: &Files) -> Result<Vec<Hazard>, super::TemplateError> {
    super::require_system(files)?;
    let mut found = Vec::new();
    let settings = Layers::All.merge(files).map(|merged| merged.settings).unwrap_or_else(|error| {
        found.push(Hazard::new(
            Kind::ConfigInvalid,
            error.to_string(),
            "Correct it, and run: joinagent config check",
        ));
        Settings::default()
    });
    let searches =
        [cured_by_seal, fixed_names, preserved_host_name, no_datasource, expiring_token, missing_programs];
    found.extend(searches.iter().flat_map(|search| search(files, &settings)));
    found.extend(network::hazards(files));
    found.extend(guest_agent::hazard(files));
    found.extend([AGENT, EARLY].into_iter().filter(|unit| units::links(files, unit).is_empty()).map(
        |unit| {
            let remedy = format!("Install the package or run `joinagent setup`, or: systemctl enable {unit}");
            Hazard::new(Kind::AgentDisabled, format!("{unit} is not enabled"), remedy)
        },
    ));
    Ok(found)
}

fn cured_by_seal(files: &Files, settings: &Settings) -> Vec<Hazard> {
    let credentials = node_files::credentials(files, settings);
    let shared = (!credentials.is_empty()).then(|| {
        let summary = format!("clones would share a node's files: {}", credentials.join(", "));
        Hazard::new(Kind::NodeCredentials, summary, format!("{SEAL} --force"))
    });
    let id = machine_id::is_baked(files).then(|| {
        Hazard::new(Kind::MachineId, "clones would share a machine-id, and may share a DHCP address", SEAL)
    });

    let enabled = units::of_distributions(files)
        .into_iter()
        .filter(|unit| !units::links(files, unit).is_empty())
        .map(|unit| {
            Hazard::new(
                Kind::UnitEnabled,
                format!("{unit} is enabled, and would start before the clone has its name"),
                SEAL,
            )
        });
    shared.into_iter().chain(id).chain(enabled).collect()
}

pub(super) fn yaml(files: &Files, path: &str) -> Value {
    let text = files.peek(path).unwrap_or_default();
    config::parse_foreign(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// cloud-init's own settings; later files win.
fn cloud_settings(files: &Files) -> Vec<String> {
    let drop_ins = files.list("/etc/cloud/cloud.cfg.d").into_iter().filter(|path| path.ends_with(".cfg"));
    ["/etc/cloud/cloud.cfg".to_owned()].into_iter().chain(drop_ins).collect()
}

/// Its value, and the file that has the last word on it.
fn cloud_setting(files: &Files, key: &str) -> Option<(Value, String)> {
    cloud_settings(files)
        .into_iter()
        .rev()
        .find_map(|path| Some((yaml(files, &path).get(key)?.clone(), path)))
}

/// Ubuntu's installer leaves this behind.
fn no_datasource(files: &Files, _: &Settings) -> Vec<Hazard> {
    let last = cloud_setting(files, "datasource_list").filter(|(list, _)| *list == json!(["None"]));
    // With cloud-init turned off, joinagent reads the drive itself.
    let last = last.filter(|_| !files.exists("/etc/cloud/cloud-init.disabled"));
    let hazard = last.map(|(_, path)| {
        let summary =
            format!("datasource_list in {path} keeps cloud-init from reading a clone's name and user-data");
        let remedy = match path.ends_with("/99-installer.cfg") {
            true => format!("Remove the installer's settings: rm {path}"),
            false => format!("Remove datasource_list from {path}."),
        };
        Hazard::new(Kind::NoDatasource, summary, remedy)
    });
    hazard.into_iter().collect()
}

fn fixed_names(files: &Files, settings: &Settings) -> Vec<Hazard> {
    let name_in = |path: &str| {
        let keys = yaml(files, path);
        ["hostname", "fqdn", "local-hostname"].iter().find_map(|key| keys[key].as_str().map(str::to_owned))
    };
    let seeds = files.list("/var/lib/cloud/seed");
    let seeds = seeds.iter().flat_map(|dir| ["user-data", "meta-data"].map(|name| format!("{dir}/{name}")));
    let baked = cloud_settings(files).into_iter().chain(seeds).filter_map(|path| {
        let summary = format!("{path} names every clone `{}`", name_in(&path)?);
        Some(Hazard::new(Kind::FixedName, summary, format!("Remove the name from {path}.")))
    });
    let user_data = "/var/lib/cloud/instance/cloud-config.txt";
    let keys = yaml(files, user_data);
    let is_custom =
        keys.as_object().is_some_and(|keys| keys.keys().any(|key| !GENERATED_KEYS.contains(&key.as_str())));
    let custom = name_in(user_data).filter(|_| is_custom).map(|name| {
        let summary = format!("the user-data says `hostname: {name}`; clones that get the same user-data get that name");
        let remedy = "Give each clone user-data of its own (on Proxmox, move shared settings to `cicustom vendor=`), or use control.name_lookup.";
        Hazard::new(Kind::FixedName, summary, remedy)
    });
    let configured = settings.node.name.as_ref().map(|name| {
        Hazard::new(
            Kind::FixedName,
            format!("node.name names every clone `{name}`"),
            "Remove node.name from the template's configuration.",
        )
    });
    baked.chain(custom).chain(configured).collect()
}

fn preserved_host_name(files: &Files, _: &Settings) -> Vec<Hazard> {
    let last = cloud_setting(files, "preserve_hostname");
    let hazard = last.filter(|(value, _)| is_true(value)).map(|(_, path)| {
        let remedy = if path == CLOUD_INIT_DROP_IN {
            SEAL.to_owned()
        } else {
            format!("Remove that line from {path}.")
        };
        Hazard::new(
            Kind::PreserveHostname,
            format!("preserve_hostname in {path} keeps cloud-init from naming clones"),
            remedy,
        )
    });
    hazard.into_iter().collect()
}

/// The token itself does not tell its lifetime, and may not ask the cluster for it.
fn expiring_token(files: &Files, settings: &Settings) -> Vec<Hazard> {
    let from_file = || {
        let path = &settings.cluster.token_file.as_ref()?.0;
        Layer::decode(path, &files.read_bytes(path).ok()??).ok()?.text.parse().ok()
    };
    let token = settings.cluster.token.clone().or_else(from_file);
    let id = token.as_ref().and_then(|token| distro::split_token(token.expose().rsplit("::").next()?));
    let hazard = id.map(|(id, _)| {
        let summary = format!("the bootstrap token {id} is baked in, and by default such a token lasts 24 hours");
        Hazard::new(Kind::TokenExpires, summary, "Give each clone its token, or set cluster.from_control or cluster.token_command. For a token made with --ttl 0: --ignore token-expires")
    });
    hazard.into_iter().collect()
}

fn missing_programs(files: &Files, settings: &Settings) -> Vec<Hazard> {
    let is_absent = |name: &&str| programs::find(files, name).is_none();
    let absent: Vec<&str> = match distro::select(files, settings) {
        _ if settings.install.version.is_some() => Vec::new(),
        // Its group may have one installed.
        _ if settings.cluster.from_control.0 && distro::installed(files).is_empty() => Vec::new(),
        Ok(Distribution::Kubeadm) => {
            let has_no_runtime = ["containerd", "crio", "cri-dockerd"].iter().all(is_absent);
            ["kubeadm", "kubelet"]
                .into_iter()
                .filter(is_absent)
                .chain(has_no_runtime.then_some("containerd"))
                .collect()
        }
        Ok(Distribution::K3s) => ["k3s"].into_iter().filter(is_absent).collect(),
        Ok(Distribution::Rke2) => ["rke2"].into_iter().filter(is_absent).collect(),
        Err(_) => distro::installed(files).is_empty().then_some("k3s, rke2 or kubeadm").into_iter().collect(),
    };
    let remedy = "Add it to the template, or for k3s and RKE2 set install.version.";
    absent
        .iter()
        .map(|name| Hazard::new(Kind::ProgramMissing, format!("{name} is not installed"), remedy))
        .collect()
}
