//! Power-on to Ready: a script, the floor, and joinagent on the image of each.

use std::time::Instant;

use serde_json::json;

use super::{Samples, count_from};
use crate::cluster::Token;
use crate::process::{read, write};
use crate::vm::CONFIG_FILE;
use crate::{Error, Lab, Result, VmSpec, wait};

pub const KUBELET_LINK: &str = "/etc/systemd/system/multi-user.target.wants/kubelet.service";
/// What kubeadm's manual asks for, and no more.
const PREPARATION: [&str; 5] = [
    "swapoff -a",
    "modprobe -a overlay br_netfilter",
    "sysctl -w net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1",
    "containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml",
    "systemctl restart containerd",
];

/// Each with a part of the last line in the journal that shows it.
const MOMENTS: [(&str, &str); 6] = [
    ("services may start", "Reached target sysinit.target"),
    ("the DHCP lease", "DHCPv4 address"),
    ("containerd is up", "containerd successfully booted"),
    ("kubeadm's checks are over", "systemd[1]: Reloading"),
    ("the kubelet is started", "Started kubelet.service"),
    ("the kubelet has its keys", "\"Kubelet version\""),
];

type Arm = (&'static str, fn(VmSpec, &Token) -> VmSpec);

fn agent_disabled(clone: VmSpec) -> VmSpec {
    clone
        .without("/etc/systemd/system/multi-user.target.wants/joinagent.service")
        .without("/etc/systemd/system/sysinit.target.wants/joinagent-early.service")
}

fn script(clone: VmSpec, token: &Token) -> VmSpec {
    let runcmd = [&PREPARATION[..], &[&token.join_command]].concat();
    // As the kubelet's package leaves it.
    let stock = agent_disabled(clone).symlink(KUBELET_LINK, "/usr/lib/systemd/system/kubelet.service");
    stock.cloud_init(json!({"runcmd": runcmd}))
}

fn user_data(token: &Token) -> serde_json::Value {
    json!({"write_files": [{"path": CONFIG_FILE, "permissions": "0600", "content": token.config()}]})
}

fn with_cloud_init(clone: VmSpec, token: &Token) -> VmSpec {
    clone.cloud_init(user_data(token))
}

fn floor(clone: VmSpec, token: &Token) -> VmSpec {
    let unit = format!(
        "[Unit]\nWants=network-online.target\nAfter=network-online.target containerd.service\n\
         [Service]\nExecStart=/usr/bin/{}\n[Install]\nWantedBy=multi-user.target\n",
        token.join_command
    );
    let name = clone.name.clone();
    let clone = clone.file("/etc/hosts", format!("127.0.0.1 localhost {name}\n")).file("/etc/hostname", name);
    agent_disabled(clone).unit("join.service", &unit)
}

fn without_cloud_init(clone: VmSpec, token: &Token) -> VmSpec {
    clone.nocloud_drive(user_data(token))
}

pub fn against_script(lab: &Lab) -> Result {
    compare(lab, VmSpec::new("stock"), [("script", script), ("agent", with_cloud_init)])
}

pub fn against_floor(lab: &Lab) -> Result {
    compare(
        lab,
        VmSpec::new("prepared").prepared_for_kubeadm(),
        [("floor", floor), ("agent", without_cloud_init)],
    )
}

#[derive(Default)]
struct Figures {
    ready: Samples,
    moments: [Samples; MOMENTS.len()],
}

/// A shared host's speed drifts by more than the arms differ. So each round gives a ratio, and the arms take turns to go first.
fn compare(lab: &Lab, image: VmSpec, arms: [Arm; 2]) -> Result {
    // One parent for both, so that neither gains by what a first boot leaves on the disk.
    let template = lab.boot(image)?;
    template.wait_for_end_of_boot()?;
    template.run("joinagent seal")?;
    template.shut_down()?;
    let token = lab.cluster.token()?;
    // One watch, since a poll of the cluster or of the guest would take the guest's processor time.
    let columns = r#"jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\n"}"#;
    let _watch =
        lab.serve("nodes", lab.cluster.client("kubectl").args(["get", "nodes", "--watch", "-o", columns]))?;
    let (mut figures, mut ratios) = (<[Figures; 2]>::default(), Samples::default());
    for round in 0..count_from("JOINAGENT_LAB_ROUNDS", 8) {
        let mut seconds = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            let (arm, prepare) = arms[side];
            let clone = prepare(VmSpec::new(&format!("{arm}-{round}")).clone_of(&template), &token);
            seconds[side] = measure(lab, clone, &mut figures[side])?;
        }
        ratios.add(seconds[1] / seconds[0]);
    }
    for ((arm, _), figures) in arms.iter().zip(&figures) {
        println!("\n{arm}, seconds from power-on to Ready: {:.1}", figures.ready);
        for ((moment, _), samples) in MOMENTS.iter().zip(&figures.moments) {
            println!("  from the kernel's start until {moment}: {samples:.1}");
        }
    }
    println!("\nratio of the medians: {:.2}", figures[1].ready.median() / figures[0].ready.median());
    println!("ratio within a round: {ratios:.2}");
    Ok(())
}

fn measure(lab: &Lab, clone: VmSpec, figures: &mut Figures) -> Result<f64> {
    let seen = || Ok(String::from_utf8_lossy(&read(&lab.artefacts.join("nodes.log"))?).into_owned());
    let vm = lab.power_on(clone)?;
    let (start, ready) = (Instant::now(), format!("{} True", vm.name()));
    wait::closely(&ready, seen, |lines| lines.lines().any(|line| line == ready))?;
    let seconds = start.elapsed().as_secs_f64();
    figures.ready.add(seconds);
    lab.note(&format!("Ready after {seconds:.1} s"));
    vm.wait_for_guest_agent()?;
    let journal = vm.run("journalctl --boot --output short-monotonic")?;
    write(&lab.artefacts.join(format!("{}.journal", vm.name())), &journal)?;
    for ((moment, sign), samples) in MOMENTS.iter().zip(&mut figures.moments) {
        let missing = || Error::Setup(format!("the journal of {} does not say when {moment}", vm.name()));
        samples.add(last_time_of(sign, &journal).ok_or_else(missing)?);
    }
    lab.destroy(&vm)?;
    Ok(seconds)
}

fn last_time_of(sign: &str, journal: &str) -> Option<f64> {
    let line = journal.lines().rfind(|line| line.contains(sign))?;
    line.strip_prefix('[')?.split_once(']')?.0.trim().parse().ok()
}
