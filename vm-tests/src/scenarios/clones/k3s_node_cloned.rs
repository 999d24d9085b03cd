//! The clone of a joined k3s node gets a name, a password and certificates of its own.

use super::clone_joins_beside;
use crate::rancher::Server;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, ensure, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    let parent = lab.boot(
        server.installed_clone("parent")?.private_file(CONFIG_FILE, server.config()).named_by_smbios(),
    )?;
    lab.wait_until_joined(&parent)?;
    let secret = server.password_secret_uid("parent")?;

    let clone = clone_joins_beside(lab, &parent, "child", "k3s-agent")?;
    for path in ["/etc/rancher/node/password", "/var/lib/rancher/k3s/agent/client-kubelet.crt"] {
        ensure!(clone.read(path)? != parent.read(path)?, "the clone has its parent's {path}");
    }
    ensure_eq!(server.password_secret_uid("parent")?, secret);

    Ok(())
}
