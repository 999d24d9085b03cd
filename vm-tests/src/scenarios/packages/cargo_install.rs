//! With no package: what `cargo install` built sets itself up on a stock image whose `/usr` is read-only.

use super::{ENABLED_AND_NOT_STARTED, units};
use crate::{Lab, Result, VmSpec, ensure_eq};

const BUILT: &str = "/root/.cargo/bin/joinagent";
const INSTALLED: &str = "/opt/bin/joinagent";

const READ_ONLY_USR: &str = "[Unit]\nDefaultDependencies=no\nBefore=local-fs.target\n\
    [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=mount -o bind,ro /usr /usr\n\
    [Install]\nWantedBy=sysinit.target\n";

pub fn run(lab: &Lab) -> Result {
    let stock = VmSpec::new("worker-1").without_agent().unit("read-only-usr.service", READ_ONLY_USR);
    let vm = lab.boot(stock.program(BUILT, lab.assets.installers.by_cargo()?))?;
    vm.run("test ! -w /usr/local/bin")?;

    vm.run(&format!("{BUILT} setup; cmp {BUILT} {INSTALLED}; rm {BUILT}"))?;
    ensure_eq!(units(&vm)?, ENABLED_AND_NOT_STARTED);
    lab.note("the program has set itself up");

    let line = lab.cluster.token()?.join_command;
    vm.run(&format!("systemctl start joinagent; {INSTALLED} join --name {} '{line}'", vm.name()))?;
    lab.wait_until_joined(&vm)?;

    vm.reboot()?;
    lab.wait_until_joined(&vm)?;
    ensure_eq!(units(&vm)?, ["enabled active"; 2]);
    Ok(())
}
