//! A download that fails its checksum is neither run nor installed. Once the site is mended, the node joins.

use crate::rancher::Server;
use crate::{Lab, Result, ensure, ensure_eq, wait};

const IMPOSTOR: &str = "#!/bin/sh\ntouch /var/log/impostor-ran\n";

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    let (releases, artifact) = server.publish_release()?;
    let version = &server.release.version;
    releases.replace(version, artifact.name, IMPOSTOR.into());
    let settings = format!(
        "  distribution: k3s\nnetwork: {{ca_files: [/etc/releases-ca.pem]}}\n\
         install: {{version: \"{version}\", url: \"{}\"}}\n",
        releases.https_url
    );
    let clone = server.bare_clone("checksum-1").config(&(server.config() + &settings));
    let vm = lab.boot(clone.file("/etc/releases-ca.pem", releases.ca.as_str()))?;

    let fault = vm.wait_for_fault("install-failed")?;
    ensure!(fault.mentions(&artifact.sha256), "the expected checksum is not named: {fault:#?}");
    ensure!(releases.downloads(artifact.name) > 0, "nothing was downloaded");
    ensure_eq!(vm.run("find /usr/local/bin /etc/systemd/system -name k3s -o -name 'k3s-agent*'")?, "");
    // A retry may be under way, with a temporary file.
    wait::until("no download to be left", || vm.run("ls -A /usr/local/bin"), String::is_empty)?;
    ensure_eq!(vm.run("find /var/log -name impostor-ran")?, "");
    ensure_eq!(server.claimed_names()?, [""; 0]);

    releases.replace(version, artifact.name, artifact.content);
    lab.follow_remedy(&vm, "install-failed")?;
    lab.wait_until_joined(&vm).map(drop)
}
