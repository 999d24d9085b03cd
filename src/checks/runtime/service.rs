//! One runtime runs and answers. All edits of its settings share the one restart made here.

use std::time::{Duration, SystemTime};

use crate::checks::prelude::*;
use crate::facts::unit_trouble;
use crate::host::packages;
use crate::host::systemd::Unit;
use crate::lifecycle::Lifecycle;
use crate::runtime::{CONTAINERD, SOCKETS, answers, chosen_socket, listens};
use crate::state::notes;

const START_TIMEOUT: Duration = Duration::from_secs(90);

/// A runtime makes its socket anew at each start, so a restart by hand counts too.
/// It reads its settings seconds before that, so the unit's start has to be later as well.
fn awaits_restart(facts: &Facts, name: &str, unit: &Unit, socket: &str) -> bool {
    let modified = |path: &str| facts.files.modified(path);
    let started = modified(socket).map(|listening| unit.started.unwrap_or(listening).min(listening));
    modified(&notes::restart(name)).is_some_and(|noted| started.is_none_or(|started| started <= noted))
}

/// The socket, and its unit where that is known.
async fn runtime(facts: &Facts) -> Result<(String, Option<&'static str>), Fault> {
    if let Some(socket) = chosen_socket(facts) {
        let unit = SOCKETS.iter().find(|(known, _)| *known == socket).map(|(_, unit)| *unit);
        return Ok((socket, unit));
    }
    let mut candidates: Vec<_> =
        SOCKETS.into_iter().filter(|(socket, _)| listens(&facts.files, socket)).collect();
    if candidates.len() > 1 {
        let choice = "echo 'cluster: {extra_config: {nodeRegistration: {criSocket: unix:///run/containerd/containerd.sock}}}' > /etc/joinagent/config.d/zz-cri.yaml";
        let fault =
            Fault::new(Code::CriSocketAmbiguous, "several container runtimes answer, and none is chosen");
        return Err(fault
            .evidence_lines(candidates.iter().map(|(socket, _)| socket))
            .remedy("Stop the other, or choose one")
            .command(choice));
    }
    for known in SOCKETS {
        if candidates.is_empty() && facts.unit(known.1).await?.is_loaded {
            candidates.push(known);
        }
    }
    let none = || {
        Fault::new(Code::BinaryMissing, "no container runtime is installed, or its unit is masked")
            .remedy("Add one to the template")
            .commands(packages::install_command(&facts.files, "containerd"))
    };
    candidates.first().map(|(socket, unit)| ((*socket).to_owned(), Some(*unit))).ok_or_else(none)
}

pub async fn observe(facts: &Facts) -> Observation {
    if facts.features.embeds_runtime {
        return Err(Trouble::Skipped("k3s and RKE2 start their own runtime"));
    }
    if chosen_socket(facts).is_none() {
        if facts.lifecycle.is_guarded() {
            return Err(Trouble::Skipped("the kubelet's files do not name its runtime"));
        }
        // Without systemd, nothing can be said of a unit.
        facts.unit(CONTAINERD).await?;
    }
    let (socket, name) = runtime(facts).await?;
    let silent = fault!(Code::RuntimeDown, "nothing answers on {socket}");
    let Some(name) = name else {
        return Ok(if answers(&facts.files, &socket).await {
            Vec::new()
        } else {
            vec![Finding::fault(silent)]
        });
    };
    let mut unit = facts.unit(name).await?;
    // The boot is starting it, which is no fault.
    if unit.has_job
        && (facts.lifecycle.has_registered() || matches!(facts.lifecycle, Lifecycle::Joining { .. }))
        && !awaits_restart(facts, name, &unit, &socket)
    {
        (facts.announce)(format!("waiting for {name} to start"));
        unit = facts.settled(name, START_TIMEOUT).await?;
    }
    let down = |fault: Fault| {
        fault
            .remedy(format!("See why with `journalctl -b -u {name}`, and start it"))
            .command(format!("systemctl enable --now {name}"))
    };
    let start = |fault| {
        Finding::fault(down(fault))
            .repaired_by(format!("started {name}"), vec![Change::Start(name.to_owned())])
    };
    let is_stale = awaits_restart(facts, name, &unit, &socket);
    let is_noted = is_stale && !facts.lifecycle.is_guarded();
    let finding = if unit.has_crashed() && !is_noted {
        let since = unit.started.unwrap_or_else(|| SystemTime::now() - Duration::from_secs(600));
        let cause = unit_trouble(facts, name, since).await.swap_remove(0);
        // systemd restarts it or has given up; only in the second case is a start worth a try.
        match cause.code {
            Code::Unknown => start(silent.evidence_lines(cause.evidence)).curable_if(unit.active == "failed"),
            _ => Finding::fault(cause),
        }
    } else if is_noted {
        let fault = fault!(Code::RuntimeDown, "{name} has not loaded its new settings");
        Finding::fault(fault.remedy("Restart it").command(format!("systemctl restart {name}"))).set_up_by(
            format!("restarted {name} to load its new settings"),
            vec![Change::Restart(name.to_owned())],
        )
    } else if !listens(&facts.files, &socket) {
        start(silent.evidence(format!("{name} is {}", unit.active))).curable_if(!unit.is_active())
    } else if !answers(&facts.files, &socket).await {
        // It may only be short of processor time, or be stopped on purpose.
        let fault = silent.evidence(format!("{name} takes connections, and says nothing for 10 s"));
        Finding::fault(fault.remedy("If it stays frozen").command(format!("systemctl restart {name}")))
    } else if is_stale {
        Finding::warning(fault!(Code::ConfigChanged, "{name} has not loaded its new settings"))
    } else {
        let fault = down(fault!(Code::RuntimeDown, "{name} would not start after a reboot"));
        Finding::warning(fault)
            .quiet_if(unit.file_state != "disabled")
            .set_up_by(format!("enabled {name}"), Vec::new())
    };
    let enable = Change::Enable { unit: name.to_owned(), reloads: true };
    finding.after((unit.file_state == "disabled").then_some(enable)).into()
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::checks::testing::*;
    use crate::runtime::CONTAINERD_SOCKET;

    #[tokio::test]
    async fn edits_lead_to_one_restart() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "disabled");
        scratch.runtime(CONTAINERD_SOCKET);
        let mut facts = scratch.facts(Kubeadm, "");
        assert_eq!(seen("runtime", &facts).await, (vec![], vec![Code::RuntimeDown]));
        scratch.write(&notes::restart(CONTAINERD), "");
        assert_repairs("runtime", Code::RuntimeDown, &scratch, &mut facts).await;
        assert_eq!(scratch.requests(), ["Enable containerd.service", "reload", "Restart containerd.service"]);
    }

    #[tokio::test]
    async fn a_restart_by_hand_counts() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "enabled");
        let facts = scratch.facts(Kubeadm, "");
        scratch.write(&notes::restart(CONTAINERD), "");
        let note = std::fs::File::open(scratch.host.files.locate(&notes::restart(CONTAINERD))).unwrap();
        note.set_modified(SystemTime::now() - Duration::from_secs(5)).unwrap();
        scratch.runtime(CONTAINERD_SOCKET);
        assert_eq!(seen("runtime", &facts).await, (vec![], vec![]));
    }

    #[tokio::test]
    async fn a_start_that_began_before_the_edit_does_not_count() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "enabled");
        let ago = |seconds| SystemTime::now() - Duration::from_secs(seconds);
        scratch.fake.units.borrow_mut().get_mut(CONTAINERD).unwrap().started = Some(ago(9));
        let facts = scratch.facts(Kubeadm, "");
        scratch.write(&notes::restart(CONTAINERD), "");
        let note = std::fs::File::open(scratch.host.files.locate(&notes::restart(CONTAINERD))).unwrap();
        note.set_modified(ago(5)).unwrap();
        scratch.runtime(CONTAINERD_SOCKET);
        assert_eq!(seen("runtime", &facts).await.0, [Code::RuntimeDown]);
    }

    #[tokio::test]
    async fn a_runtime_that_the_boot_is_starting_is_waited_for_and_not_repaired() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "activating", "enabled");
        scratch.fake.units.borrow_mut().get_mut(CONTAINERD).unwrap().has_job = true;
        let facts = scratch.facts(Kubeadm, "");
        let boot = async {
            tokio::task::yield_now().await;
            scratch.unit(CONTAINERD, "active", "enabled");
            scratch.runtime(CONTAINERD_SOCKET)
        };
        let (report, ()) = tokio::join!(biased; check("runtime", &facts), boot);
        assert!(report.faults.is_empty() && report.repairs.is_empty(), "{report:?}");
        assert!(scratch.requests().is_empty());
    }

    #[tokio::test]
    async fn a_joined_nodes_runtime_is_left_alone() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "inactive", "enabled");
        let mut facts = scratch.facts(Kubeadm, "");
        facts.lifecycle = Lifecycle::Member(Default::default());
        scratch.write("/var/lib/kubelet/instance-config.yaml", &format!("a: unix://{CONTAINERD_SOCKET}"));
        assert_eq!(check("runtime", &facts).await.faults[0].code, Code::RuntimeDown);
        assert_eq!(doctor("runtime", &facts, true).await.faults[0].code, Code::RuntimeDown);
        assert!(scratch.requests().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_runtime_does_not_count_as_answering_and_is_not_restarted() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "enabled");
        scratch.host.files.create_dir("/run/containerd", 0o755).unwrap();
        let _frozen =
            std::os::unix::net::UnixListener::bind(scratch.host.files.locate(CONTAINERD_SOCKET)).unwrap();
        let report = check("runtime", &scratch.facts(Kubeadm, "")).await;
        assert_eq!((report.faults[0].code, scratch.requests().len()), (Code::RuntimeDown, 0));
    }

    #[tokio::test]
    async fn two_runtimes_need_a_choice() {
        let scratch = Scratch::new();
        scratch.runtime(CONTAINERD_SOCKET);
        scratch.runtime("/run/crio/crio.sock");
        assert_eq!(seen("runtime", &scratch.facts(Kubeadm, "")).await.0, [Code::CriSocketAmbiguous]);
        let chosen =
            "cluster: {extra_config: {nodeRegistration: {criSocket: 'unix:///var/run/crio/crio.sock'}}}";
        assert_eq!(seen("runtime", &scratch.facts(Kubeadm, chosen)).await.0, []);
    }
}
