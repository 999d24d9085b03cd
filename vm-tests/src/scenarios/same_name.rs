//! Two live clones have one name. The second says so, and the first is undisturbed.

use crate::rancher::Server;
use crate::{Lab, Result, ensure, ensure_eq};

const FAULT: &str = "node-name-taken";

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    // Both derive the same password, so the server would let the second in: only joinagent can stop it.
    let clone = server
        .installed_clone("twin")?
        .config(&(server.config() + "node: {password_secret_file: /etc/joinagent/password-secret}\n"))
        .private_file("/etc/joinagent/password-secret", "what every clone of this template shares\n");
    let first = lab.boot(clone.clone())?;
    lab.wait_until_joined(&first)?;
    let (node, secret) = (lab.cluster.node("twin")?.0, server.password_secret_uid("twin")?);

    let second = lab.boot(clone.uuid("7c1d6a52-3f0e-4b9a-8d21-5e6f7a8b9c0d").mac("52:54:00:7c:1d:6a"))?;
    let fault = second.wait_for_fault(FAULT)?;
    ensure!(fault.retryable, "a destroyed VM lingers, so the fault should first be retried: {fault:#?}");
    let status = second.wait_for_state("failed")?;
    ensure!(status.fault(FAULT).is_some(), "it failed for another reason: {status:#?}");
    let certificate = second.exec("test -e /var/lib/rancher/k3s/agent/client-kubelet.crt")?;
    ensure!(certificate.code != 0, "the second clone has a kubelet certificate");

    lab.wait_until_joined(&first)?;
    let after = lab.cluster.node("twin")?.0;
    ensure_eq!(after["metadata"]["uid"], node["metadata"]["uid"]);
    ensure_eq!(after["status"]["nodeInfo"]["systemUUID"], first.uuid());
    ensure_eq!(after["status"]["addresses"], node["status"]["addresses"]);
    ensure_eq!(server.password_secret_uid("twin")?, secret);
    server.ensure_no_probe_claimed_a_name()?;

    first.power_off();
    lab.follow_remedy(&second, "node-name-taken")?;
    lab.wait_until_joined(&second).map(drop)
}
