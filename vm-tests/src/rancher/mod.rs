//! A k3s or RKE2 server for a scenario: the stand-in, or real k3s under `--k3s`.

mod install;
mod names;
mod real;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::MutexGuard;

use stand_in::balancer::{Balancer, Mode};
use stand_in::supervisor::{API_PORT, Ca, Settings, Supervisor, Switches};
use stand_in::{Program, Release};

use crate::cluster::API_SERVER;
use crate::process::{read, write};
use crate::{Error, Lab, Result};
pub use install::Artifact;
pub use names::PASSWORD_FILE;
use real::RealK3s;

pub const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
/// Not in the server's certificate, which k3s does not mind.
pub const BALANCER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 3)), API_PORT);

/// How the stand-in behaves. Real k3s is as it is.
#[derive(Default)]
pub struct Variant {
    pub ca: Ca,
    /// The Kubernetes version that it claims, if not the lab's.
    pub version: Option<&'static str>,
    pub switches: Switches,
}

enum Backend {
    StandIn(Supervisor),
    Real(RealK3s),
}

pub struct Server<'lab> {
    pub release: Release,
    /// As in the server's `agent-token` file.
    pub token: String,
    lab: &'lab Lab,
    backend: Backend,
}

impl<'lab> Server<'lab> {
    pub fn k3s(lab: &'lab Lab) -> Result<Self> {
        Self::start(lab, Program::K3s, Variant::default())
    }

    /// From here on, `lab.cluster` shows this server's Nodes and Secrets.
    pub fn start(lab: &'lab Lab, program: Program, variant: Variant) -> Result<Self> {
        lab.network.add_address(&SERVER.to_string())?;
        if let (Program::K3s, Some(binary)) = (program, &lab.assets.real_k3s) {
            let real = RealK3s::start(lab, binary)?;
            lab.add_server_command("k3s", &real.command_line())?;
            return Ok(Self {
                release: real.release()?,
                token: real.token()?,
                lab,
                backend: Backend::Real(real),
            });
        }
        let release = Release::of(program, variant.version.unwrap_or(&lab.assets.kubernetes.version));
        let supervisor = Supervisor::start(Settings {
            release: release.clone(),
            listen: SERVER,
            certified: vec![SERVER],
            api_server: API_SERVER
                .parse()
                .map_err(|_| Error::Setup(format!("{API_SERVER} is no address")))?,
            cluster_ca: read_text(&lab.cluster.pki().join("ca.crt"))?,
            cluster_ca_key: read_text(&lab.cluster.pki().join("ca.key"))?,
            ca: variant.ca,
            switches: Switches { advertised: vec![SERVER], ..variant.switches },
        })?;
        // `token create` makes a bootstrap token, and prints it after the CA's hash.
        let pin = supervisor.token.split("::").next().unwrap_or_default();
        lab.add_server_command(program.name(), &format!("token=$(kubeadm \"$@\"); echo {pin}::$token"))?;
        Ok(Self { release, token: supervisor.token.clone(), lab, backend: Backend::StandIn(supervisor) })
    }

    /// For its switches and its record of requests; `None` with real k3s.
    pub fn stand_in(&self) -> Option<&Supervisor> {
        match &self.backend {
            Backend::StandIn(supervisor) => Some(supervisor),
            Backend::Real(_) => None,
        }
    }

    /// For a scenario that cannot do without the stand-in's switches.
    pub fn switches(&self) -> Result<MutexGuard<'_, Switches>> {
        self.stand_in()
            .map(Supervisor::switches)
            .ok_or_else(|| Error::Usage("this scenario needs the stand-in; leave out --k3s".into()))
    }

    /// Where agents register.
    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(SERVER, self.release.program.supervisor_port())
    }

    /// The part of the token that must not leak.
    pub fn secret(&self) -> &str {
        self.token.rsplit(':').next().unwrap_or_default()
    }

    /// The smallest config that joins. Further keys of `cluster`, or top-level ones, can be appended.
    pub fn config(&self) -> String {
        self.config_through(self.address())
    }

    pub fn config_through(&self, address: SocketAddr) -> String {
        format!("cluster:\n  server: https://{address}\n  token: \"{}\"\n", self.token)
    }

    /// The line in k3s's manual. Flags for the agent can be appended.
    pub fn pasted_line(&self) -> String {
        format!(
            "curl -sfL https://get.k3s.io | K3S_URL=https://{} K3S_TOKEN={} sh -s -",
            self.address(),
            self.token
        )
    }

    /// Changes `advertise-address`.
    pub fn advertise(&self, address: IpAddr) -> Result {
        match &self.backend {
            Backend::StandIn(supervisor) => supervisor.switches().advertised = vec![address],
            Backend::Real(real) => real.run(self.lab, address)?,
        }
        Ok(())
    }

    /// Puts a load balancer on [`BALANCER`].
    pub fn balancer(&self, mode: Mode) -> Result<Balancer> {
        let identity = match &self.backend {
            Backend::StandIn(supervisor) => supervisor.serving_identity.clone(),
            Backend::Real(real) => real.serving_identity()?,
        };
        self.lab.network.add_address(&BALANCER.ip().to_string())?;
        Ok(Balancer::start(BALANCER, self.address(), &identity, mode)?)
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let Some(supervisor) = self.stand_in() else { return };
        let lines: String = supervisor.records().iter().map(|record| format!("{record:?}\n")).collect();
        if let Err(error) = write(&self.lab.artefacts.join("supervisor.log"), lines) {
            eprintln!("could not keep the supervisor's requests: {error}");
        }
    }
}

fn read_text(path: &std::path::Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}
