//! A stand-in for the Proxmox VE API, backed by the VMs of the lab.

use std::net::SocketAddr;
use std::path::PathBuf;

pub use stand_in::proxmox::{Guest, NODES, TOKEN, Version, WORKERS};

use crate::process::write;
use crate::{Lab, Result, Vm};

const ADDRESS: [u8; 4] = [127, 0, 0, 1];

pub struct Proxmox {
    pub api: stand_in::proxmox::Proxmox,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
}

impl Proxmox {
    /// On the lab's loopback, out of the guests' reach. It has only the template, as VM 9000.
    pub fn start(lab: &Lab) -> Result<Self> {
        let api = stand_in::proxmox::Proxmox::start(SocketAddr::from((ADDRESS, 8006)))?;
        let (ca_file, token_file) = (lab.scratch.join("pve-root-ca.pem"), lab.scratch.join("pve-token"));
        write(&ca_file, &api.ca)?;
        write(&token_file, format!("{TOKEN}\n"))?;
        let template = Guest::running("k8s-template", "7e3b1a7e-0000-4000-8000-000000009000");
        api.datacenter().privileges.push("Pool.Audit");
        api.datacenter().guests.insert(9000, Guest { is_template: true, started: None, ..template });
        Ok(Self { api, ca_file, token_file })
    }

    /// As a fresh clone, which the cluster's list shows without a name.
    pub fn add(&self, id: u32, vm: &Vm) {
        let agent_socket = Some(vm.guest_agent_socket().into());
        self.put(id, Guest { is_fresh: true, agent_socket, ..Guest::running(vm.name(), vm.uuid()) });
    }

    pub fn put(&self, id: u32, guest: Guest) {
        self.api.datacenter().guests.insert(id, guest);
    }

    pub fn change(&self, id: u32, change: impl FnOnce(&mut Guest)) {
        self.api.datacenter().guests.entry(id).and_modify(change);
    }

    pub fn stop(&self, id: u32, vm: &Vm) {
        vm.power_off();
        self.change(id, |guest| (guest.started, guest.is_fresh) = (None, false));
    }

    pub fn destroy(&self, id: u32) {
        self.api.datacenter().guests.remove(&id);
    }

    /// Also gives the token the least that a reader needs in that version.
    pub fn become_version(&self, version: Version) {
        let mut datacenter = self.api.datacenter();
        (datacenter.version, datacenter.privileges) = (version, version.reader_privileges());
    }

    /// The options with which `status` and `watch` reach this VM.
    pub fn options(&self, vm: &str) -> String {
        let (url, ca, token) = (&self.api.url, self.ca_file.display(), self.token_file.display());
        format!("--proxmox {url} --proxmox-ca-file '{ca}' --proxmox-token-file '{token}' --vm {vm}")
    }
}
