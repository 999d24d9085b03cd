//! The kubelet's own credentials, and the Node as they show it.

use super::{Facts, connection_fault};
use crate::config::Server;
use crate::faults::{Code, Fault, fault};
use crate::host::{FileView, kernel};
use crate::kube::{self, Certificate, Client, Credentials, KubeError, Kubeconfig, Node, Pem, Trust};
use crate::lifecycle::identity::Owner;
use crate::lifecycle::naming::Holder;
use crate::lifecycle::readiness::{self, NodeView, Readiness};
use crate::platform;

const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

pub struct NodeCredentials {
    pub name: String,
    certificate: Certificate,
    authorities: Vec<Certificate>,
    pub server: Server,
    identity_pem: Vec<u8>,
}

/// `None` unless the kubelet has a whole, readable identity.
pub fn read(files: &FileView, kubeconfig: &str) -> Option<NodeCredentials> {
    let config = Kubeconfig::parse(&files.peek(kubeconfig)?).ok()?;
    let load = |pem: Option<Pem>| match pem? {
        Pem::Inline(bytes) => Some(bytes),
        Pem::File(path) => files.read_bytes(&path).ok()?,
    };
    let (chain, key) = (load(config.certificate)?, load(config.key)?);
    let certificate = kube::certificates(&chain).into_iter().next()?;
    Some(NodeCredentials {
        name: certificate.common_name()?.strip_prefix("system:node:")?.to_owned(),
        certificate,
        authorities: kube::certificates(&load(config.authority)?),
        server: config.server.parse().ok()?,
        identity_pem: if chain == key { chain } else { [chain, key].join(&b'\n') },
    })
}

/// The credentials of a node that has registered.
pub fn own(facts: &Facts) -> Option<NodeCredentials> {
    read(&facts.files, &facts.layout.kubeconfig).filter(|_| facts.lifecycle.has_registered())
}

pub struct NodeLookup {
    pub node: Option<Node>,
    pub client: Client,
}

impl NodeCredentials {
    /// k3s and RKE2 kubelets use a local proxy. When that is down, the real server is asked,
    /// and an error is about that one.
    pub async fn look(&self, facts: &Facts) -> Result<NodeLookup, (Server, KubeError)> {
        let direct = facts.settings.cluster.server.as_ref().and_then(|it| facts.distro.api_behind_proxy(it));
        match (self.look_at(facts, &self.server).await, direct) {
            (Err((_, error)), Some(direct)) if error.status().is_none() => self.look_at(facts, &direct).await,
            (result, _) => result,
        }
    }

    pub fn client(&self, facts: &Facts, server: &Server) -> Result<Client, KubeError> {
        let trust = Trust::Authorities { roots: self.authorities.clone(), name: facts.features.tls_name };
        facts.connect(server, &trust, Credentials::Certificate(self.identity_pem.clone().into()))
    }

    async fn look_at(&self, facts: &Facts, server: &Server) -> Result<NodeLookup, (Server, KubeError)> {
        let look = async {
            let client = self.client(facts, server)?;
            Ok(NodeLookup { node: client.node(&self.name).await?, client })
        };
        look.await.map_err(|error| (server.clone(), error))
    }

    /// Whose Node these credentials open. Only proof counts: a wrong answer leads to a wrong repair.
    pub async fn owner(&self, facts: &Facts) -> Owner {
        let files = &facts.files;
        match self.look(facts).await.map(|lookup| lookup.node) {
            Ok(Some(node)) if is_this_machine(files, &node) => Owner::ThisMachine { is_live: node.is_live() },
            Ok(Some(node)) if platform::identity(files).has_uuid(node.system_uuid()).is_some() => {
                Owner::Another { is_live: node.is_live() }
            }
            Ok(None) => Owner::Nobody,
            Err((_, error)) if error.is_unknown_authority() => Owner::Nobody,
            Ok(Some(_)) | Err(_) => Owner::Unknown,
        }
    }

    /// Whether the configured cluster is seen to have another CA than these credentials'.
    pub async fn is_for_another_cluster(&self, facts: &Facts) -> bool {
        let pins = &facts.settings.cluster.ca_hashes;
        if !pins.is_empty() {
            return !self.authorities.iter().any(|it| pins.iter().any(|pin| pin.0 == it.public_key_sha256()));
        }
        let Ok(endpoint) = facts.endpoint() else { return false };
        self.look_at(facts, endpoint).await.is_err_and(|(_, error)| error.is_unknown_authority())
    }

    /// `look`, with an error as a fault.
    pub async fn look_or_fault(&self, facts: &Facts) -> Result<NodeLookup, Fault> {
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
        match self.look(facts).await {
            Ok(lookup) => Ok(lookup),
            Err(_) if self.certificate.not_after() < now => {
                Err(Fault::new(Code::CertificateExpired, "the kubelet's own certificate has expired")
                    .remedy("Check the clock; if it is right, put a valid token in the configuration and")
                    .command("joinagent join --again"))
            }
            // An API server that has just started refuses everyone for a moment.
            Err((server, error)) if matches!(error.status(), Some(401 | 403)) => {
                Err(fault!(Code::ServerNotReady, "{} refuses the kubelet's certificate", server.authority())
                    .evidence(error))
            }
            Err((server, error)) => Err(connection_fault(facts, &server, &error).await),
        }
    }
}

pub fn is_this_machine(files: &FileView, node: &Node) -> bool {
    let is_this_boot = !node.boot_id().is_empty() && node.boot_id() == kernel::boot_id(files);
    is_this_boot || platform::identity(files).has_uuid(node.system_uuid()) == Some(true)
}

/// Whether the kubelet has credentials for the node's name, and has put this machine in the Node.
pub async fn is_registered(facts: &Facts) -> bool {
    let own = read(&facts.files, &facts.layout.kubeconfig);
    let Some(credentials) = own.filter(|it| it.name == facts.node_name) else { return false };
    matches!(credentials.look(facts).await, Ok(NodeLookup { node: Some(node), .. }) if is_this_machine(&facts.files, &node))
}

/// Who has the node's name. Asking claims nothing.
pub async fn holder(facts: &Facts) -> Holder {
    let Ok(Some(reader)) = facts.server().await.map(|told| &told.node_reader) else { return Holder::Unknown };
    match reader.node(&facts.node_name).await {
        Err(_) => Holder::Unknown,
        Ok(None) => Holder::Free,
        Ok(Some(node)) if is_this_machine(&facts.files, &node) => Holder::Ours { is_ready: node.is("Ready") },
        Ok(Some(node)) => {
            let address = node.internal_address().unwrap_or("unknown");
            let description = format!(
                "the Node has address {address} and system UUID {}; this machine is {}",
                node.system_uuid(),
                platform::identity(&facts.files)
            );
            Holder::Held { is_ready: node.is("Ready"), is_live: node.is_live(), description }
        }
    }
}

/// The files of an earlier join that are in the way, as evidence.
pub fn obstacles(facts: &Facts) -> Vec<String> {
    let present = facts.layout.obstacles.iter().filter(|path| facts.files.exists(path));
    present.map(|path| format!("{path} exists")).collect()
}

/// How a joined node's Node stands, and the client that saw it.
pub async fn readiness(facts: &Facts) -> Result<(Readiness, Client), Fault> {
    let files = &facts.files;
    let lost = || {
        fault!(
            Code::StaleClusterState,
            "the kubelet's credentials in {} are gone or damaged",
            facts.layout.kubeconfig
        )
        .remedy("Restore them or, with a valid token configured")
        .command("joinagent join --again")
    };
    let own = read(files, &facts.layout.kubeconfig).ok_or_else(lost)?;
    let NodeLookup { node, client } = own.look_or_fault(facts).await?;
    let node =
        node.ok_or_else(|| fault!(Code::NodeDeleted, "the Node {} was deleted from the cluster", own.name))?;
    let (unit, built_in) = (&facts.layout.unit, facts.distro.has_started_pod_network(facts));
    let view = NodeView {
        inactive_unit: facts
            .unit(unit)
            .await
            .is_ok_and(|it| it.is_loaded && !it.is_active())
            .then(|| unit.clone()),
        awaits_flannel: built_in == Some(false),
        lacks_cni_file: built_in.is_none() && files.list(crate::runtime::CNI_CONF_DIR).is_empty(),
        is_ready: node.is("Ready"),
        message: node.ready_message().to_owned(),
        is_of_this_boot: node.boot_id() == kernel::boot_id(files),
        awaits_cloud_provider: node.has_taint(CLOUD_TAINT),
        has_pod_range: node.has_pod_range(),
        // The condition outlasts its cure by five minutes.
        has_disk_pressure: node.is("DiskPressure")
            && facts.space(&facts.layout.data_dir).is_none_or(|it| it.free_bytes < it.total_bytes / 4),
    };
    Ok((readiness::judge(&own.name, &view), client))
}
