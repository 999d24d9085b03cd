//! The part of the Proxmox VE API that reads: the lists, a VM's configuration and status, and its files.
//!
//! It follows pve-manager, qemu-server and pve-http-server. Files come from the VM's real guest agent.

mod guest_agent;
mod routes;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::Semaphore;

use crate::pki::{Authority, Subject, certificates, sha256_hex};
use crate::server::{Background, lock, serve_http};
use crate::{Result, tls};

pub const TOKEN: &str = "joinagent@pve!lab=5ec2e7aa-1b2c-4d3e-8f40-516273849506";
pub const WORKERS: usize = 3;
pub const NODES: [&str; 2] = ["pve1", "pve2"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// An error's message is only in the reason phrase, and the guest agent needs `VM.Monitor`.
    Pve8,
    Pve9,
}

impl Version {
    /// The least that lets a token find a VM and read its files.
    pub fn reader_privileges(self) -> Vec<&'static str> {
        vec!["VM.Audit", if self == Version::Pve8 { "VM.Monitor" } else { "VM.GuestAgent.FileRead" }]
    }
}

#[derive(Clone, Debug)]
pub struct Guest {
    pub name: String,
    pub uuid: String,
    pub node: &'static str,
    pub is_template: bool,
    /// `None` while it is stopped.
    pub started: Option<Instant>,
    /// pvestatd has not yet seen it, so the cluster's list has neither its name nor its status.
    pub is_fresh: bool,
    /// The token has `NoAccess` on it.
    pub is_hidden: bool,
    /// `None` for a VM with no `agent` in its configuration.
    pub agent_socket: Option<PathBuf>,
    /// What a made-up guest agent reads, for a VM that is only an entry here.
    pub files: Option<BTreeMap<String, String>>,
    pub pool: Option<&'static str>,
    pub tags: Vec<&'static str>,
}

impl Guest {
    pub fn running(name: &str, uuid: &str) -> Self {
        Self {
            name: name.into(),
            uuid: uuid.into(),
            node: NODES[0],
            is_template: false,
            started: Some(Instant::now()),
            is_fresh: false,
            is_hidden: false,
            agent_socket: None,
            files: None,
            pool: None,
            tags: Vec::new(),
        }
    }
}

pub struct Datacenter {
    pub version: Version,
    /// The token's, on `/vms` and below.
    pub privileges: Vec<&'static str>,
    pub guests: BTreeMap<u32, Guest>,
    pub offline_node: Option<&'static str>,
    /// pveproxy runs, and pvedaemon does not.
    pub is_down: bool,
    /// The path of each.
    pub requests: Vec<String>,
    /// Those beyond the number of workers have had to wait.
    pub most_at_once: usize,
    at_once: usize,
    workers: Arc<Semaphore>,
}

pub struct Proxmox {
    pub url: String,
    pub ca: String,
    /// Of the server's certificate, as the web interface shows it.
    pub fingerprint: String,
    datacenter: Arc<Mutex<Datacenter>>,
    _background: Background,
}

impl Proxmox {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let ca = Authority::root("Proxmox Virtual Environment")?;
        let identity = ca.issue(Subject::server(NODES[0], vec![address.ip().to_string()])?)?;
        let digits = sha256_hex(&certificates(&identity)?[0]).to_uppercase();
        let pairs: Vec<_> = (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]).collect();
        let datacenter = Arc::new(Mutex::new(Datacenter {
            version: Version::Pve9,
            privileges: Version::Pve9.reader_privileges(),
            guests: BTreeMap::new(),
            offline_node: None,
            is_down: false,
            requests: Vec::new(),
            most_at_once: 0,
            at_once: 0,
            workers: Semaphore::new(WORKERS).into(),
        }));
        let (background, acceptor, shared) =
            (Background::start()?, tls::acceptor(&identity)?, datacenter.clone());
        let port = background.listen(address, move |stream| {
            let (handshake, shared) = (acceptor.accept(stream), shared.clone());
            async move {
                serve_http(handshake.await?, move |request| routes::answer(shared.clone(), request)).await
            }
        })?;
        let url = format!("https://{}", SocketAddr::new(address.ip(), port));
        Ok(Self { url, ca: ca.bundle, fingerprint: pairs.join(":"), datacenter, _background: background })
    }

    pub fn datacenter(&self) -> MutexGuard<'_, Datacenter> {
        lock(&self.datacenter)
    }
}
