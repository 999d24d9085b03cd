//! A clone without k3s downloads the server's version, and joins with its settings and the user's own.

use serde_json::json;

use crate::network::HOST;
use crate::rancher::Server;
use crate::{Lab, Result, Vm, ensure, ensure_eq};

const OWN_CONFIG: &str = "# The template's own.\nnode-label: [example.com/template=kept]\n";
const OWN_REGISTRIES: &str = "mirrors:\n  own.lab.test:\n    endpoint: [\"https://own-mirror.lab.test\"]\n";

const SETTINGS: &str = r#"  distribution: k3s
node:
  labels: {topology.kubernetes.io/zone: pve1}
  taints: ["dedicated=gpu:NoSchedule"]
  kubelet: {maxPods: 42}
network: {ca_files: [/etc/releases-ca.pem]}
"#;

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    let (releases, artifact) = server.publish_release()?;
    lab.network.add_name("registry.lab.test,own.lab.test,own-mirror.lab.test", HOST)?;
    // Any site that answers passes for a mirror.
    let site = &releases.https_url;
    let install = format!(
        "install: {{version: server, url: '{site}'}}\nregistries: {{registry.lab.test: {{mirrors: ['{site}']}}}}\n"
    );
    let clone = server
        .bare_clone("k3s-1")
        .config(&(server.config() + SETTINGS + &install))
        .file("/etc/releases-ca.pem", releases.ca.as_str())
        .file("/etc/rancher/k3s/config.yaml", OWN_CONFIG)
        .file("/etc/rancher/k3s/registries.yaml", OWN_REGISTRIES);
    let vm = lab.boot(clone)?;

    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty() && status.warnings.is_empty(), "not a clean join: {status:#?}");
    ensure_eq!(status.repaired_codes(), ["hostname-drift"]);
    ensure!(status.has_set_up("registr"), "the registries are not in the set-up: {:#?}", status.setup);
    ensure_eq!(status.distribution.as_deref(), Some("k3s"));
    ensure_eq!(releases.downloads(artifact.name), 1);
    ensure_eq!(vm.run("sha256sum </usr/local/bin/k3s | cut -d' ' -f1")?, artifact.sha256);
    ensure_eq!(vm.run("systemctl is-enabled k3s-agent")?, "enabled");
    settings_are_in_force(lab, &vm, site)?;

    ensure_eq!(vm.run("journalctl --quiet --unit joinagent --priority warning")?, "");
    vm.run("joinagent doctor")?;
    ensure_eq!(server.claimed_names()?, [vm.name()]);
    server.ensure_no_probe_claimed_a_name()?;
    token_is_hidden(&vm, server.secret())
}

fn settings_are_in_force(lab: &Lab, vm: &Vm, mirror: &str) -> Result {
    let node = lab.cluster.node(vm.name())?.0;
    ensure_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "pve1");
    ensure_eq!(node["metadata"]["labels"]["example.com/template"], "kept");
    ensure_eq!(node["status"]["capacity"]["pods"], "42");
    let taint = json!({"key": "dedicated", "value": "gpu", "effect": "NoSchedule"});
    let taints = &node["spec"]["taints"];
    ensure!(taints.as_array().is_some_and(|taints| taints.contains(&taint)), "the taints are {taints}");
    ensure_eq!(vm.read("/etc/rancher/k3s/config.yaml")?, OWN_CONFIG);

    for (registry, mirror) in [("registry", mirror), ("own", "https://own-mirror.lab.test")] {
        let folder = "/var/lib/rancher/k3s/agent/etc/containerd/certs.d";
        let hosts = vm.read(&format!("{folder}/{registry}.lab.test/hosts.toml"))?;
        ensure!(hosts.contains(mirror), "containerd is not told of {mirror}:\n{hosts}");
    }
    Ok(())
}

fn token_is_hidden(vm: &Vm, secret: &str) -> Result {
    let processes = vm.run("ps -eww -o args")?;
    ensure!(processes.contains("k3s") && !processes.contains(secret), "the processes are:\n{processes}");
    ensure_eq!(vm.exec(&format!("journalctl --output export | grep -aF {secret}"))?.stdout, "");
    ensure!(!vm.console()?.contains(secret), "the token is on the console");
    // The config is searched too, so that there is always something to find.
    let places = "/etc/joinagent /etc/rancher /etc/systemd/system /run/joinagent /var/lib/joinagent";
    let modes = vm.run(&format!("grep -rlF -D skip {secret} {places} | xargs stat -c '%a %n'"))?;
    ensure!(modes.lines().all(|line| line.starts_with("600 ")), "others can read the token:\n{modes}");
    Ok(())
}
