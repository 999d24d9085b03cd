//! A real HTTP proxy, Debian's tinyproxy. It alone knows the registry's name.

use std::net::TcpStream;
use std::path::{Path, PathBuf};

use crate::network::HOST;
use crate::process::{Daemon, command, read, run, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::{Lab, Result, registry, wait};

pub const ADDRESS: &str = "192.0.2.1:3128";

pub struct Proxy {
    log: PathBuf,
    _server: Daemon,
}

impl Proxy {
    /// Listens on [`ADDRESS`], and takes the registry to be at `registry_address`.
    pub fn start(lab: &Lab, registry_address: &str) -> Result<Self> {
        let files = [
            ("hosts", format!("127.0.0.1 localhost\n{registry_address} {}\n", registry::NAME)),
            ("resolv.conf", format!("nameserver {HOST}\n")),
        ];
        for (name, text) in files {
            // The scenario has a mount namespace of its own, so the host's files stay as they are.
            let own = Path::new(RUNTIME_FOLDER).join(name);
            write(&own, text)?;
            run(command("mount").arg("--bind").arg(own).arg(format!("/etc/{name}")))?;
        }
        let config = lab.scratch.join("tinyproxy.conf");
        write(&config, format!("Listen {HOST}\nPort 3128\nTimeout 60\nLogLevel Connect\n"))?;
        let mut tinyproxy = command(lab.assets.tools.join("tinyproxy-bin/usr/bin/tinyproxy"));
        let mut server = lab.serve("proxy", tinyproxy.args(["-d", "-c"]).arg(config))?;
        let listening = || server.ensure_running().map(|()| TcpStream::connect(ADDRESS).is_ok());
        wait::until("the proxy to listen", listening, |&listens| listens)?;
        Ok(Self { log: lab.artefacts.join("proxy.log"), _server: server })
    }

    /// The `HOST:PORT` of each tunnel that was asked for so far.
    pub fn asked(&self) -> Result<Vec<String>> {
        let target = |line: &str| Some(line.split_once("): CONNECT ")?.1.split(' ').next()?.to_owned());
        Ok(String::from_utf8_lossy(&read(&self.log)?).lines().filter_map(target).collect())
    }
}
