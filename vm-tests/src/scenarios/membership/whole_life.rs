//! One sealed template with no secret and no drive. Its clones join by their groups, and go by `leave` and by the sweep.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::json;

use super::{delete_bootstrap_tokens, wait_for_role, wait_until_deleted, wait_until_no_token_is_left};
use crate::cluster::{API_SERVER, BUSYBOX_IMAGE, pod};
use crate::deployed::Deployed;
use crate::process::{command, run};
use crate::proxmox::Proxmox;
use crate::rancher::Server;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

struct Site<'a> {
    lab: &'a Lab,
    proxmox: &'a Proxmox,
    deployed: Deployed<'a>,
    template: Rc<Vm>,
    groups: String,
}

pub fn under_kubeadm(lab: &Lab) -> Result {
    let proxmox = Proxmox::start(lab)?;
    let deployed = Deployed::prepare(lab, &proxmox, "join")?;
    Site::start(lab, &proxmox, deployed, VmSpec::new("template"), API_SERVER)?.live(false)
}

pub fn under_k3s(lab: &Lab) -> Result {
    let (server, proxmox) = (Server::k3s(lab)?, Proxmox::start(lab)?);
    let mut deployed = Deployed::prepare(lab, &proxmox, "join")?;
    deployed.go_through(&server)?;
    Site::start(
        lab,
        &proxmox,
        deployed,
        server.clone_with_images("template")?,
        &server.address().to_string(),
    )?
    .live(true)
}

impl<'a> Site<'a> {
    fn start(
        lab: &'a Lab,
        proxmox: &'a Proxmox,
        mut deployed: Deployed<'a>,
        stock: VmSpec,
        server: &str,
    ) -> Result<Self> {
        let template = lab.boot(deployed.endpoint.for_template(stock)?)?;
        let fault = template.wait_for_fault("join-refused")?;
        ensure!(fault.mentions("cannot be asked"), "{fault:#?}");
        template.run("joinagent config check; joinagent seal; joinagent seal --check")?;
        template.shut_down()?;

        let group = |selector, role| {
            format!(
                "- match: {{{selector}}}\n  roles: [{role}]\n  config:\n    cluster: {{server: '{server}'}}\n    node: {{labels: {{example.com/pool: {role}}}}}\n"
            )
        };
        let groups = group("pool: workers, tag: gpu", "gpu") + &group("pool: workers", "general");
        // Its hook outlasts the first token.
        let late = group("name: 'late-*'", "late") + "    hooks: {before_join: [{run: sleep 62}]}\n";
        delete_bootstrap_tokens(lab)?;
        deployed.write_groups(&groups)?;
        ["--sweep-after=10s", "--token-ttl=1m"].iter().for_each(|it| deployed.set_option(it));
        deployed.resume()?;
        Ok(Site { lab, proxmox, deployed, template, groups: groups + &late })
    }

    fn clone_vm(
        &self,
        id: u32,
        name: &str,
        pool: Option<&'static str>,
        tags: &[&'static str],
    ) -> Result<Rc<Vm>> {
        let spec = VmSpec::new(name)
            .uuid(&super::made_up::uuid(id))
            .mac(&format!("52:54:00:00:01:{:02x}", id % 256));
        let vm = self.lab.power_on(spec.clone_of(&self.template))?;
        self.proxmox.add(id, &vm);
        self.proxmox.change(id, |it| (it.pool, it.tags) = (pool, tags.into()));
        Ok(vm)
    }

    fn joins_as(&self, vm: &Vm, role: &str) -> Result {
        vm.wait_for_guest_agent()?;
        let status = self.lab.wait_until_joined(vm)?;
        ensure!(status.warnings.is_empty(), "{status:#?}");
        let node = self.lab.cluster.node(vm.name())?.0;
        ensure_eq!(node["metadata"]["labels"]["example.com/pool"], role);
        ensure_eq!(node["status"]["nodeInfo"]["systemUUID"], vm.uuid());
        wait_for_role(self.lab, vm.name(), role)?;
        let reported =
            || Ok(self.deployed.endpoint.reports(vm.uuid())?.pop().unwrap_or_default()["state"].take());
        wait::until("its own report", reported, |it| it == "ready").map(drop)
    }

    /// k3s needs the file of its token, dead as that is.
    fn live(mut self, keeps_token: bool) -> Result {
        let general = self.clone_vm(101, "general-1", Some("workers"), &[])?;
        let gpu = self.clone_vm(102, "gpu-1", Some("workers"), &["gpu"])?;
        self.joins_as(&general, "general")?;
        self.joins_as(&gpu, "gpu")?;

        let late = self.clone_vm(103, "late-1", None, &[])?;
        late.wait_for_guest_agent()?;
        let reason = "VM 103 is in no group";
        late.wait_for_status("the refusal", |it| {
            it.fault("join-refused").is_some_and(|it| it.retryable && it.mentions(reason))
        })?;
        self.deployed.endpoint.wait_until_shown("/", reason)?;
        self.deployed.write_groups(&self.groups)?;
        self.joins_as(&late, "late")?;
        let grants = self.deployed.endpoint.log()?.matches("as late-1, with the token").count();
        ensure!(grants > 1, "it has had {grants} token");
        self.no_token_works(&[&general, &gpu, &late], keeps_token)?;

        self.deployed.stop();
        late.reboot()?;
        self.lab.wait_until_joined(&late)?;
        self.lab.note("it restarts with no token and no endpoint");
        late.power_off();
        self.deployed.resume()?;

        self.lab.destroy(&gpu)?;
        self.proxmox.destroy(102);
        self.leave_with_a_pod(&general)?;
        self.lab.destroy(&general)?;
        self.proxmox.destroy(101);
        wait_until_deleted(self.lab, "gpu-1")?;
        self.deployed.endpoint.wait_until_shown("/", "deleted the Node gpu-1: its VM is gone")?;
        ensure_eq!(self.lab.cluster.node_names()?, ["late-1"]);

        let general = self.clone_vm(104, "general-1", Some("workers"), &[])?;
        let gpu = self.clone_vm(105, "gpu-1", Some("workers"), &["gpu"])?;
        self.joins_as(&general, "general")?;
        self.joins_as(&gpu, "gpu")?;
        gpu.power_off();

        // A command in the guest holds the guest agent's one socket, through which the proof is read.
        general.run("joinagent leave; systemd-run joinagent join")?;
        self.joins_as(&general, "general")?;
        general.run("joinagent leave; joinagent seal; joinagent seal --check")?;
        wait_until_no_token_is_left(self.lab)
    }

    fn no_token_works(&self, vms: &[&Vm], keeps_token: bool) -> Result {
        wait_until_no_token_is_left(self.lab)?;
        let log = self.deployed.endpoint.log()?;
        let ids = BTreeSet::from_iter(
            log.lines().filter_map(|it| Some(it.split_once("with the token ")?.1.trim())),
        );
        let pattern = format!("({})[.][a-z0-9]{{16}}", Vec::from_iter(ids).join("|"));
        for vm in vms {
            vm.run("sync")?;
            // Deleted files count too. grep exits with 1 if it finds nothing.
            let search = "LC_ALL=C grep -aoE \"$0\" \"$1\"; [ $? -le 1 ]";
            let found = run(command("sh").args(["-c", search, &pattern]).arg(vm.disk()))?;
            ensure!(
                !keeps_token || !found.is_empty(),
                "the search has missed the token file of {}",
                vm.name()
            );
            for token in BTreeSet::from_iter(found.lines()) {
                let mut curl = command("curl");
                curl.args([
                    "--silent",
                    "--insecure",
                    "--noproxy",
                    "*",
                    "--oauth2-bearer",
                    token,
                    &format!("https://{API_SERVER}/api"),
                ]);
                wait::until("the token to be refused", || run(&mut curl), |it| it.contains("Unauthorized"))?;
            }
        }
        self.lab.note("no token is left in the cluster, and none on a disk works");
        Ok(())
    }

    fn leave_with_a_pod(&self, vm: &Vm) -> Result {
        let spec = pod(BUSYBOX_IMAGE, vm.name(), "trap exit TERM; sleep 9999 & wait");
        self.lab.cluster.create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "resident"}, "spec": spec}),
        )?;
        wait::until("the pod to run", || vm.run("pgrep -f '^sleep 9999'"), |_| true)?;
        let said = vm.run("joinagent leave")?;
        self.lab.note(&said);
        ensure!(said.contains("evict the pod default/resident") && !said.contains("kubectl"), "{said}");
        ensure!(self.lab.cluster.node(vm.name()).is_err(), "the Node is still there");
        ensure_eq!(self.lab.cluster.kubectl(&["get", "pods", "-o", "name"])?, "");
        ensure_eq!(vm.status()?.state, "idle");
        let passwords = self.lab.cluster.kubectl(&["get", "-n", "kube-system", "secrets", "-o", "name"])?;
        ensure!(!passwords.contains(vm.name()), "its password is left: {passwords}");
        self.deployed.endpoint.wait_until_shown("/", "its machine has left")
    }
}
