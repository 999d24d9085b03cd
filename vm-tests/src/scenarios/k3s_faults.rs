//! Faults that only k3s and RKE2 have, caused one after another.

use super::host_faults::doctor_passes_without_joinagents_files;
use crate::rancher::Server;
use crate::tour::Tour;
use crate::{Lab, Result, ensure_eq, wait};

const CLOUD_SETUP: &str = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";
const NOEXEC: &str = "mkdir -p /var/lib/rancher; mount -t tmpfs -o noexec data /var/lib/rancher";

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    let clone = server
        .installed_clone("k3s-2")?
        .config(&server.config())
        .file("/etc/systemd/system/nm-cloud-setup.service", CLOUD_SETUP);
    let tour = Tour::start(lab, clone)?;

    tour.remedy("exec-denied", "noexec", NOEXEC)?;
    tour.repair("nm-cloud-setup-enabled", "nm-cloud-setup.service", "systemctl enable nm-cloud-setup")?;
    // Turning the switch off takes the repair back.
    for (on, state) in [(false, "enabled"), (true, "disabled")] {
        tour.change(&Tour::switching("nm-cloud-setup-enabled", on))?;
        let observe = || Ok(tour.vm.exec("systemctl is-enabled nm-cloud-setup")?.stdout);
        wait::until(&format!("nm-cloud-setup to be {state}"), observe, |now| now.trim() == state)?;
    }
    let registries = "/etc/rancher/k3s/registries.yaml";
    let tabs = format!("mkdir -p /etc/rancher/k3s; printf 'mirrors:\\n\\tdocker.io: {{}}\\n' >{registries}");
    tour.fault("agent-config-invalid", "registries.yaml:2", &tabs, &format!("rm {registries}"))?;
    let token = |token: String| Tour::configuring(&format!("cluster: {{token: '{token}'}}"));
    tour.provoke(
        "ca-mismatch",
        "no token was sent",
        &token(format!("K10{}::node:{}", "ab".repeat(32), server.secret())),
    )?;
    tour.cure("ca-mismatch", &token(lab.follow_remedy(&tour.vm, "ca-mismatch")?))?;
    tour.provoke("token-rejected", "401", &token(server.token.replace(server.secret(), "another-password")))?;
    tour.cure("token-rejected", &token(lab.follow_remedy(&tour.vm, "token-rejected")?))?;
    ensure_eq!(server.claimed_names()?, Vec::<String>::new());

    tour.open_gate()?;
    lab.wait_until_joined(&tour.vm)?;
    doctor_passes_without_joinagents_files(lab, &tour.vm)
}
