//! How soon a cause is named, by joinagent and by `kubeadm join` alone, and how soon a cure is noticed.

use std::net::TcpListener;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::arms::KUBELET_LINK;
use super::{Samples, count_from, keep_journal, times_of};
use crate::error::Doing;
use crate::network::HOST;
use crate::{Lab, Result, Vm, VmSpec, ensure, fail, wait};

/// Marks the join's start in the journal.
const START: &str = "the join starts";
/// kubeadm gives up on none of the cases before this.
const SHORTEST_WAIT: Duration = Duration::from_secs(240);
/// Longer than the agent's five brisk minutes with three slow pauses.
const WATCH: Duration = Duration::from_secs(400);
const BRISK: Duration = Duration::from_secs(300);
/// Connections closer together than this belong to one attempt.
const ONE_ATTEMPT: Duration = Duration::from_millis(300);

struct Case {
    name: &'static str,
    has_expired_token: bool,
    spoil: &'static str,
    code: &'static str,
}

const CASES: [Case; 4] = [
    Case { name: "token", has_expired_token: true, spoil: "true", code: "token-rejected" },
    Case { name: "swap", has_expired_token: false, spoil: "swapon /swapfile", code: "swap-enabled" },
    Case {
        name: "crash-loop",
        has_expired_token: false,
        spoil: "echo KUBELET_EXTRA_ARGS=--network-plugin=cni >/etc/default/kubelet",
        code: "kubelet-config-invalid",
    },
    Case {
        name: "bad-value",
        has_expired_token: false,
        spoil: "echo KUBELET_EXTRA_ARGS=--image-gc-high-threshold=200 >/etc/default/kubelet",
        code: "kubelet-config-invalid",
    },
];

impl Case {
    /// A booted machine with the fault in place, and the line to run in it.
    fn stage(&self, lab: &Lab, clone: VmSpec) -> Result<(Rc<Vm>, String)> {
        let token =
            if self.has_expired_token { lab.cluster.expired_token()? } else { lab.cluster.token()? };
        let vm = lab.boot(clone.without(KUBELET_LINK).prepared_for_kubeadm().swap_file("/swapfile"))?;
        vm.wait_for_end_of_boot()?;
        vm.run(self.spoil)?;
        Ok((vm, token.join_command))
    }
}

pub fn with_agent(lab: &Lab) -> Result {
    for case in &CASES {
        let mut seconds = Samples::default();
        for round in 0..count_from("JOINAGENT_LAB_ROUNDS", 3) {
            let clone = VmSpec::new(&format!("{}-{round}", case.name)).named_by_smbios();
            let (vm, line) = case.stage(lab, clone)?;
            vm.run(&format!("echo {START} >/dev/kmsg; joinagent join {line} >/run/said 2>&1 &"))?;
            vm.wait_for_status(case.name, |it| it.fault(case.code).is_some() || it.repaired(case.code))?;
            // The status is polled too seldom to stop the clock by it.
            let journal = keep_journal(lab, &vm)?;
            let [start, named] = [START, case.code].map(|sign| times_of(sign, &journal).next());
            let Some((start, named)) = start.zip(named).filter(|(start, named)| start < named) else {
                fail!("the journal of {} does not show the start and then {}", vm.name(), case.code)
            };
            seconds.add(named - start);
            lab.destroy(&vm)?;
        }
        println!("{}: seconds until joinagent names or repairs it: {seconds}", case.name);
    }
    Ok(())
}

/// All of these mostly wait, so they share the minutes.
pub fn waits(lab: &Lab) -> Result {
    let mut machines = Vec::new();
    for case in &CASES {
        machines.push(case.stage(lab, VmSpec::new(case.name).without_agent())?);
    }
    let now = "cut -d. -f1 /proc/uptime";
    for (vm, line) in &machines {
        let timed = format!("start=$({now}); {line} || echo $(($({now}) - start)) >/run/took");
        vm.run(&format!("({timed}) >/run/said 2>&1 &"))?;
    }
    std::thread::sleep(SHORTEST_WAIT);
    for (vm, _) in &machines {
        let took = wait::until("kubeadm's error", || vm.read("/run/took"), |it| !it.is_empty())?;
        let error = vm.run("grep -m1 '^error' /run/said")?;
        println!("{}: kubeadm fails after {} s: {error}", vm.name(), took.trim());
    }
    Ok(())
}

/// A fault can clear at any moment, so the longest gap between two attempts is the figure.
pub fn retries(lab: &Lab) -> Result {
    let listener = TcpListener::bind((HOST, 7001)).doing("listen")?;
    listener.set_nonblocking(true).doing("listen")?;
    let clone = VmSpec::new("retrying").without(KUBELET_LINK).prepared_for_kubeadm();
    lab.power_on(clone.config(&lab.cluster.token()?.config().replace(":6443", ":7001")))?;
    wait::closely("the first attempt", || Ok(listener.accept().is_ok()), |&came| came)?;
    let (first, mut last) = (Instant::now(), Instant::now());
    let mut gaps: [Samples; 2] = Default::default();
    while first.elapsed() < WATCH {
        if listener.accept().is_ok() {
            if last.elapsed() > ONE_ATTEMPT {
                let is_late = first.elapsed() > BRISK;
                gaps[usize::from(is_late)].add(last.elapsed().as_secs_f64());
            }
            last = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    ensure!(gaps.iter().all(|it| !it.0.is_empty()), "the agent has stopped trying");
    println!("seconds between attempts, in the first five minutes: {}", gaps[0]);
    println!("seconds between attempts, later: {}", gaps[1]);
    Ok(())
}
