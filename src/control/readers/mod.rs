//! A guest's status, read from its host.

mod channel;
mod document;
mod libvirt;
mod look;
mod obstacle;
mod protocol;
mod proxmox;
mod socket;
mod watch;

use std::path::PathBuf;

use crate::config::Span;
use crate::faults::Stage;
use crate::output::{Exit, Output};
pub use channel::Channel;
pub use libvirt::{Domain, virsh};
pub use obstacle::Obstacle;
pub use proxmox::obstacle as proxmox_obstacle;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("channel").required(true).args(["socket", "libvirt", "proxmox"]))]
pub struct Arguments {
    /// The host's end of the VM's guest agent channel
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// A libvirt domain, reached through virsh
    #[arg(long, value_name = "DOMAIN")]
    libvirt: Option<String>,
    /// libvirt's URI, such as qemu:///system [default: virsh's own]
    #[arg(long, value_name = "URI", conflicts_with_all = ["socket", "proxmox"])]
    connect: Option<String>,
    #[command(flatten)]
    connection: super::proxmox::Arguments,
    /// The Proxmox VM, by id or by name
    #[arg(long, value_name = "VM", conflicts_with_all = ["socket", "libvirt"])]
    vm: Option<String>,
}

#[derive(clap::Args)]
pub struct WatchArguments {
    #[command(flatten)]
    guest: Arguments,
    /// Succeed as soon as this stage has passed
    #[arg(long, value_name = "STAGE")]
    until: Option<Stage>,
    /// Give up after this long, such as 90s or 5m [default: 10m for the boot, then the guest's deadline]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
}

impl Arguments {
    fn channel(&self) -> Result<Box<dyn Channel>, Obstacle> {
        let api = self.connection.api().map_err(|error| Obstacle::WrongCall(error.to_string()))?;
        Ok(match (&self.socket, &self.libvirt, api.zip(self.vm.clone())) {
            (Some(path), ..) => Box::new(socket::Socket(path.clone())),
            (_, Some(domain), _) => {
                Box::new(libvirt::Domain { name: domain.clone(), uri: self.connect.clone() })
            }
            (.., Some((api, vm))) => Box::new(proxmox::Vm::new(api, vm)),
            _ => {
                return Err(Obstacle::WrongCall("--proxmox needs --vm, with the VM's id or name".to_owned()));
            }
        })
    }
}

pub async fn status(arguments: &Arguments, out: Output) -> Exit {
    match async { look::look(&mut *arguments.channel()?).await }.await {
        Ok(document) => {
            out.print(&document.render(out));
            document.snapshot.state.into()
        }
        Err(obstacle) => out.verdict(obstacle.exit(), obstacle),
    }
}

pub async fn watch(arguments: &WatchArguments, out: Output) -> Exit {
    match arguments.guest.channel() {
        Ok(mut channel) => watch::follow(&mut *channel, arguments.until, arguments.timeout, out).await,
        Err(obstacle) => out.verdict(obstacle.exit(), obstacle),
    }
}
