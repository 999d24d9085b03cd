//! What follows the drain: the node is stopped, its Node is deleted, and the machine is put back as it was.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::super::endpoint::ask;
use super::super::inheritance::OWNER;
use super::super::status::timestamp;
use super::drain::set_cordon;
use super::{CODE, Leaver};
use crate::changes::{Change, Origin};
use crate::distro::{PASSWORD_DIR, PASSWORD_FILE};
use crate::facts::credentials::{self, NodeCredentials, NodeLookup};
use crate::faults::Fault;
use crate::host::{HostError, cgroups, kernel, mounts};
use crate::kube::Client;
use crate::platform::config_files::JOIN_LAYER;
use crate::state::grant::Grant;
use crate::state::{self, notes, saved};

const PODS: &str = "/var/lib/kubelet/pods";
/// The second may hold a storage driver's own data, so it is only unmounted.
const MOUNTED_BELOW: [&str; 4] = [PODS, "/var/lib/kubelet/plugins", "/run/k3s", "/run/netns"];
/// They have the old Node's pod range, with which a new one's pods would not start.
const POD_LINKS: [&str; 6] =
    ["cni0", "flannel.1", "flannel-v6.1", "flannel-wg", "flannel-wg-v6", "kube-ipvs0"];
/// Not all of `/var/lib/cni`, which nerdctl and podman use too.
const POD_NETWORK_STATE: [&str; 4] = [
    "/var/lib/cni/networks/cbr0",
    "/var/lib/cni/networks/k8s-pod-network",
    "/var/lib/cni/flannel",
    "/run/flannel",
];
/// In the names of the CNI files that add-ons write at each start. Another cluster's pods would fail on those, and one holds a token.
const ADD_ONS: [&str; 9] =
    ["antrea", "calico", "canal", "cilium", "flannel", "kindnet", "kuberouter", "multus", "weave"];
/// A Node that could not be marked stays Ready for up to 50 s.
const DELETION_TIMEOUT: Duration = Duration::from_secs(70);
const DELETION_POLL: Duration = Duration::from_secs(2);

impl Leaver<'_> {
    async fn apply(&self, changes: Vec<Change>) -> Result<(), Fault> {
        self.context.applier.apply(&Origin::step(OWNER, CODE), changes).await
    }

    async fn set_aside(&self, paths: &[String]) -> Result<(), Fault> {
        self.apply(Change::set_aside(&self.facts.files, paths, "left").1).await
    }

    async fn set_join_files_aside(&self) -> Result<(), Fault> {
        self.set_aside(&self.facts.distro.layout(&self.facts.files, &self.facts.settings).join_files).await
    }

    async fn stop_unit(&self) -> Result<(), Fault> {
        let (name, unit) = (&self.facts.layout.unit, self.facts.unit(&self.facts.layout.unit).await?);
        let disable = unit.is_switchable().then(|| Change::Disable { unit: name.clone(), reloads: true });
        self.apply(
            disable.into_iter().chain((!unit.is_stopped()).then(|| Change::Stop(name.clone()))).collect(),
        )
        .await
    }

    /// Returns the credentials that the kubelet had.
    pub(super) async fn stop_node(&self) -> Result<Option<NodeCredentials>, Fault> {
        let (files, layout) = (&self.facts.files, &self.facts.layout);
        let own = credentials::read(files, &layout.kubeconfig);
        (self.facts.announce)(format!("stopping {}", layout.unit));
        self.stop_unit().await?;
        // One that systemd upholds has started again. Any other keeps its credentials, for a leave that is resumed.
        if crate::host::unit_files::is_upheld(files, &layout.unit) {
            self.set_join_files_aside().await?;
            self.stop_unit().await?;
        }
        // A machine that never began to join may run another program's containers.
        if self.record.node.is_none() {
            return Ok(own);
        }
        // Pods outlive their kubelet, and the shims of k3s and RKE2 their unit.
        let groups =
            ["kubepods.slice".to_owned(), "kubepods".to_owned(), format!("system.slice/{}", layout.unit)];
        let paths =
            groups.iter().flat_map(|group| ["", "pids/"].map(|v1| format!("/sys/fs/cgroup/{v1}{group}")));
        let kills = paths.filter(|it| !cgroups::processes(files, it).is_empty()).map(Change::Kill).collect();
        self.context.applier.clean_up(CODE, kills).await?;
        Ok(own)
    }

    /// Before the pod network's links go, since the endpoint's address may lead through them.
    pub(super) async fn delete_node(&mut self, own: Option<NodeCredentials>) -> Result<(), Fault> {
        let Some(name) = self.record.node.clone() else { return Ok(()) };
        let has_own_token =
            self.facts.settings.cluster.from_control.0 && Grant::load(&self.facts.files)?.is_some();
        let deletion = (format!("node/{name}"), format!("have the control endpoint delete the Node {name}"));
        if self.context.applier.is_dry() {
            return if has_own_token { Ok(self.list(deletion.0, deletion.1).await?) } else { Ok(()) };
        }
        let client = self.mark_not_ready(own).await;
        if has_own_token {
            match self.ask_for_deletion().await {
                Ok(()) => {
                    self.record.is_node_deleted = true;
                    self.list(deletion.0, deletion.1).await?;
                }
                Err(reason) => {
                    (self.facts.announce)(format!("the control endpoint has not deleted the Node: {reason}"))
                }
            }
        }
        // Nothing is scheduled on it as it is, and a later join would inherit the cordon.
        if let Some(client) = client.filter(|_| self.record.has_cordoned && !self.record.is_node_deleted) {
            let _ = set_cordon(&client, &name, false).await;
        }
        Ok(())
    }

    /// The endpoint never deletes a Ready Node. Returns the client if that has worked.
    async fn mark_not_ready(&mut self, own: Option<NodeCredentials>) -> Option<Client> {
        let own = own?;
        let NodeLookup { node, client } = own.look(&self.facts).await.ok()?;
        self.record.is_node_deleted =
            !node.is_some_and(|it| credentials::is_this_machine(&self.facts.files, &it));
        if self.record.is_node_deleted {
            return None;
        }
        let now = timestamp();
        let condition = json!({"type": "Ready", "status": "False", "reason": "NodeLeft", "message": "joinagent leave has stopped the node", "lastHeartbeatTime": now, "lastTransitionTime": now});
        let (path, patch) =
            (format!("/api/v1/nodes/{}/status", own.name), json!({"status": {"conditions": [condition]}}));
        client.send_json(Method::PATCH, &path, &patch).await.ok().map(|_| client)
    }

    async fn ask_for_deletion(&self) -> Result<(), String> {
        let (until, machine) = (kernel::uptime() + DELETION_TIMEOUT, self.record.machine.to_string());

        loop {
            let reason = match ask(self.context.host(), &self.facts, Method::POST, &machine, "leave").await {
                Ok(answer) if answer.status.is_success() => {
                    let is_this_node = answer.body["name"].as_str() == self.record.node.as_deref();
                    return if is_this_node {
                        Ok(())
                    } else {
                        Err("it knows this machine under another name".to_owned())
                    };
                }
                Ok(answer) if answer.status.is_server_error() || answer.body["code"] == "node-ready" => {
                    answer.to_string()
                }
                Ok(answer) => return Err(answer.to_string()),
                Err(error) => error.to_string(),
            };
            if kernel::uptime() >= until {
                return Err(reason);
            }
            tokio::time::sleep(DELETION_POLL).await;
        }
    }

    async fn remains_of_pods(&self) -> Result<Vec<Change>, HostError> {
        let (files, mut changes) = (&self.facts.files, Vec::new());
        for dir in MOUNTED_BELOW.into_iter().filter(|it| files.exists(it)) {
            let inner = files
                .list(dir)
                .into_iter()
                .filter(|it| dir != "/run/netns" || it.starts_with("/run/netns/cni-"));
            for path in inner.filter(|it| !files.entry(it).is_symlink()) {
                changes.extend(mounts::within(files, &path)?.into_iter().map(Change::Unmount));
            }
        }
        let dirs = files.list(PODS).into_iter().chain(POD_NETWORK_STATE.iter().flat_map(|it| files.list(it)));
        changes.extend(dirs.map(Change::Remove));
        let links = self.facts.network().await?.links.into_iter();
        changes.extend(links.filter(|it| POD_LINKS.contains(&it.name.as_str())).map(Change::DeleteLink));
        Ok(changes)
    }

    pub(super) async fn clean_up(&self) -> Result<(), Fault> {
        let (applier, files) = (&self.context.applier, &self.facts.files);
        self.set_join_files_aside().await?;
        if self.record.node.is_some() {
            applier.clean_up(CODE, self.remains_of_pods().await?).await?;
            let networks = files
                .list("/etc/cni/net.d")
                .into_iter()
                .filter(|path| ADD_ONS.iter().any(|it| path.contains(it)));
            self.set_aside(&Vec::from_iter(networks)).await?;
        }
        let mut kept = self.saved.without_join(files, files.peek(PASSWORD_FILE));
        // The password is saved before its file goes. The rest is forgotten last, since a resumed leave needs it.
        let mut keeping_password = self.saved.clone();
        (keeping_password.machine, keeping_password.node_password) =
            (kept.machine.clone(), kept.node_password.clone());
        applier.save(saved::PATH, &keeping_password).await?;

        if !self.record.options.keeps_changes {
            let told = applier.take_back(|made| made.owner != OWNER).await?;
            told.into_iter().for_each(|it| (self.facts.announce)(it));
        }
        let others = [PASSWORD_FILE.to_owned(), format!("{PASSWORD_DIR}/id"), JOIN_LAYER.to_owned()];
        self.set_aside(&[&self.facts.layout.node_files[..], &others].concat()).await?;
        let notes = [state::REJOIN, state::grant::BOOTSTRAP_TOKEN, notes::BOOT_IS_OVER];
        for path in notes.iter().chain(self.facts.distro.spare_token_files()) {
            applier.remove(path).await?;
        }
        kept.confirmed.take_if(|_| self.record.is_node_deleted);
        Ok(applier.save(saved::PATH, &kept).await?)
    }
}
