//! A bridge with DHCP and DNS, and no way out.

use std::cell::RefCell;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::process::{Daemon, command, read, run_with_input, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::{Result, wait};

/// The lab's own address: API server, gateway and resolver. Guests get 192.0.2.100 and up.
pub const HOST: &str = "192.0.2.1";
pub const BRIDGE: &str = "lab0";

pub struct Network {
    options: RefCell<Vec<String>>,
    dnsmasq: RefCell<Option<Daemon>>,
    log: PathBuf,
}

impl Network {
    pub(crate) fn start(artefacts: &Path) -> Result<Self> {
        // Kubernetes programs want a default route to pick their address by. This one leads nowhere.
        ip(&format!(
            "link set lo up
             link add {BRIDGE} address 52:54:00:00:00:01 type bridge
             address add {HOST}/24 dev {BRIDGE}
             link set {BRIDGE} up
             route add default via 192.0.2.254"
        ))?;
        write("/proc/sys/net/ipv4/ip_forward".as_ref(), "0")?;
        let network = Self {
            options: RefCell::default(),
            dnsmasq: RefCell::default(),
            log: artefacts.join("dnsmasq.log"),
        };
        network.restart_dnsmasq()?;
        Ok(network)
    }

    pub fn add_name(&self, name: &str, address: &str) -> Result {
        self.add_dnsmasq_option(&format!("--host-record={name},{address}"))
    }

    /// Leases from now on carry no default route.
    pub fn withhold_route(&self) -> Result {
        self.add_dnsmasq_option("--dhcp-option=option:router")
    }

    /// Leases from now on name no resolver. The lab's own still answers those who ask it.
    pub fn withhold_dns(&self) -> Result {
        self.add_dnsmasq_option("--dhcp-option=option:dns-server")
    }

    pub fn add_dnsmasq_option(&self, option: &str) -> Result {
        self.options.borrow_mut().push(option.to_owned());
        self.restart_dnsmasq()
    }

    /// How often a lease has been granted or renewed.
    pub fn leases_granted(&self) -> Result<usize> {
        Ok(String::from_utf8_lossy(&read(&self.log)?).matches("DHCPACK").count())
    }

    /// Gives the lab one more address in 192.0.2.0/24, for a server of the scenario's own.
    pub fn add_address(&self, address: &str) -> Result {
        ip(&format!("address replace {address}/24 dev {BRIDGE}"))
    }

    pub(crate) fn add_tap(&self, name: &str) -> Result {
        // With an owner, since libvirtd has no capability here.
        ip(&format!("tuntap add {name} mode tap user 0\nlink set {name} master {BRIDGE} up"))
    }

    /// A second resolver, on `address`, that knows one name, or several with commas between them.
    pub fn other_resolver(&self, address: &str, name: &str, answer: &str) -> Result<Daemon> {
        self.add_address(address)?;
        start_dnsmasq(
            address,
            &[format!("--host-record={name},{answer}")],
            &self.log.with_extension("other.log"),
        )
    }

    fn restart_dnsmasq(&self) -> Result {
        self.dnsmasq.take();
        let dhcp = [
            "--dhcp-range=192.0.2.100,192.0.2.199,12h",
            "--dhcp-authoritative",
            "--dhcp-ignore-names",
            "--no-ping",
        ];
        let mut options = Vec::from(dhcp.map(str::to_owned));
        options.push(format!("--dhcp-leasefile={RUNTIME_FOLDER}/leases"));
        options.extend(self.options.borrow().iter().cloned());
        self.dnsmasq.replace(Some(start_dnsmasq(HOST, &options, &self.log)?));
        Ok(())
    }
}

fn start_dnsmasq(address: &str, options: &[String], log: &Path) -> Result<Daemon> {
    let mut dnsmasq = command("dnsmasq");
    dnsmasq
        .args(["--no-daemon", "--conf-file=/dev/null", "--no-hosts", "--log-queries"])
        // No upstream: every name that the scenario has not added gets NXDOMAIN.
        .args(["--no-resolv", "--address=/#/"])
        .args(["--bind-interfaces", &format!("--listen-address={address}")])
        .args(options);
    let mut daemon = Daemon::start(&mut dnsmasq, log)?;
    let listening = || daemon.ensure_running().map(|()| TcpStream::connect((address, 53)).is_ok());
    wait::until("dnsmasq to listen", listening, |&listens| listens)?;
    Ok(daemon)
}

/// Passes TCP connections on, until the scenario ends.
pub fn forward(listen: &str, target: &'static str) -> Result {
    let listener = TcpListener::bind(listen).doing(format_args!("listen on {listen}"))?;
    let connect = move |client| splice(client, TcpStream::connect(target)?);
    std::thread::spawn(move || listener.incoming().for_each(|client| drop(client.and_then(connect))));
    Ok(())
}

/// Copies both ways in the background.
fn splice(client: TcpStream, server: TcpStream) -> std::io::Result<()> {
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        std::thread::spawn(move || std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
    }
    Ok(())
}

/// Runs `ip` commands, one a line, in the lab's namespace.
pub fn ip(commands: &str) -> Result {
    run_with_input(command("ip").args(["-batch", "-"]), &format!("{commands}\n")).map(drop)
}
