//! The configured mirrors, logins and CAs, merged into the runtime's files. The user's own entries stay.

use base64::prelude::{BASE64_STANDARD, Engine};
use toml_edit::{Array, DocumentMut, Item, Table};

use crate::checks::prelude::*;
use crate::config::{Registry, overlay, yaml_with};
use crate::distro::read_yaml;
use crate::faults::Secret;

pub const DOCKER_HUB: &str = "registry-1.docker.io";
const OURS: &str = "# Written by joinagent.";

/// What one host, a registry or a mirror, asks of those who pull.
#[derive(Default)]
struct Access {
    login: Option<(String, Secret)>,
    ca_files: Vec<String>,
}

fn access(facts: &Facts, authority: &str) -> Result<Access, Fault> {
    let registry = facts.settings.registry(authority).cloned().unwrap_or_default();
    let password = match &registry.password_file {
        Some(path) => Some(facts.secret_in(&path.0, Code::ConfigInvalid)?),
        None => registry.password,
    };
    let ca_files = registry.ca_file.iter().chain(facts.settings.network.ca_files.iter());
    let ca_files = Vec::from_iter(ca_files.map(|it| it.0.clone()));
    let is_unusable = |path: &&String| {
        crate::kube::certificates(facts.files.peek(path).unwrap_or_default().as_bytes()).is_empty()
    };
    if let Some(path) = ca_files.iter().find(is_unusable) {
        return Err(
            fault!(Code::ConfigInvalid, "{path} is missing or holds no PEM certificate").retryable(true)
        );
    }
    // A login under `*` would go to every registry that a pod names.
    Ok(Access { login: registry.username.filter(|_| authority != "*").zip(password), ca_files })
}

/// Each login under the host that a runtime dials, by which it looks one up.
pub fn logins(facts: &Facts) -> Result<Vec<(String, String, Secret)>, Fault> {
    let mut logins = Vec::new();
    for (name, _) in entries(facts) {
        let host = if name == "docker.io" { DOCKER_HUB } else { &name };
        logins.extend(access(facts, &name)?.login.map(|(user, password)| (host.to_owned(), user, password)));
    }
    Ok(logins)
}

/// Every configured registry; with only `network.ca_files`, also all others.
pub fn entries(facts: &Facts) -> Vec<(String, Registry)> {
    let mut entries: Vec<_> =
        facts.settings.registries.iter().map(|(name, registry)| (name.0.clone(), registry.clone())).collect();
    if !facts.settings.network.ca_files.is_empty() && !entries.iter().any(|(name, _)| name == "*") {
        entries.push(("*".to_owned(), Registry::default()));
    }
    entries
}

fn grant(table: &mut Table, access: &Access) {
    if !access.ca_files.is_empty() {
        let listed =
            table.get("ca").and_then(Item::as_array).into_iter().flatten().filter_map(|it| it.as_str());
        let own = Vec::from_iter(listed.chain(table.get("ca").and_then(Item::as_str)).map(str::to_owned));
        table["ca"] = toml_edit::value(Array::from_iter(
            own.iter().chain(access.ca_files.iter().filter(|it| !own.contains(it))),
        ));
    }
    if let Some((user, password)) = &access.login {
        let basic = Secret::new(&BASE64_STANDARD.encode(format!("{user}:{}", password.expose())));
        if let Some(header) = table.entry("header").or_insert(toml_edit::table()).as_table_like_mut() {
            header.insert("Authorization", toml_edit::value(format!("Basic {}", basic.expose())));
        }
    }
}

fn hosts_toml(facts: &Facts, path: &str, name: &str, registry: &Registry) -> Result<FileChange, Fault> {
    let invalid = || {
        fault!(Code::RuntimeConfigInvalid, "{path} is not a valid hosts.toml")
            .remedy("Correct or remove it")
            .see(format!("vi {path}"))
    };
    let old = facts.files.read(path)?.unwrap_or_default();
    let mut document: DocumentMut = old.parse().map_err(|_| invalid())?;
    grant(document.as_table_mut(), &access(facts, name)?);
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
        grant(&mut host, &access(facts, mirror.authority())?);
        hosts.insert(mirror.expose(), Item::Table(host));
    }
    // containerd 1 refuses a file that has no `host` table.
    let has_hosts = !hosts.is_empty();
    hosts.set_implicit(has_hosts);
    Ok(FileChange::new(path, document.to_string(), PRIVATE).based_on(old))
}

/// Whether somebody else has sent pulls from `registry` another way.
pub fn has_foreign_hosts(files: &FileView, dir: &str, registry: &str) -> bool {
    let text = [registry, "_default"]
        .iter()
        .find_map(|name| files.peek(&format!("{dir}/{name}/hosts.toml")))
        .unwrap_or_default();
    text.matches("[host.").count() > text.matches(".header]").count() + text.matches(OURS).count()
        || text.lines().any(|line| line.starts_with("server"))
}

pub fn for_containerd(facts: &Facts, dir: &str) -> Result<Vec<FileChange>, Fault> {
    let file = |(name, registry): (String, Registry)| {
        let path = format!("{dir}/{}/hosts.toml", if name == "*" { "_default" } else { &name });
        hosts_toml(facts, &path, &name, &registry)
    };
    entries(facts).into_iter().map(file).collect()
}

pub fn registries_yaml(facts: &Facts) -> String {
    let usual = || format!("/etc/rancher/{}/registries.yaml", facts.distribution);
    facts.agent_setting("private-registry").as_str().map_or_else(usual, str::to_owned)
}

pub fn for_rancher(facts: &Facts) -> Result<Vec<FileChange>, Fault> {
    let (dir, path) = (format!("/etc/rancher/{}", facts.distribution), registries_yaml(facts));
    let text = facts.files.read(&path)?.unwrap_or_default();
    let old = Value::Object(read_yaml(&facts.files, &path)?);
    let (mut new, mut files) = (old.clone(), Vec::new());
    for (name, registry) in entries(facts) {
        if !registry.mirrors.is_empty() {
            let ours: Vec<Value> = registry.mirrors.iter().map(|mirror| mirror.expose().into()).collect();
            let theirs = old["mirrors"][&name]["endpoint"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| !ours.contains(it));
            overlay(
                &mut new,
                &json!({"mirrors": {&name: {"endpoint": ours.iter().chain(theirs).collect::<Vec<_>>()}}}),
            );
        }
        for host in registry.mirrors.iter().map(|mirror| mirror.authority()).chain([name.as_str()]) {
            let Access { login, ca_files } = access(facts, host)?;
            let mut config = json!({});
            if let Some((user, password)) = &login {
                config["auth"] = json!({"username": user, "password": password.expose()});
            }
            // The format takes one file.
            let bundle = format!("{dir}/joinagent-ca-{}.pem", host.replace('*', "default"));
            if ca_files.len() > 1 {
                let pems = ca_files.iter().filter_map(|path| facts.files.peek(path)).map(|pem| pem + "\n");
                files.push(FileChange::new(&bundle, pems.collect::<String>(), PRIVATE));
            }
            if let Some(first) = ca_files.first() {
                config["tls"] = json!({"ca_file": if ca_files.len() > 1 { &bundle } else { first }});
            }
            // Releases before July 2025 look a login up by the host that is dialled. That entry then hides the other's CA.
            let dialled = (host == "docker.io" && login.is_some()).then_some(DOCKER_HUB);
            for host in [host].into_iter().chain(dialled).filter(|_| config != json!({})) {
                overlay(&mut new, &json!({"configs": {host: config}}));
            }
        }
    }
    if new != old {
        let unfit = || fault!(Code::AgentConfigInvalid, "{path} cannot be edited");
        files.push(FileChange::new(&path, yaml_with(&text, &new).ok_or_else(unfit)?, PRIVATE).based_on(text));
    }
    Ok(files.into_iter().map(|file| file.read_by(Reader::Unit(facts.layout.unit.clone()))).collect())
}

/// Whether every password and CA is at hand.
pub fn is_known(facts: &Facts) -> bool {
    let is_unsaved = |it: &Access| {
        it.login.as_ref().is_some_and(|(_, password)| password.expose() == crate::config::NOT_SAVED)
    };
    entries(facts).iter().all(|(name, _)| access(facts, name).is_ok_and(|it| !is_unsaved(&it)))
}
