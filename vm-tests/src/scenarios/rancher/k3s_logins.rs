//! A login for `docker.io` is used for pulls, and is kept from other users. The server's own token is warned of.

use crate::cluster::pod;
use crate::network::HOST;
use crate::rancher::Server;
use crate::registry::{self, DOCKER_HUB, NAME, PASSWORD, Registry, USER};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let (server, hub) = (Server::k3s(lab)?, Registry::with_tokens(lab, HOST)?);
    lab.network.add_name(&format!("docker.io,{DOCKER_HUB},{NAME}"), HOST)?;
    let config = server.config().replace("::node:", "::server:")
        + &format!(
            "  extra_config: {{pause-image: '{}'}}
node: {{kubelet: {{maxPods: 42}}}}
registries: {{docker.io: {{username: {USER}, password: {PASSWORD}, ca_file: /etc/hub-ca.pem}}}}\n",
            registry::image()
        );
    let vm = lab
        .boot(server.installed_clone("logins-1")?.config(&config).file("/etc/hub-ca.pem", hub.ca.clone()))?;
    lab.wait_until_joined(&vm)?;

    let search = format!("grep -rlsF -D skip {PASSWORD} /etc/rancher /var/lib/rancher/k3s/agent/etc");
    ensure_eq!(vm.run(&search)?.lines().count(), 2);
    ensure_eq!(
        vm.exec(&format!("setpriv --reuid nobody --regid nogroup --clear-groups {search}"))?.stdout,
        ""
    );
    lab.cluster.succeed(pod(&registry::image(), vm.name(), "true"))?;

    let token = lab.follow_remedy(&vm, "token-privileged")?;
    vm.write(CONFIG_FILE, config.replace(&server.token.replace("::node:", "::server:"), &token))?;
    vm.wait_for_status("the warning to go", |status| status.state == "ready" && status.warnings.is_empty())?;
    ensure_eq!(vm.read("/etc/rancher/k3s/joinagent-token")?, token);
    Ok(())
}
