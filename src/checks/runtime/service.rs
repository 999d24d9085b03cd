//! One runtime runs and answers. All edits of its settings share the one restart made here.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::{CONTAINERD, CONTAINERD_SOCKET, chosen_socket};
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::{Job, unit_trouble};
use crate::faults::{Code, Fault};
use crate::host::systemd::{Unit, Verb};

/// The sockets among which kubeadm chooses, each with its unit.
pub(super) const SOCKETS: [(&str, &str); 3] = [
    (CONTAINERD_SOCKET, CONTAINERD),
    ("/run/crio/crio.sock", "crio.service"),
    ("/run/cri-dockerd.sock", "cri-docker.service"),
];
const START_LIMIT: Duration = Duration::from_secs(90);
const USUAL_START: Duration = Duration::from_secs(5);

pub struct Service;

pub(super) fn answers(job: &Job, socket: &str) -> bool {
    std::os::unix::net::UnixStream::connect(job.host.files.locate(socket)).is_ok()
}

/// A runtime makes its socket anew at each start, so a restart by hand counts too.
/// It reads its settings seconds before that, so the unit's start has to be later as well.
fn awaits_restart(job: &Job, name: &str, unit: &Unit, socket: &str) -> bool {
    let modified = |path: &str| job.host.files.locate(path).metadata().and_then(|it| it.modified()).ok();
    let started = modified(socket).map(|listening| unit.started.unwrap_or(listening).min(listening));
    modified(&Job::restart_note(name)).is_some_and(|noted| started.is_none_or(|started| started <= noted))
}

/// The socket, and its unit where that is known.
async fn runtime(job: &Job) -> Result<(String, Option<&'static str>), Fault> {
    if let Some(socket) = chosen_socket(job) {
        let unit = SOCKETS.iter().find(|(known, _)| *known == socket).map(|(_, unit)| *unit);
        return Ok((socket, unit));
    }
    let mut candidates: Vec<_> = SOCKETS.into_iter().filter(|(socket, _)| answers(job, socket)).collect();
    if candidates.len() > 1 {
        let remedy = "Stop the other, or choose one: echo 'cluster: {extra_config: {nodeRegistration: {criSocket: unix:///run/containerd/containerd.sock}}}' > /etc/joinagent/config.d/cri.yaml";
        let fault =
            Fault::new(Code::CriSocketAmbiguous, "several container runtimes answer, and none is chosen");
        return Err(fault.evidence_lines(candidates.iter().map(|(socket, _)| socket)).remedy(remedy));
    }
    for known in SOCKETS {
        if candidates.is_empty() && job.host.systemd.unit(known.1).await?.is_loaded {
            candidates.push(known);
        }
    }
    let none = || {
        Fault::new(Code::BinaryMissing, "no container runtime is installed, or its unit is masked")
            .remedy("Add one to the template")
            .command("apt-get install containerd")
    };
    candidates.first().map(|(socket, unit)| ((*socket).to_owned(), Some(*unit))).ok_or_else(none)
}

#[async_trait(?Send)]
impl Check for Service {
    async fn observe(&self, job: &Job, mode: Mode) -> Observation {
        if !job.is_kubeadm() {
            return Err(Trouble::Skipped("k3s and RKE2 start their own runtime"));
        }
        // Without systemd, nothing can be said of a unit.
        job.host.systemd.unit(CONTAINERD).await?;
        let (socket, name) = runtime(job).await?;
        let silent = Fault::new(Code::RuntimeDown, format!("nothing answers on {socket}"));
        let Some(name) = name else {
            return Ok(if answers(job, &socket) { Vec::new() } else { vec![Finding::fault(silent)] });
        };
        let mut unit = job.host.systemd.unit(name).await?;
        // The boot is starting it, which is no fault.
        if unit.has_job && mode == Mode::Join && !awaits_restart(job, name, &unit, &socket) {
            (job.announce)(format!("waiting for {name} to start"));
            unit = job.host.systemd.settled(name, START_LIMIT).await?;
        }
        let remedy =
            format!("Start it and read its log: systemctl enable --now {name}; journalctl -b -u {name}");
        let is_noted = awaits_restart(job, name, &unit, &socket);
        let finding = if unit.has_crashed() && !is_noted {
            let mut causes = unit_trouble(job, name, SystemTime::now() - Duration::from_secs(600)).await;
            let cause = causes.swap_remove(0);
            // systemd restarts it or has given up; only in the second case is a start worth a try.
            let is_unexplained = cause.code == Code::Unknown;
            let fault =
                if is_unexplained { silent.evidence_lines(cause.evidence).remedy(remedy) } else { cause };
            Finding::fault(fault).repairable_if(is_unexplained && unit.active == "failed")
        } else if is_noted {
            Finding::fault(
                Fault::new(Code::RuntimeDown, format!("{name} has not loaded its new settings"))
                    .remedy("Restart it")
                    .command(format!("systemctl restart {name}")),
            )
            .repairable()
        } else if !answers(job, &socket) {
            Finding::fault(silent.evidence(format!("{name} is {}", unit.active)).remedy(remedy))
                .repairable_if(!unit.is_active())
        } else if unit.file_state == "disabled" && mode == Mode::Join {
            Finding::warning(
                Fault::new(Code::RuntimeDown, format!("{name} would not start after a reboot"))
                    .remedy(remedy),
            )
            .repairable()
        } else {
            return Ok(Vec::new());
        };
        Ok(vec![finding])
    }

    async fn repair(&self, job: &Job, fault: &Fault) -> Result<String, Fault> {
        let (files, systemd) = (&job.host.files, &job.host.systemd);
        let (socket, Some(name)) = runtime(job).await? else { return Err(fault.clone()) };
        let mut purpose = "";
        let mut done = Vec::new();
        if systemd.unit(name).await?.file_state == "disabled" {
            systemd.ask(Verb::Enable, name).await?;
            systemd.reload().await?;
            done.push("enabled");
        }
        if awaits_restart(job, name, &systemd.unit(name).await?, &socket) {
            // Stopped in the middle of its start, containerd exits with an error.
            systemd.settled(name, USUAL_START).await?;
            systemd.complete(Verb::Restart, name, START_LIMIT).await?;
            files.remove(&Job::restart_note(name))?;
            done.push("restarted");
            purpose = " to load its new settings";
        } else if !systemd.unit(name).await?.is_active() {
            systemd.complete(Verb::Start, name, START_LIMIT).await?;
            done.push("started");
        }
        Ok(format!(
            "{} {name}{purpose}",
            if done.is_empty() { "waited for".to_owned() } else { done.join(" and ") }
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::checks::testing::{assert_repairs, check, seen};
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    fn listen(scratch: &Scratch, socket: &str) -> UnixListener {
        scratch.host.files.create_dir(socket.rsplit_once('/').unwrap().0, 0o755).unwrap();
        UnixListener::bind(scratch.host.files.locate(socket)).unwrap()
    }

    #[tokio::test]
    async fn edits_lead_to_one_restart() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "disabled");
        let _socket = listen(&scratch, CONTAINERD_SOCKET);
        let mut job = Job::sample(&scratch, Distribution::Kubeadm, "");
        job.note_restart(CONTAINERD).unwrap();
        assert_repairs("runtime", Code::RuntimeDown, &scratch, &mut job).await;
        assert_eq!(scratch.requests(), ["Enable containerd.service", "reload", "Restart containerd.service"]);
    }

    #[tokio::test]
    async fn a_restart_by_hand_counts() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "enabled");
        let job = Job::sample(&scratch, Distribution::Kubeadm, "");
        job.note_restart(CONTAINERD).unwrap();
        let note = std::fs::File::open(scratch.host.files.locate(&Job::restart_note(CONTAINERD))).unwrap();
        note.set_modified(SystemTime::now() - Duration::from_secs(5)).unwrap();
        let _socket = listen(&scratch, CONTAINERD_SOCKET);
        assert_eq!(seen("runtime", &job).await, (vec![], vec![]));
    }

    #[tokio::test]
    async fn a_start_that_began_before_the_edit_does_not_count() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "active", "enabled");
        let ago = |seconds| SystemTime::now() - Duration::from_secs(seconds);
        scratch.fake.units.borrow_mut().get_mut(CONTAINERD).unwrap().started = Some(ago(9));
        let job = Job::sample(&scratch, Distribution::Kubeadm, "");
        job.note_restart(CONTAINERD).unwrap();
        let note = std::fs::File::open(scratch.host.files.locate(&Job::restart_note(CONTAINERD))).unwrap();
        note.set_modified(ago(5)).unwrap();
        let _socket = listen(&scratch, CONTAINERD_SOCKET);
        assert_eq!(seen("runtime", &job).await.0, [Code::RuntimeDown]);
    }

    #[tokio::test]
    async fn a_runtime_that_the_boot_is_starting_is_waited_for_and_not_repaired() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "activating", "enabled");
        scratch.fake.units.borrow_mut().get_mut(CONTAINERD).unwrap().has_job = true;
        let job = Job::sample(&scratch, Distribution::Kubeadm, "");
        let boot = async {
            tokio::task::yield_now().await;
            scratch.unit(CONTAINERD, "active", "enabled");
            listen(&scratch, CONTAINERD_SOCKET)
        };
        let (report, _socket) = tokio::join!(biased; check("runtime", &job, Mode::Join), boot);
        assert!(report.faults.is_empty() && report.repairs.is_empty(), "{report:?}");
        assert!(scratch.requests().is_empty());
    }

    #[tokio::test]
    async fn a_joined_nodes_runtime_is_left_alone() {
        let scratch = Scratch::new();
        scratch.unit(CONTAINERD, "inactive", "enabled");
        let mut job = Job::sample(&scratch, Distribution::Kubeadm, "");
        job.phase = crate::cluster::Phase::Joined;
        assert_eq!(
            check("runtime", &job, Mode::Doctor { repair: true }).await.faults[0].code,
            Code::RuntimeDown
        );
        assert!(scratch.requests().is_empty());
    }

    #[tokio::test]
    async fn two_runtimes_need_a_choice() {
        let scratch = Scratch::new();
        let _sockets = [listen(&scratch, CONTAINERD_SOCKET), listen(&scratch, "/run/crio/crio.sock")];
        assert_eq!(
            seen("runtime", &Job::sample(&scratch, Distribution::Kubeadm, "")).await.0,
            [Code::CriSocketAmbiguous]
        );
        let chosen =
            "cluster: {extra_config: {nodeRegistration: {criSocket: 'unix:///var/run/crio/crio.sock'}}}";
        assert_eq!(seen("runtime", &Job::sample(&scratch, Distribution::Kubeadm, chosen)).await.0, []);
    }
}
