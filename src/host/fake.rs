//! A machine for tests: real files in a temporary root, with systemd and netlink in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};

use super::dns::Dns;
use super::network::{DefaultRoute, Link, Network, View};
use super::pod_probe::{Plan, Probes};
use super::systemd::{Systemd, Unit, Verb};
use super::{Files, Host, HostError, PUBLIC};

#[derive(Default)]
pub struct Fake {
    pub units: RefCell<BTreeMap<String, Unit>>,
    pub environment: RefCell<Vec<String>>,
    pub view: RefCell<View>,
    /// What a probe of the pod network finds, and the plan of the last one.
    pub probes: RefCell<Probes>,
    pub plan: RefCell<Option<Plan>>,
    /// Every change that was asked for, such as `Restart containerd.service`.
    pub requests: RefCell<Vec<String>>,
}

pub struct Scratch {
    _root: tempfile::TempDir,
    pub host: Host,
    pub fake: Rc<Fake>,
}

impl Scratch {
    /// A machine with one NIC and a default route. Its resolver port is closed.
    pub fn new() -> Scratch {
        let root = tempfile::tempdir().unwrap();
        let files = Files::new(root.path().to_owned());
        let eth0 = Link {
            index: 2,
            name: "eth0".to_owned(),
            is_up: true,
            mtu: 1500,
            addresses: vec!["192.0.2.5/24".parse().unwrap()],
        };
        let view = View {
            links: vec![eth0],
            default_routes: vec![DefaultRoute { is_ipv4: true, link: Some(2), ours_via: None }],
        };
        let fake = Rc::new(Fake { view: view.into(), ..Fake::default() });
        let host = Host {
            systemd: fake.clone(),
            network: fake.clone(),
            dns: Dns::new((*files).clone(), 1),
            space: |_, _| None,
            files,
        };
        Scratch { _root: root, host, fake }
    }

    pub fn write(&self, path: &str, content: &str) {
        self.host.files.write(path, content, PUBLIC).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        self.host.files.require(path).unwrap()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.host.files.locate(path).metadata().unwrap().permissions().mode() & 0o777
    }

    /// A shell script in place of a program. It runs in the root.
    pub fn program(&self, name: &str, script: &str) {
        self.write(&format!("/scripts/{name}"), script);
        // Running a file that this process wrote races with other tests' forks (ETXTBSY).
        let path = self.host.files.locate(&format!("/usr/bin/{name}"));
        self.host.files.create_dir("/usr/bin", 0o755).unwrap();
        let install = format!("printf '#!/bin/sh\\n. ./scripts/{name}\\n' > \"$0\"; chmod +x \"$0\"");
        assert!(
            std::process::Command::new("/bin/sh")
                .args(["-c", &install])
                .arg(path)
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn unit(&self, name: &str, active: &str, file_state: &str) {
        let unit = Unit {
            is_loaded: true,
            active: active.to_owned(),
            file_state: file_state.to_owned(),
            ..Unit::default()
        };
        self.fake.units.borrow_mut().insert(name.to_owned(), unit);
    }

    /// Every file and link below `dir`, with its mode and content.
    pub fn tree(&self, dir: &str) -> BTreeMap<String, String> {
        let files = &self.host.files;
        let (mut left, mut found) = (files.list(dir), BTreeMap::new());
        while let Some(path) = left.pop() {
            match files.entry(&path).read_link() {
                Ok(target) => drop(found.insert(path, target.display().to_string())),
                Err(_) if files.entry(&path).is_dir() => left.extend(files.list(&path)),
                Err(_) => drop(
                    found
                        .insert(path.clone(), format!("{:o} {:?}", self.mode(&path), files.read(&path).ok())),
                ),
            }
        }
        found
    }

    /// Answers on a runtime's socket, as long as the test runs.
    pub fn runtime(&self, socket: &str) {
        self.host.files.create_dir(socket.rsplit_once('/').unwrap().0, 0o755).unwrap();
        let listener = tokio::net::UnixListener::bind(self.host.files.locate(socket)).unwrap();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let _ = tokio::io::AsyncReadExt::read(&mut stream, &mut [0; 64]).await;
                let _ = tokio::io::AsyncWriteExt::write(&mut stream, &[0]).await;
            }
        });
    }

    pub fn requests(&self) -> Vec<String> {
        self.fake.requests.borrow().clone()
    }
}

impl Fake {
    fn record(&self, request: String) -> Result<(), HostError> {
        self.requests.borrow_mut().push(request);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Systemd for Fake {
    async fn unit(&self, name: &str) -> Result<Unit, HostError> {
        Ok(self
            .units
            .borrow()
            .get(name)
            .cloned()
            .unwrap_or(Unit { active: "inactive".to_owned(), ..Unit::default() }))
    }

    async fn has_job(&self, name: &str) -> Result<bool, HostError> {
        Ok(self.unit(name).await?.has_job)
    }

    async fn ask(&self, verb: Verb, name: &str) -> Result<(), HostError> {
        if let Some(unit) = self.units.borrow_mut().get_mut(name) {
            match verb {
                Verb::Start | Verb::Restart => unit.active = "active".to_owned(),
                Verb::Stop => unit.active = "inactive".to_owned(),
                Verb::Enable => unit.file_state = "enabled".to_owned(),
                Verb::Disable => unit.file_state = "disabled".to_owned(),
                Verb::Reload | Verb::ResetFailed => {}
            }
        }
        self.record(format!("{verb:?} {name}"))
    }

    async fn reload(&self) -> Result<(), HostError> {
        self.record("reload".to_owned())
    }

    async fn environment(&self) -> Result<Vec<String>, HostError> {
        Ok(self.environment.borrow().clone())
    }

    async fn changes(&self, _: &[&str]) -> Result<LocalBoxStream<'static, ()>, HostError> {
        Ok(stream::pending().boxed_local())
    }

    async fn set_link_dns(&self, link: u32, servers: &[IpAddr]) -> Result<(), HostError> {
        self.record(format!("dns {servers:?} on {link}"))
    }

    async fn revert_link_dns(&self, link: u32) -> Result<(), HostError> {
        self.record(format!("revert dns on {link}"))
    }

    async fn reload_networkd(&self) -> Result<(), HostError> {
        self.record("reload networkd".to_owned())
    }

    async fn reload_network_manager_dns(&self) -> Result<(), HostError> {
        self.record("reload NetworkManager".to_owned())
    }
}

#[async_trait(?Send)]
impl Network for Fake {
    async fn view(&self) -> Result<View, HostError> {
        Ok(self.view.borrow().clone())
    }

    async fn add_default_route(&self, gateway: IpAddr, link: &Link) -> Result<(), HostError> {
        self.view.borrow_mut().default_routes.push(DefaultRoute {
            is_ipv4: gateway.is_ipv4(),
            link: Some(link.index),
            ours_via: Some(gateway),
        });
        self.record(format!("route via {gateway} on {}", link.name))
    }

    async fn remove_default_route(&self, gateway: IpAddr) -> Result<(), HostError> {
        self.view.borrow_mut().default_routes.retain(|route| route.ours_via != Some(gateway));
        self.record(format!("no route via {gateway}"))
    }

    async fn set_mtu(&self, link: u32, mtu: u32) -> Result<(), HostError> {
        self.view.borrow_mut().links.iter_mut().filter(|it| it.index == link).for_each(|it| it.mtu = mtu);
        self.record(format!("mtu {mtu} on {link}"))
    }

    async fn delete_link(&self, link: u32) -> Result<(), HostError> {
        self.view.borrow_mut().links.retain(|it| it.index != link);
        self.record(format!("no link {link}"))
    }

    async fn probe_pods(&self, plan: &Plan) -> Result<Probes, HostError> {
        self.plan.replace(Some(plan.clone()));
        Ok(self.probes.borrow().clone())
    }

    fn changes(&self) -> Result<LocalBoxStream<'static, ()>, HostError> {
        Ok(stream::pending().boxed_local())
    }
}
