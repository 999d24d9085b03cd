//! Power-on to Ready: a script, the floor, the limit, and joinagent on the image of each.

use std::rc::Rc;
use std::time::Instant;

use super::arms::{self, Limit};
use super::{Samples, count_from, keep_journal, times_of};
use crate::process::read;
use crate::{Lab, Result, Vm, VmSpec, wait};

/// Each with a part of the last line in the journal that shows it.
const MOMENTS: [(&str, &str); 6] = [
    ("services may start", "Reached target sysinit.target"),
    ("the DHCP lease", "DHCPv4 address"),
    ("containerd is up", "containerd successfully booted"),
    ("the kubelet is started", "Started kubelet.service"),
    ("the kubelet has its keys", "\"Kubelet version\""),
    ("the Node is registered", "Successfully registered node"),
];

/// The first is what the others are compared with.
type Arms<'a> = [(&'static str, &'a dyn Fn(VmSpec) -> VmSpec)];

/// One parent for all arms, so that none gains by what a first boot leaves on the disk.
fn sealed(lab: &Lab, image: VmSpec) -> Result<Rc<Vm>> {
    let template = lab.boot(image)?;
    template.wait_for_end_of_boot()?;
    template.run("joinagent seal")?;
    template.shut_down().map(|()| template)
}

pub fn against_script(lab: &Lab) -> Result {
    let (template, token) = (sealed(lab, VmSpec::new("stock"))?, &lab.cluster.token()?);
    let clone = |it: VmSpec| it.clone_of(&template);
    compare(
        lab,
        &[
            ("script", &|it| arms::script(clone(it), token)),
            ("agent", &|it| arms::with_cloud_init(clone(it), token)),
        ],
    )
}

pub fn against_floor(lab: &Lab) -> Result {
    let (template, token) =
        (sealed(lab, VmSpec::new("prepared").prepared_for_kubeadm())?, &lab.cluster.token()?);
    let clone = |it: VmSpec| it.clone_of(&template);
    let limit = Limit::prepare(lab, clone(VmSpec::new("model")), token)?;
    compare(
        lab,
        &[
            ("floor", &|it| arms::floor(clone(it), token)),
            ("agent", &|it| arms::without_cloud_init(clone(it), token)),
            ("limit", &|it| limit.arm(clone(it))),
        ],
    )
}

pub fn unsealed_against_floor(lab: &Lab) -> Result {
    let token = &lab.cluster.token()?;
    let floor = |it: VmSpec| arms::floor(it.prepared_for_kubeadm().without(arms::KUBELET_LINK), token);
    compare(
        lab,
        &[("floor", &floor), ("agent", &|it| arms::without_cloud_init(it.prepared_for_kubeadm(), token))],
    )
}

#[derive(Default)]
struct Figures {
    /// On the clock, and of the processor.
    seconds: [Samples; 2],
    ratios: [Samples; 2],
    moments: [Samples; MOMENTS.len()],
}

/// A shared host's speed drifts by more than the arms differ. So each round gives a ratio, and the arms take turns to go first.
fn compare(lab: &Lab, arms: &Arms<'_>) -> Result {
    // One watch, since a poll of the cluster or of the guest would take the guest's processor time.
    let columns = r#"jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\n"}"#;
    let _watch =
        lab.serve("nodes", lab.cluster.client("kubectl").args(["get", "nodes", "--watch", "-o", columns]))?;
    let mut figures = Vec::from_iter(arms.iter().map(|_| Figures::default()));
    for round in 0..count_from("JOINAGENT_LAB_ROUNDS", 8) {
        let mut seconds = vec![[0.0; 2]; arms.len()];
        for side in (0..arms.len()).map(|it| (it + round) % arms.len()) {
            let (arm, prepare) = arms[side];
            seconds[side] =
                measure(lab, prepare(VmSpec::new(&format!("{arm}-{round}"))), &mut figures[side])?;
        }
        for (figures, own) in figures.iter_mut().zip(&seconds) {
            for kind in 0..2 {
                figures.seconds[kind].add(own[kind]);
                figures.ratios[kind].add(own[kind] / seconds[0][kind]);
            }
        }
    }
    for (side, ((arm, _), figures)) in arms.iter().zip(&figures).enumerate() {
        println!();
        for (kind, name) in ["seconds from power-on to Ready", "seconds of the processor"].iter().enumerate()
        {
            println!("{arm}, {name}: {:.1}", figures.seconds[kind]);
            if side > 0 {
                println!("  ratio to the {}: {}", arms[0].0, figures.ratios[kind].interval());
            }
        }
        for ((moment, _), samples) in MOMENTS.iter().zip(&figures.moments) {
            println!("  from the kernel's start until {moment}: {samples:.1}");
        }
    }
    Ok(())
}

fn measure(lab: &Lab, clone: VmSpec, figures: &mut Figures) -> Result<[f64; 2]> {
    let seen = || Ok(String::from_utf8_lossy(&read(&lab.artefacts.join("nodes.log"))?).into_owned());
    let vm = lab.power_on(clone)?;
    let (start, ready) = (Instant::now(), format!("{} True", vm.name()));
    wait::closely(&ready, seen, |lines| lines.lines().any(|line| line == ready))?;
    let seconds = [start.elapsed().as_secs_f64(), vm.processor_seconds()?];
    lab.note(&format!("Ready after {:.1} s, and {:.1} s of the processor", seconds[0], seconds[1]));
    vm.wait_for_guest_agent()?;
    let journal = keep_journal(lab, &vm)?;

    for ((moment, sign), samples) in MOMENTS.iter().zip(&mut figures.moments) {
        let missing =
            || crate::Error::Setup(format!("the journal of {} does not say when {moment}", vm.name()));
        samples.add(times_of(sign, &journal).last().ok_or_else(missing)?);
    }
    lab.destroy(&vm)?;
    Ok(seconds)
}
