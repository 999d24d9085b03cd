//! The same two joins on each kind of machine, from the package through `seal` and a clone to a reboot.

mod healthy;
mod repairs;

use std::rc::Rc;

use super::Scenario;
use crate::setup::Profile::{self, Cloud, Current, Enterprise, Netinst};
use crate::{Lab, Result, Vm, VmSpec, ensure_eq};

pub const ALL: &[Scenario] = &[
    Scenario::new("cloud-healthy", healthy::run).on(Cloud),
    Scenario::new("cloud-repairs", repairs::run).on(Cloud),
    Scenario::new("netinst-healthy", healthy::run).on(Netinst),
    Scenario::new("netinst-repairs", repairs::run).on(Netinst),
    Scenario::new("enterprise-healthy", healthy::run).on(Enterprise),
    Scenario::new("enterprise-repairs", repairs::run).on(Enterprise),
    Scenario::new("current-healthy", healthy::run).on(Current),
    Scenario::new("current-repairs", repairs::run).on(Current),
];

/// Installs the package on `stock`, seals it and powers it off.
fn make_template(lab: &Lab, stock: VmSpec) -> Result<Rc<Vm>> {
    let [package, _] = lab.assets.installers.debs()?;
    let vm = lab.boot(stock.without_agent().program("/root/joinagent.deb", package))?;
    vm.run("dpkg -i /root/joinagent.deb")?;
    // As Kubernetes' manual asks. The rest of the firewall stays closed.
    match lab.profile {
        Netinst => drop(vm.run("ufw allow 10250/tcp")?),
        Enterprise => drop(vm.run("firewall-cmd --permanent --add-port 10250/tcp")?),
        Cloud | Current => {}
    }
    let sealed: serde_json::Value = serde_json::from_str(&vm.run("joinagent seal --json")?)?;
    let hazards = sealed["hazards"].as_array().into_iter().flatten().filter_map(|it| it["kind"].as_str());
    ensure_eq!(
        Vec::from_iter(hazards),
        Vec::from_iter((lab.profile == Profile::Enterprise).then_some("guest-agent"))
    );
    vm.shut_down()?;
    lab.note("the template is sealed");
    Ok(vm)
}
