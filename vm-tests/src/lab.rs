//! One scenario's world: a network, a control plane, and the clones booted so far.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Instant;

use crate::cluster::Cluster;
use crate::network::Network;
use crate::process::{Daemon, write};
use crate::setup::{Assets, Profile};
use crate::{Result, Vm, VmSpec};

pub struct Lab {
    pub assets: Assets,
    pub profile: Profile,
    pub network: Network,
    pub cluster: Cluster,
    /// Logs go here, and stay.
    pub artefacts: PathBuf,
    /// Disks go here, and are removed at the end.
    pub scratch: PathBuf,
    vms: RefCell<Vec<Rc<Vm>>>,
    started: Instant,
}

impl Lab {
    pub(crate) fn start(
        assets: Assets,
        profile: Profile,
        artefacts: PathBuf,
        scratch: PathBuf,
    ) -> Result<Self> {
        let started = Instant::now();
        let network = Network::start(&artefacts)?;
        let cluster = Cluster::start(&assets, &artefacts)?;
        Ok(Self { assets, profile, network, cluster, artefacts, scratch, vms: RefCell::default(), started })
    }

    /// Holds this profile's `disk.raw`, `kernel` and `initrd`.
    pub fn template(&self) -> &Path {
        &self.assets.templates[&self.profile]
    }

    /// Clones the template and powers the clone on. Returns once its guest agent answers.
    pub fn boot(&self, spec: VmSpec) -> Result<Rc<Vm>> {
        let vm = self.power_on(spec)?;
        vm.wait_for_guest_agent()?;
        self.note(&format!("{} has booted", vm.name()));
        Ok(vm)
    }

    /// Like [`Lab::boot`], but returns at once, so that several clones can boot together.
    pub fn power_on(&self, spec: VmSpec) -> Result<Rc<Vm>> {
        self.note(&format!("powering on {}", spec.name));
        let number = self.vms.borrow().len();
        let vm = Rc::new(Vm::create(self, spec, number)?);
        self.vms.borrow_mut().push(Rc::clone(&vm));
        Ok(vm)
    }

    /// Pulls the plug, and frees the disk space.
    pub fn destroy(&self, vm: &Vm) -> Result {
        vm.power_off();
        vm.remove_disks()
    }

    /// Waits until the agent says `ready`, and checks that the cluster agrees about this boot.
    pub fn wait_until_joined(&self, vm: &Vm) -> Result<crate::status::Status> {
        let status = vm.wait_for_state("ready")?;
        crate::ensure_eq!(status.node.as_deref(), Some(vm.name()));
        let node = self.cluster.node(vm.name())?;
        crate::ensure!(node.is_ready(), "the agent says ready, but the Node is not: {node:#?}");
        crate::ensure_eq!(node.0["status"]["nodeInfo"]["bootID"], vm.boot_id()?);
        self.note(&format!("{} is Ready", vm.name()));
        Ok(status)
    }

    /// Starts a server of the scenario's own in the lab's network, logging to `NAME.log`.
    pub fn serve(&self, name: &str, command: &mut Command) -> Result<Daemon> {
        Daemon::start(command, &self.artefacts.join(format!("{name}.log")))
    }

    /// Prints a line of progress with the time since the scenario began.
    pub fn note(&self, text: &str) {
        println!("{:4} s  {text}", self.started.elapsed().as_secs());
    }

    pub(crate) fn keep_evidence(&self) {
        for vm in self.vms.borrow().iter() {
            vm.keep_evidence();
        }
        let objects = self.cluster.kubectl(&["get", "nodes,pods,events", "--all-namespaces", "-o", "yaml"]);
        if let Err(error) = objects.and_then(|text| write(&self.artefacts.join("cluster.yaml"), text)) {
            eprintln!("could not keep the cluster's objects: {error}");
        }
    }
}
