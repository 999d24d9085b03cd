//! One join is cut short again and again, in every stage, and still ends as one Ready Node.

use crate::rancher::Server;
use crate::setup::cache::sha256;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, wait};

/// Each stage, about as many seconds as it takes under emulation, and its cuts at seeded times.
/// A stage that writes nothing has none.
const STAGES: [(&str, f64, u32); 10] = [
    ("config", 0.0, 0),
    ("network", 0.0, 0),
    ("identity", 0.3, 1),
    ("host", 3.0, 2),
    ("server", 0.0, 0),
    ("install", 2.0, 2),
    ("runtime", 3.0, 2),
    ("join", 9.0, 6),
    ("ready", 1.0, 1),
    ("finish", 0.3, 1),
];
const SEED_VARIABLE: &str = "JOINAGENT_LAB_SEED";
const FSTAB: &str = "/dev/vda1 / ext4 defaults 0 0\n/swapfile none swap sw 0 0\n";
const SETTINGS: &str = "hooks: {after_ready: [{run: 'touch /var/lib/hook-ran; sync'}]}\n";

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Kill,
    Power,
}

pub fn kill_under_kubeadm(lab: &Lab) -> Result {
    under_kubeadm(lab, Cut::Kill)
}

pub fn cut_power_under_kubeadm(lab: &Lab) -> Result {
    under_kubeadm(lab, Cut::Power)
}

pub fn kill_under_k3s(lab: &Lab) -> Result {
    under_k3s(lab, Cut::Kill)
}

pub fn cut_power_under_k3s(lab: &Lab) -> Result {
    under_k3s(lab, Cut::Power)
}

fn under_kubeadm(lab: &Lab, cut: Cut) -> Result {
    let clone = VmSpec::new("cut-1").config(&(lab.cluster.token()?.config() + SETTINGS));
    survives(lab, clone.swap_file("/swapfile").file("/etc/fstab", FSTAB), cut)
}

fn under_k3s(lab: &Lab, cut: Cut) -> Result {
    let server = Server::k3s(lab)?;
    let (releases, _) = server.publish_release()?;
    survives(lab, server.downloading_clone("cut-1", &releases, SETTINGS), cut)?;
    ensure_eq!(server.claimed_names()?, ["cut-1"]);
    Ok(())
}

/// Stages and delays. A kill also comes at the start of each stage.
fn plan(cut: Cut, seed: &str) -> Vec<(&'static str, f64)> {
    let mut plan = Vec::new();
    for (stage, seconds, count) in STAGES {
        plan.extend((cut == Cut::Kill).then_some((stage, 0.0)));
        for part in 0..count {
            let digest = sha256(format!("{seed} {stage} {part}").as_bytes());
            let fraction = f64::from(u8::from_str_radix(&digest[..2], 16).unwrap_or_default()) / 256.0;
            plan.push((stage, seconds * (f64::from(part) + fraction) / f64::from(count)));
        }
    }
    plan
}

fn with_cutter(clone: VmSpec, cut: Cut, plan: &[(&str, f64)]) -> VmSpec {
    let how = if cut == Cut::Kill { "kill" } else { "freeze" };
    let unit = format!(
        "[Unit]\nBefore=joinagent.service\n[Service]\nType=forking\nExecStart=/usr/bin/python3 -I /opt/cutter.py {how}\n\
         CPUAffinity=0\nCPUSchedulingPolicy=fifo\nCPUSchedulingPriority=50\n[Install]\nWantedBy=multi-user.target\n"
    );
    clone
        .file("/opt/cutter.py", include_str!("cutter.py"))
        .file(
            "/var/lib/cut-plan",
            plan.iter().map(|(stage, delay)| format!("{stage} {delay}\n")).collect::<String>(),
        )
        .unit("cutter.service", &unit)
        .file("/etc/systemd/system/joinagent.service.d/cutter.conf", "[Service]\nCPUAffinity=0\n")
}

fn survives(lab: &Lab, clone: VmSpec, cut: Cut) -> Result {
    let seed = std::env::var(SEED_VARIABLE).unwrap_or_else(|_| "1".into());
    let plan = plan(cut, &seed);
    let vm = lab.power_on(with_cutter(clone.honest_disk(), cut, &plan))?;
    for (done, (stage, delay)) in plan.iter().enumerate() {
        let cuts = || Ok(vm.console()?.matches("cut in ").count());
        wait::closely(&format!("the cut in {stage}"), cuts, |&count| count > done)?;
        if cut == Cut::Power {
            vm.cut_power()?;
        }
        lab.note(&format!("cut {} of {}: up to {delay:.2} s into {stage}", done + 1, plan.len()));
    }
    vm.wait_for_guest_agent()?;
    vm.run("joinagent wait --timeout 200s")?;

    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty() && status.warnings.is_empty(), "something is left: {status:#?}");
    ensure_eq!(lab.cluster.node_names()?, [vm.name()]);
    ensure_eq!(vm.read("/etc/hostname")?.trim(), vm.name());
    ensure!(vm.read("/etc/hosts")?.contains("localhost"), "/etc/hosts has lost its lines");
    vm.run("test -e /var/lib/hook-ran; findmnt --verify; joinagent doctor")?;
    // A file that was cut short would be empty, or still have its temporary name.
    let written = "find /etc /var/lib/joinagent /var/lib/kubelet /var/lib/rancher /usr/local -type f -newer /opt/cutter.py";
    let damaged =
        r"\( -empty -o -name '*.joinagent-*' \) ! -name '*.lock' ! -name '*.disabled' ! -name '*.env'";
    ensure_eq!(vm.exec(&format!("{written} {damaged} ! -path '*/aside/*'"))?.stdout, "");
    Ok(())
}
