//! A template that fails five ways, and whose link's resolver denies the mirror, is cured by one file.

use serde_json::json;

use crate::network::HOST;
use crate::registry::{self, Registry};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const FALLBACK: &str = "192.0.2.53";
/// The fallback denies it, and the join does not need it.
const SITE_NAME: &str = "git.lab.test";
const APPENDED_TO: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = ""
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"
"#;

pub fn run(lab: &Lab) -> Result {
    let mirror = Registry::start(lab, registry::REPOSITORY)?;
    let _fallback = lab.network.other_resolver(FALLBACK, registry::NAME, HOST)?;
    lab.network.add_name(SITE_NAME, HOST)?;
    let (name, user, password) = (registry::NAME, registry::USER, registry::PASSWORD);
    let config = lab.cluster.token()?.config()
        + &format!(
            "node: {{labels: {{topology.kubernetes.io/zone: pve1}}, kubelet: {{maxPods: 42}}}}
network: {{fallback_dns: [{FALLBACK}]}}
registries:
  docker.io: {{mirrors: ['https://{name}']}}
  {name}: {{username: {user}, password: {password}, ca_file: /etc/mirror-ca.pem}}
hooks: {{prepare: [{{name: mount-data, run: ls /run/data}}]}}
"
        );
    let files = json!([{"path": CONFIG_FILE, "permissions": "0600", "content": config}]);
    let clone = VmSpec::new("worker-5")
        .cloud_init(json!({"write_files": files, "runcmd": ["sleep 3000"]}))
        .file("/etc/hostname", "ubuntu\n")
        .file("/etc/cloud/cloud.cfg.d/50-template.cfg", "preserve_hostname: true\n")
        .swap_file("/swapfile")
        .file("/etc/fstab", "LABEL=root / ext4 defaults 0 0\n/swapfile none swap sw 0 0\n")
        .file("/etc/containerd/config.toml", APPENDED_TO)
        .file("/etc/mirror-ca.pem", mirror.ca.clone());
    let vm = lab.boot(clone)?;

    let hook = vm.wait_for_fault("hook-failed")?;
    ensure!(hook.mentions("mount-data") && hook.mentions("No such file"), "the hook is not named: {hook:#?}");
    vm.run("mkdir /run/data; joinagent retry")?;
    let broken = vm.wait_for_fault("runtime-config-invalid")?;
    ensure!(broken.mentions("/etc/containerd/config.toml:4"), "no file and line: {broken:#?}");
    ensure_eq!(vm.read("/etc/containerd/config.toml")?, APPENDED_TO);
    ensure_eq!(lab.cluster.node_names()?, Vec::<String>::new());

    lab.follow_remedy(&vm, "runtime-config-invalid")?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(vm.resolves(SITE_NAME)?, "the fallback hides {SITE_NAME}, which only the site knows");
    let repairs = ["dns-unresolved", "hostname-drift", "runtime-config-invalid", "swap-enabled"];
    ensure_eq!(status.repaired_codes(), repairs);
    ensure!(status.has_set_up("docker.io"), "the mirror is not in the set-up: {:#?}", status.setup);
    ensure_eq!(vm.read("/var/lib/joinagent/backups/etc/containerd/config.toml.1")?, APPENDED_TO);
    ensure_eq!((vm.host_name()?.as_str(), vm.swaps()?.len()), (vm.name(), 0));
    let node = lab.cluster.node(vm.name())?.0;
    ensure_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "pve1");
    ensure_eq!(node["status"]["capacity"]["pods"], "42");
    lab.note(&format!("the runtime is {}", node["status"]["nodeInfo"]["containerRuntimeVersion"]));

    let image = registry::image();
    let resolver_file = lab.cluster.run_pod_from(
        &image,
        vm.name(),
        "while read -r line; do echo $line; done </etc/resolv.conf",
    )?;
    ensure!(resolver_file.contains(&format!("nameserver {HOST}\n")), "the pod's file is {resolver_file}");
    ensure_eq!(vm.pinned_names()?, [format!("{HOST}\t{name}")]);
    ensure!(!resolver_file.contains(FALLBACK), "the pod's file is {resolver_file}");
    ensure_eq!(vm.run("journalctl --boot --unit systemd-resolved --output cat | grep -c '^Started'")?, "1");
    ensure_eq!(vm.run("systemctl show --value --property ActiveState cloud-final")?, "activating");
    ensure_eq!(vm.exec(&format!("journalctl --unit joinagent | grep -F {password}"))?.stdout, "");
    Ok(())
}
