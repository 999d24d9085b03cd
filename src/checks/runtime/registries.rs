//! Mirrors, logins and CAs are in force for pulls. The user's own entries stay.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use toml_edit::{Array, DocumentMut, Item, Table};

use super::containerd_config::{Config, MAIN_FILE, Part};
use super::uses_containerd;
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::{Job, Phase, read_yaml};
use crate::config::Registry;
use crate::faults::{Code, Fault, Secret};
use crate::host::PRIVATE;

const HOSTS_DIR: &str = "/etc/containerd/certs.d";
const OURS: &str = "# Written by joinagent.";

pub struct Registries;

fn is_configured(job: &Job) -> bool {
    !job.settings.registries.is_empty() || !job.settings.network.ca_files.is_empty()
}

/// What one host, a registry or a mirror, asks of those who pull.
#[derive(Default)]
struct Access {
    login: Option<(String, Secret)>,
    ca_files: Vec<String>,
}

fn access(job: &Job, authority: &str) -> Result<Access, Fault> {
    let registry = job
        .settings
        .registries
        .iter()
        .find(|(name, _)| name.0 == authority)
        .map(|(_, it)| it.clone())
        .unwrap_or_default();
    let password = match &registry.password_file {
        Some(path) => Some(job.secret_in(&path.0, Code::ConfigInvalid)?),
        None => registry.password,
    };
    let ca_files: Vec<String> =
        registry.ca_file.iter().chain(job.settings.network.ca_files.iter()).map(|it| it.0.clone()).collect();
    if let Some(path) = ca_files.iter().find(|path| {
        crate::kube::certificates(job.host.files.peek(path).unwrap_or_default().as_bytes()).is_empty()
    }) {
        return Err(Fault::new(
            Code::ConfigInvalid,
            format!("{path} is missing or holds no PEM certificate"),
        )
        .retryable(true));
    }
    Ok(Access { login: registry.username.zip(password), ca_files })
}

/// Every configured registry; with only `network.ca_files`, also all others.
fn entries(job: &Job) -> Vec<(String, Registry)> {
    let mut entries: Vec<_> =
        job.settings.registries.iter().map(|(name, registry)| (name.0.clone(), registry.clone())).collect();
    if !job.settings.network.ca_files.is_empty() && !entries.iter().any(|(name, _)| name == "*") {
        entries.push(("*".to_owned(), Registry::default()));
    }
    entries
}

fn grant(table: &mut Table, access: &Access) {
    if !access.ca_files.is_empty() {
        table["ca"] = toml_edit::value(Array::from_iter(&access.ca_files));
    }
    if let Some((user, password)) = &access.login {
        let basic = Secret::new(&BASE64_STANDARD.encode(format!("{user}:{}", password.expose())));
        if let Some(header) = table.entry("header").or_insert(toml_edit::table()).as_table_like_mut() {
            header.insert("Authorization", toml_edit::value(format!("Basic {}", basic.expose())));
        }
    }
}

fn hosts_toml(job: &Job, path: &str, name: &str, registry: &Registry) -> Result<String, Fault> {
    let invalid = || {
        Fault::new(Code::RuntimeConfigInvalid, format!("{path} is not a valid hosts.toml"))
            .remedy("Correct or remove it")
            .command(format!("vi {path}"))
    };
    let mut document: DocumentMut =
        job.host.files.read(path)?.unwrap_or_default().parse().map_err(|_| invalid())?;
    grant(document.as_table_mut(), &access(job, name)?);
    let hosts = document.entry("host").or_insert(toml_edit::table()).as_table_mut().ok_or_else(invalid)?;
    hosts.set_implicit(true);
    let is_ours = |host: &Item| {
        host.as_table().and_then(|it| it.decor().prefix()?.as_str()).is_some_and(|it| it.contains(OURS))
    };
    hosts.retain(|_, host| !is_ours(host));
    for mirror in
        registry.mirrors.iter().filter(|mirror| !hosts.contains_key(mirror.expose())).collect::<Vec<_>>()
    {
        let mut host = Table::new();
        host.decor_mut().set_prefix(format!("\n{OURS}\n"));
        host["capabilities"] = toml_edit::value(Array::from_iter(["pull", "resolve"]));
        if mirror.path().starts_with("/v2/") {
            host["override_path"] = toml_edit::value(true);
        }
        grant(&mut host, &access(job, mirror.authority())?);
        hosts.insert(mirror.expose(), Item::Table(host));
    }
    // containerd 1 refuses a file that has no `host` table.
    let has_hosts = !hosts.is_empty();
    hosts.set_implicit(has_hosts);
    Ok(document.to_string())
}

fn for_containerd(job: &Job, dir: &str) -> Result<Vec<(String, String)>, Fault> {
    let file = |(name, registry): (String, Registry)| {
        let path = format!("{dir}/{}/hosts.toml", if name == "*" { "_default" } else { &name });
        hosts_toml(job, &path, &name, &registry).map(|text| (path, text))
    };
    entries(job).into_iter().map(file).collect()
}

fn registries_yaml(job: &Job) -> String {
    let usual = || format!("/etc/rancher/{}/registries.yaml", job.distribution);
    job.agent_setting("private-registry").as_str().map_or_else(usual, str::to_owned)
}

fn for_rancher(job: &Job) -> Result<Vec<(String, String)>, Fault> {
    let (dir, path) = (format!("/etc/rancher/{}", job.distribution), registries_yaml(job));
    let old = Value::Object(read_yaml(&job.host.files, &path)?);
    let (mut new, mut files) = (old.clone(), Vec::new());
    for (name, registry) in entries(job) {
        if !registry.mirrors.is_empty() {
            let ours: Vec<Value> = registry.mirrors.iter().map(|mirror| mirror.expose().into()).collect();
            let theirs = old["mirrors"][&name]["endpoint"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| !ours.contains(it));
            crate::config::overlay(
                &mut new,
                &json!({"mirrors": {&name: {"endpoint": ours.iter().chain(theirs).collect::<Vec<_>>()}}}),
            );
        }
        for host in registry.mirrors.iter().map(|mirror| mirror.authority()).chain([name.as_str()]) {
            let Access { login, ca_files } = access(job, host)?;
            if let Some((user, password)) = login {
                crate::config::overlay(
                    &mut new,
                    &json!({"configs": {host: {"auth": {"username": user, "password": password.expose()}}}}),
                );
            }
            // The format takes one file.
            let bundle = format!("{dir}/joinagent-ca-{}.pem", host.replace('*', "default"));
            if ca_files.len() > 1 {
                files.push((
                    bundle.clone(),
                    ca_files
                        .iter()
                        .filter_map(|path| job.host.files.peek(path))
                        .map(|pem| pem + "\n")
                        .collect(),
                ));
            }
            if let Some(first) = ca_files.first() {
                crate::config::overlay(
                    &mut new,
                    &json!({"configs": {host: {"tls": {"ca_file": if ca_files.len() > 1 { &bundle } else { first }}}}}),
                );
            }
        }
    }
    files.extend((new != old).then(|| (path, serde_yaml::to_string(&new).unwrap_or_default())));
    Ok(files)
}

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

async fn outdated(job: &Job) -> Result<Vec<(String, String)>, Fault> {
    let files = match job.is_kubeadm() {
        true => for_containerd(job, &hosts_dir(&Config::load(job).await.map_err(|broken| broken.fault)?).0)?,
        false => for_rancher(job)?,
    };
    Ok(files.into_iter().filter(|(path, content)| !job.holds(path, content)).collect())
}

async fn update(job: &Job) -> Result<(), Fault> {
    for (path, content) in outdated(job).await? {
        job.host.files.rewrite(&path, content, PRIVATE)?;
    }
    Ok(())
}

/// For a joined node whose logins were edited. k3s and RKE2 read them at their next start.
pub async fn renew_logins(job: &Job) -> Result<(), Fault> {
    if job.settings.registries.values().any(|registry| registry.username.is_some())
        && (uses_containerd(job) || !job.is_kubeadm())
    {
        update(job).await?;
    }
    Ok(())
}

#[async_trait(?Send)]
impl Check for Registries {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        if !job.is_kubeadm() {
            read_yaml(&job.host.files, &registries_yaml(job))?;
        }
        if !is_configured(job) {
            return Ok(Vec::new());
        }
        let not_in_force = |why: String| {
            Fault::new(Code::ImagePullFailed, "the configured registries are not in force")
                .evidence(why)
                .retryable(false)
        };
        let mut reasons = Vec::new();
        if job.is_kubeadm() {
            if !uses_containerd(job) {
                return Ok(vec![Finding::warning(not_in_force(
                    "joinagent configures only containerd".to_owned(),
                ))]);
            }
            let config = Config::load(job)
                .await
                .map_err(|_| Trouble::Skipped("containerd cannot load its configuration"))?;
            if let Some(key) = rival_of_hosts_files(&config) {
                let fault = not_in_force(format!(
                    "{MAIN_FILE} has {key}, which containerd refuses to combine with hosts.toml"
                ));
                return Ok(vec![Finding::warning(
                    fault
                        .remedy("Move those settings under `registries`, and remove them there")
                        .command(format!("vi {MAIN_FILE}")),
                )]);
            }
            reasons.extend(
                (!hosts_dir(&config).1).then(|| "containerd's config_path is not one directory".to_owned()),
            );
        }
        reasons.extend(outdated(job).await?.into_iter().map(|(path, _)| format!("{path} lacks them")));
        let finding =
            |why| Finding::fault(not_in_force(why)).blocking_if(job.phase != Phase::Joined).repairable();
        Ok(reasons.into_iter().take(1).map(finding).collect())
    }

    async fn repair(&self, job: &Job, _: &Fault) -> Result<String, Fault> {
        if job.is_kubeadm() {
            let config = Config::load(job).await.map_err(|broken| broken.fault)?;
            if let (dir, false) = hosts_dir(&config) {
                config.set(job, Part::Images, &["registry", "config_path"], dir.into()).await?;
            }
        } else {
            job.note_restart(&job.layout.unit)?;
        }
        update(job).await?;
        Ok(format!(
            "configured pulls from {}",
            entries(job).into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
        ))
    }
}
