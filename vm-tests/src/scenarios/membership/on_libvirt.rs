//! Lookup, a token and a release, with a real libvirtd as the inventory and real guests in it.

use super::made_up::{self, GROUPS, expect, join_request, new_secret};
use super::{delete_bootstrap_tokens, wait_for_role, wait_until_no_token_is_left};
use crate::control::Endpoint;
use crate::libvirt::Libvirt;
use crate::process::write;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, wait};

const NAME: &str = "worker-1";

pub fn run(lab: &Lab) -> Result {
    let (libvirt, mut endpoint, groups) =
        (Libvirt::start(lab)?, Endpoint::prepare(lab)?, lab.scratch.join("groups.yaml"));
    write(&groups, GROUPS.replace("pool: workers", "name: 'worker-*'"))?;
    delete_bootstrap_tokens(lab)?;
    let paths = [groups, lab.cluster.kubeconfig()].map(|it| it.display().to_string());
    endpoint.start(&[
        "--libvirt",
        &libvirt.uri,
        "--groups",
        &paths[0],
        "--kubeconfig",
        &paths[1],
        "--release",
    ])?;

    for id in [1, 2] {
        // Only for its disk.
        let vm = lab.power_on(endpoint.for_template(VmSpec::new(NAME).uuid(&made_up::uuid(id)))?)?;
        vm.power_off();
        libvirt.take_over(&vm, true)?;
        let (status, body) = endpoint.ask_as_node("GET", &format!("/v1/machines/{}/name", vm.uuid()))?;
        ensure_eq!((status, body["name"].as_str()), (200, Some(NAME)));
        expect(&mut join_request(&endpoint, id, "", &new_secret()), 403, "could not prove")?;
        endpoint.wait_until_shown("/", "the VM is not running")?;

        libvirt.virsh(&["start", NAME])?;
        let is_its_own = |it: &crate::cluster::Node| {
            it.is_ready() && it.0["status"]["nodeInfo"]["systemUUID"] == vm.uuid()
        };
        wait::until("the domain's Node", || lab.cluster.node(NAME), is_its_own)?;
        wait_for_role(lab, NAME, "worker")?;
        wait_until_no_token_is_left(lab)?;
        expect(&mut join_request(&endpoint, id, "", &new_secret()), 403, "could not prove")?;
        lab.note(&format!("domain {id} has joined"));
        ["destroy", "undefine"].iter().try_for_each(|verb| libvirt.virsh(&[verb, NAME]).map(drop))?;
    }
    let log = endpoint.log()?;
    ensure!(log.contains("deleted the Node worker-1: a new VM has its name"), "{log}");
    Ok(())
}
