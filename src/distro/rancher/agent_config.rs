//! The agent's own configuration: read as it reads it, and extended by one drop-in.

use serde_json::{Map, Value, json};

use super::{PASSWORD_DIR, Rancher, kubelet_config};
use crate::changes::{FileChange, Reader};
use crate::config::Distribution;
use crate::facts::Facts;
use crate::faults::{Code, Fault, fault};
use crate::host::{FileView, PRIVATE, PUBLIC, unit_files};

pub const DROP_IN: &str = "config.yaml.d/50-joinagent.yaml";
/// A plain key would discard the user's items.
const APPENDED: [&str; 3] = ["node-label", "node-taint", "kubelet-arg"];

fn items(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.clone(),
        Value::Null => Vec::new(),
        single => vec![single.clone()],
    }
}

fn merge(config: &mut Map<String, Value>, layer: &Map<String, Value>) {
    for (key, value) in layer {
        match key.strip_suffix('+') {
            Some(key) => {
                let slot = config.entry(key).or_insert(Value::Null);
                *slot = [items(slot), items(value)].concat().into();
            }
            None => drop(config.insert(key.clone(), value.clone())),
        }
    }
}

/// With `extra`, those keys stand in place of joinagent's drop-in.
pub fn effective(
    rancher: Rancher,
    files: &FileView,
    extra: Option<&Map<String, Value>>,
) -> Result<Value, Fault> {
    let dir = rancher.config_dir();
    let is_yaml =
        |path: &String| [".yaml", ".yml"].iter().any(|ending| path.to_ascii_lowercase().ends_with(ending));
    let drop_ins = files.list(&format!("{dir}/config.yaml.d")).into_iter().filter(is_yaml);
    let mut config = Map::new();
    for path in [format!("{dir}/config.yaml")]
        .into_iter()
        .chain(drop_ins)
        .filter(|path| extra.is_none() || !path.ends_with(DROP_IN))
    {
        merge(&mut config, &read_yaml(files, &path)?);
    }
    extra.inspect(|extra| merge(&mut config, extra));
    // The installer bakes flags into the unit, where they beat every file.
    if unit_files::words(files, &rancher.unit(files), "ExecStart")
        .iter()
        .any(|it| it.starts_with("--with-node-id"))
    {
        config.insert("with-node-id".to_owned(), true.into());
    }
    Ok(Value::Object(config))
}

/// One of the distribution's YAML files. Its text is never quoted: it may hold a token.
pub fn read_yaml(files: &FileView, path: &str) -> Result<Map<String, Value>, Fault> {
    let text = files.read(path)?.unwrap_or_default();
    let invalid = |place: String, what: &str| {
        fault!(Code::AgentConfigInvalid, "{place}: {what}")
            .remedy("Correct the file; the join then goes on by itself")
            .see(format!("vi {path}"))
    };
    match serde_yaml::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(Value::Object(keys)) => Ok(keys),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err(invalid(path.to_owned(), "expected keys, such as `server: URL`")),
        Err(error) => Err(invalid(
            error.location().map_or_else(|| path.to_owned(), |at| format!("{path}:{}", at.line())),
            "this is not valid YAML",
        )),
    }
}

/// What a node that was set up by hand is configured to join.
pub fn as_settings(rancher: Rancher, files: &FileView) -> Value {
    let (program, config) = (rancher.0, effective(rancher, files, None).unwrap_or_default());
    let unit = rancher.unit(files);
    let name = unit.trim_end_matches(".service");
    let environment_files = [
        format!("/etc/systemd/system/{unit}.env"),
        format!("/usr/local/lib/systemd/system/{name}.env"),
        format!("/etc/sysconfig/{name}"),
        format!("/etc/default/{name}"),
    ];
    let words = |path: &String| {
        let text = files.read(path).ok().flatten().unwrap_or_default().replace("\\\n", " ");
        text.lines().filter_map(shlex::split).flatten().collect::<Vec<_>>()
    };
    let variables: Vec<String> = environment_files.iter().flat_map(words).collect();
    let flags = unit_files::words(files, &unit, "ExecStart");
    let lookup = |key: &str, variable: &str| {
        let assignment = format!("{}_{variable}=", program.to_string().to_uppercase());
        let from_unit = unit_files::flag(&flags, &format!("--{key}"));
        let from_environment = || variables.iter().find_map(|word| word.strip_prefix(&assignment));
        from_unit.or(config[key].as_str()).or_else(from_environment).map(str::to_owned)
    };
    let token_file = lookup("token-file", "TOKEN_FILE");
    let token = lookup("token", "TOKEN").filter(|_| token_file.is_none());
    let addresses =
        lookup("node-ip", "NODE_IP").map(|list| list.split(',').map(str::to_owned).collect::<Vec<_>>());
    json!({
        "cluster": {"server": lookup("server", "URL"), "token": token, "token_file": token_file},
        "node": {"name": lookup("node-name", "NODE_NAME"), "ip": addresses},
    })
}

pub async fn files(rancher: Rancher, facts: &Facts) -> Result<Vec<FileChange>, Fault> {
    let mut keys = facts.overrides()["agent"].as_object().cloned().unwrap_or_default();
    for (key, value) in &facts.settings.cluster.extra_config {
        keys.insert(
            if APPENDED.contains(&key.as_str()) { format!("{key}+") } else { key.clone() },
            value.clone(),
        );
    }
    let mut kubelet_args: Vec<String> =
        facts.cloud_flags()?.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let (kubelet_config, arguments) = kubelet_config::file_and_arguments(rancher, facts).await?.unzip();
    let mut files = Vec::from_iter(kubelet_config);
    kubelet_args.extend(arguments.into_iter().flatten());
    if !facts.agent_setting("data-dir").is_null() {
        // Before August 2024, the launcher looks for it in the drop-ins only if this file exists.
        let path = format!("{}/config.yaml", rancher.config_dir());
        let content = facts
            .files
            .read_bytes(&path)?
            .unwrap_or_else(|| b"# Written by joinagent. Its settings are in config.yaml.d.\n".into());
        files.push(FileChange::new(path, content, PRIVATE));
    }
    let taints = facts.settings.node.taints.iter().map(ToString::to_string).collect();
    for (key, ours) in
        APPENDED.into_iter().zip([facts.labels(), taints, kubelet_args]).filter(|(_, ours)| !ours.is_empty())
    {
        let slot = keys.entry(format!("{key}+")).or_insert(Value::Null);
        *slot = items(slot).into_iter().chain(ours.into_iter().map(Value::from)).collect();
    }

    let addresses = facts.node_addresses().await?;
    if let Some((interface, _)) = addresses.first() {
        keys.insert(
            "node-ip".to_owned(),
            addresses.iter().map(|(_, it)| it.to_string()).collect::<Vec<_>>().join(",").into(),
        );
        if rancher.0 == Distribution::K3s && facts.agent_setting("flannel-iface").is_null() {
            keys.insert("flannel-iface".to_owned(), interface.as_str().into());
        }
    }
    let (name, id) = name_and_id(facts);
    files.extend(id.map(|id| FileChange::new(format!("{PASSWORD_DIR}/id"), format!("{id}\n"), PUBLIC)));
    keys.remove("token");
    let checked = [
        ("server", facts.endpoint()?.to_string()),
        ("token-file", rancher.token_path()),
        ("node-name", name.to_owned()),
    ];
    keys.extend(checked.map(|(key, value)| (key.to_owned(), value.into())));

    // Values are JSON, which is YAML in which text can only be text.
    let is_plain = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-+".contains(c));
    let line = |(key, value): (&String, &Value)| {
        if is_plain(key) { format!("{key}: {value}\n") } else { format!("{}: {value}\n", json!(key)) }
    };
    let text = format!(
        "# Written by joinagent from its own configuration.\n{}",
        keys.iter().map(line).collect::<String>()
    );
    let (path, agent) =
        (format!("{}/{DROP_IN}", rancher.config_dir()), || Reader::Unit(facts.layout.unit.clone()));
    let is_as_read = facts.lifecycle.is_member()
        && facts.files.peek(&path).is_some_and(|old| for_running(&old).eq(for_running(&text)));
    let drop_in = FileChange::new(path, text, PRIVATE);
    let drop_in = if is_as_read { drop_in } else { drop_in.read_by(agent()) };
    Ok(files.into_iter().map(|file| file.read_by(agent())).chain([drop_in]).collect())
}

/// The lines that matter to an agent that has registered.
fn for_running(drop_in: &str) -> impl Iterator<Item = &str> {
    drop_in.lines().filter(|line| !line.starts_with("node-label+:") && !line.starts_with("node-taint+:"))
}

/// With `with-node-id`, the agent appends the id itself.
fn name_and_id(facts: &Facts) -> (&str, Option<&str>) {
    let parts = facts.node_name.rsplit_once('-').filter(|_| facts.agent_switch("with-node-id"));
    parts.map_or((&facts.node_name, None), |(name, id)| (name, Some(id)))
}

/// A later drop-in or a flag in the unit would make the agent join as something unchecked.
pub fn refuse_overrides(rancher: Rancher, facts: &Facts) -> Result<(), Fault> {
    let in_force = as_settings(rancher, &facts.files);
    let server =
        in_force["cluster"]["server"].as_str().and_then(|it| it.parse::<crate::config::Server>().ok());
    let key = if server.as_ref() != Some(facts.endpoint()?) {
        "server"
    } else if in_force["node"]["name"] != name_and_id(facts).0 {
        "node-name"
    } else {
        return Ok(());
    };
    Err(fault!(
        Code::AgentConfigInvalid,
        "`{key}` is set to another value in a later drop-in or in the unit's command line"
    )
    .remedy("Remove it there. Find it with")
    .see(format!("grep -r {key} {} /etc/systemd/system/{}", rancher.config_dir(), facts.layout.unit)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::check;
    use crate::host::fake::Scratch;

    const K3S: Rancher = Rancher(Distribution::K3s);
    const CONFIG: &str = "
cluster: {server: '192.0.2.10', extra_config: {kubelet-arg: v=2, selinux: true}}
node: {ip: 192.0.2.0/24, labels: {zone: a}, kubelet: {maxPods: 42}}
";

    #[tokio::test]
    async fn the_drop_in_adds_to_the_users_own_config() {
        let scratch = Scratch::new();
        scratch.program("k3s", "echo 'k3s version v1.31.5+k3s1 (abc)'");
        scratch.write("/etc/rancher/k3s/config.yaml", "node-label: own=1\n");
        check("node configuration", &scratch.facts(Distribution::K3s, CONFIG)).await;
        assert_eq!(
            effective(K3S, &scratch.host.files, None).unwrap(),
            json!({
                "server": "https://192.0.2.10:6443", "token-file": "/etc/rancher/k3s/joinagent-token", "node-name": "worker-1",
                "node-ip": "192.0.2.5", "flannel-iface": "eth0", "node-label": ["own=1", "zone=a"], "selinux": true,
                "kubelet-arg": ["v=2", "config=/etc/rancher/k3s/joinagent-kubelet.json"],
            })
        );
        assert!(scratch.read("/etc/rancher/k3s/joinagent-kubelet.json").contains("\"maxPods\": 42"));
    }

    #[tokio::test]
    async fn a_name_baked_into_the_unit_is_refused() {
        let scratch = Scratch::new();
        scratch.write(
            "/etc/systemd/system/k3s-agent.service",
            "ExecStart=/usr/local/bin/k3s \\\n agent \\\n\t'--node-name' \\\n\t'template' \\\n",
        );
        let facts = scratch.facts(Distribution::K3s, "cluster: {server: a}");
        check("node configuration", &facts).await;
        let fault = refuse_overrides(K3S, &facts).unwrap_err();
        assert!(fault.code == Code::AgentConfigInvalid && fault.summary.contains("node-name"), "{fault:?}");
    }

    #[test]
    fn a_hand_built_node_tells_its_server_and_token() {
        let scratch = Scratch::new();
        scratch.write(
            "/etc/systemd/system/k3s-agent.service.env",
            "K3S_TOKEN='from-the-env-file'\nK3S_URL='https://a:6443'\n",
        );
        scratch.write("/etc/rancher/k3s/config.yaml", "server: https://b:6443\n");
        let cluster = json!({"server": "https://b:6443", "token": "from-the-env-file", "token_file": null});
        assert_eq!(as_settings(K3S, &scratch.host.files)["cluster"], cluster);
    }

    #[test]
    fn broken_yaml_is_named_by_file_and_line() {
        let scratch = Scratch::new();
        scratch.write("/etc/rancher/k3s/config.yaml", "server: a\ntoken: b: c\n");
        let fault = effective(K3S, &scratch.host.files, None).unwrap_err();
        assert_eq!(fault.summary, "/etc/rancher/k3s/config.yaml:2: this is not valid YAML");
    }
}
