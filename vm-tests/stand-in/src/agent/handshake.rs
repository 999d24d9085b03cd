//! One attempt to get the cluster's settings and this node's certificates.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::host::{self, write};
use super::options::Options;
use super::proxy;
use super::session::{Claim, PASSWORD_FILE, Session};
use crate::pki::{Key, encode_pem, random_hex};
use crate::{Error, Result};

#[derive(Deserialize)]
pub struct Cluster {
    #[serde(rename = "HTTPSPort")]
    pub api_port: u16,
    #[serde(rename = "SupervisorPort")]
    pub supervisor_port: u16,
    #[serde(rename = "ClusterDNS")]
    pub dns: String,
    #[serde(rename = "ClusterDomain")]
    pub domain: String,
    #[serde(rename = "DisableCCM")]
    pub has_no_cloud_controller: bool,
    #[serde(rename = "FlannelBackend")]
    pub flannel_backend: String,
    #[serde(rename = "ClusterIPRanges")]
    pod_ranges: Vec<Range>,
}

#[derive(Deserialize)]
struct Range {
    #[serde(rename = "IP")]
    address: IpAddr,
}

impl Cluster {
    pub fn has_flannel(&self) -> bool {
        self.flannel_backend != "none"
    }

    pub fn has_ipv6(&self) -> bool {
        self.pod_ranges.iter().any(|range| range.address.is_ipv6())
    }

    /// Where the kubelet finds the API.
    pub fn local_api(&self) -> &'static str {
        if self.api_port == self.supervisor_port { proxy::SUPERVISOR } else { proxy::SEPARATE_API }
    }
}

pub struct Node {
    pub name: String,
    /// Separated by commas.
    pub addresses: String,
    pub cluster: Cluster,
}

/// The kubelet's certificate and key, if it has both.
pub fn kubelet_identity(options: &Options) -> Option<String> {
    let read = |file| fs::read_to_string(options.agent_path(file)).ok();
    Some(read("client-kubelet.crt")? + &read("client-kubelet.key")?)
}

pub async fn open_session(options: &Options, token: &str) -> Result<Session> {
    Session::open(options.program, proxy::SUPERVISOR, token, kubelet_identity(options).as_deref()).await
}

pub async fn attempt(options: &Options, token: &str, addresses: &str) -> Result<Node> {
    let session = open_session(options, token).await?;
    let config = session.get("config").await;
    let config = config.map_err(|error| error.within("failed to retrieve configuration from server"))?;
    let cluster: Cluster = serde_json::from_str(&config)?;
    for file in ["client-ca.crt", "server-ca.crt"] {
        write(options.agent_path(file), session.get(file).await?, 0o600)?;
    }

    if let Some(address) = options.all("node-external-ip").find(|it| it.parse::<IpAddr>().is_err()) {
        return Err(Error::Worded(format!("invalid node-external-ip: invalid ip format '{address}'")));
    }

    let old_password_file = options.agent_path("node-password.txt");
    if let Ok(old_password) = fs::read(&old_password_file) {
        write(PASSWORD_FILE, old_password, 0o600)?;
        fs::remove_file(old_password_file)?;
    }
    let mut name = options.get("node-name").map_or_else(host::name, |name| Ok(name.into()))?.to_lowercase();
    if options.is_on("with-node-id") {
        name = format!("{name}-{}", read_or_create("/etc/rancher/node/id", random_hex(4), 0o644)?);
    }
    let password = read_or_create(PASSWORD_FILE, random_hex(16), 0o600)?;
    let claim = Claim { name: &name, password: &password, addresses };

    let controller = format!("client-{}-controller", options.program);
    for stem in ["serving-kubelet", "client-kubelet", "client-kube-proxy", &controller] {
        let fetched = fetch_certificate(options, &session, stem, &claim).await;
        fetched.map_err(|error| error.within(options.agent_path(&format!("{stem}.crt")).display()))?;
    }
    write_kubeconfig(options, &cluster, "kubelet", "client-kubelet")?;
    write_kubeconfig(options, &cluster, "kubeproxy", "client-kube-proxy")?;
    write_kubeconfig(options, &cluster, &format!("{}controller", options.program), &controller)?;
    Ok(Node { name, addresses: addresses.into(), cluster })
}

fn read_or_create(path: impl AsRef<Path>, fresh: String, mode: u32) -> Result<String> {
    if !path.as_ref().exists() {
        write(&path, format!("{}\n", fresh.trim()), mode)?;
    }
    Ok(fs::read_to_string(path)?.trim().into())
}

/// The key is on disk before the server is asked, and gives way to one that an older server sends.
async fn fetch_certificate(
    options: &Options,
    session: &Session,
    stem: &str,
    claim: &Claim<'_>,
) -> Result<()> {
    let (file, key_path) = (format!("{stem}.crt"), options.agent_path(&format!("{stem}.key")));
    let request =
        Key::from_pem(&read_or_create(&key_path, Key::generate()?.pem, 0o600)?)?.signing_request()?;
    let reply = if stem.ends_with("kubelet") {
        session.kubelet_certificate(&file, request, claim).await?
    } else {
        session.certificate(&file, request).await?
    };
    let blocks = pem::parse_many(reply).map_err(Error::worded)?;
    let (keys, chain): (Vec<_>, Vec<_>) =
        blocks.iter().partition(|block| block.tag().contains("PRIVATE KEY"));
    write(options.agent_path(&file), chain.into_iter().map(encode_pem).collect::<String>(), 0o600)?;
    keys.into_iter().try_for_each(|key| write(&key_path, encode_pem(key), 0o600))
}

fn write_kubeconfig(options: &Options, cluster: &Cluster, name: &str, stem: &str) -> Result<()> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {
            "server": format!("https://{}", cluster.local_api()),
            "certificate-authority": options.agent_path("server-ca.crt"),
        }}],
        "users": [{"name": "user", "user": {
            "client-certificate": options.agent_path(&format!("{stem}.crt")),
            "client-key": options.agent_path(&format!("{stem}.key")),
        }}],
        "contexts": [{"name": "Default", "context": {"cluster": "local", "namespace": "default", "user": "user"}}],
        "current-context": "Default",
    });
    write(options.agent_path(&format!("{name}.kubeconfig")), serde_yaml::to_string(&kubeconfig)?, 0o600)
}
