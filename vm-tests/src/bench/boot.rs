//! Power-on to Ready: a script, the floor, and joinagent on the image of each.

use std::time::Instant;

use serde_json::json;

use super::{Samples, count_from};
use crate::cluster::Token;
use crate::process::read;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, wait};

pub const KUBELET_LINK: &str = "/etc/systemd/system/multi-user.target.wants/kubelet.service";
/// What kubeadm's manual asks for, and no more.
const PREPARATION: [&str; 5] = [
    "swapoff -a",
    "modprobe -a overlay br_netfilter",
    "sysctl -w net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1",
    "containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml",
    "systemctl restart containerd",
];

type Arm = fn(VmSpec, &Token) -> VmSpec;

const ARMS: [(&str, Arm); 4] = [
    ("script", script),
    ("agent-cloud-init", with_cloud_init),
    ("floor", floor),
    ("agent", without_cloud_init),
];

fn script(clone: VmSpec, token: &Token) -> VmSpec {
    clone.without_agent().cloud_init(json!({"runcmd": ([&PREPARATION[..], &[&token.join_command]].concat())}))
}

fn user_data(token: &Token) -> serde_json::Value {
    json!({"write_files": [{"path": CONFIG_FILE, "permissions": "0600", "content": token.config()}]})
}

/// `seal` disables the kubelet.
fn with_cloud_init(clone: VmSpec, token: &Token) -> VmSpec {
    clone.without(KUBELET_LINK).cloud_init(user_data(token))
}

fn floor(clone: VmSpec, token: &Token) -> VmSpec {
    let unit = format!(
        "[Unit]\nWants=network-online.target\nAfter=network-online.target containerd.service\n\
         [Service]\nExecStart=/usr/bin/{}\n[Install]\nWantedBy=multi-user.target\n",
        token.join_command
    );
    let name = clone.name.clone();
    let clone = clone.file("/etc/hosts", format!("127.0.0.1 localhost {name}\n")).file("/etc/hostname", name);
    clone.without_agent().without(KUBELET_LINK).prepared_for_kubeadm().unit("join.service", &unit)
}

fn without_cloud_init(clone: VmSpec, token: &Token) -> VmSpec {
    clone.without(KUBELET_LINK).prepared_for_kubeadm().nocloud_drive(user_data(token))
}

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    // One watch, since a poll of the cluster or of the guest would take the guest's processor time.
    let columns = r#"jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\n"}"#;
    let _watch =
        lab.serve("nodes", lab.cluster.client("kubectl").args(["get", "nodes", "--watch", "-o", columns]))?;
    let seen = || Ok(String::from_utf8_lossy(&read(&lab.artefacts.join("nodes.log"))?).into_owned());
    let mut seconds: [Samples; 4] = Default::default();
    for round in 0..count_from("JOINAGENT_LAB_ROUNDS", 5) {
        for ((arm, prepare), samples) in ARMS.iter().zip(&mut seconds) {
            let vm = lab.power_on(prepare(VmSpec::new(&format!("{arm}-{round}")), &token))?;
            let (start, ready) = (Instant::now(), format!("{} True", vm.name()));
            wait::closely(&ready, seen, |lines| lines.lines().any(|line| line == ready))?;
            samples.add(start.elapsed().as_secs_f64());
            lab.note(&format!("Ready after {:.1?}", start.elapsed()));
            if round == 0 {
                vm.keep_evidence();
            }
            lab.destroy(&vm)?;
        }
    }
    println!("\nSeconds from power-on to Ready");
    ARMS.iter().zip(&seconds).for_each(|((arm, _), samples)| println!("  {arm:18}{samples}"));
    let [script, with_cloud_init, floor, without] = seconds.map(|samples| samples.median());
    println!("  with cloud-init: {:.2} times the script", with_cloud_init / script);
    println!("  without:         {:.2} times the floor", without / floor);
    Ok(())
}
