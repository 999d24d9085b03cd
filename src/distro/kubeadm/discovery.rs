//! kubeadm's discovery, done ahead of it: it would take five minutes to name an expired token.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use serde_json::Value;

use crate::config::Server;
use crate::distro::ServerFacts;
use crate::facts::credentials::NodeCredentials;
use crate::facts::{Facts, connection_fault, unreachable_advertised};
use crate::faults::{Code, Fault, Secret, fault};
use crate::kube::{self, Certificate, Client, Credentials, KubeError, Kubeconfig, Pem, Trust};

const NEW_TOKEN: &str = "Put a new token in the configuration; the join then goes on by itself. Make one on a control-plane machine";

fn wrong_join_line(code: Code, summary: impl Into<String>) -> Fault {
    Fault::new(code, summary)
        .remedy("Copy the join details again from a control-plane machine")
        .command("kubeadm token create --print-join-command")
}

/// The public id and the secret half of a bootstrap token.
pub fn split_token(token: &str) -> Option<(&str, &str)> {
    let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    token
        .split_once('.')
        .filter(|(id, secret)| id.len() == 6 && secret.len() == 16 && is_plain(id) && is_plain(secret))
}

pub async fn probe(facts: &Facts) -> Result<ServerFacts, Fault> {
    let (endpoint, token) = (facts.endpoint()?, facts.token().await?);
    let malformed = |summary| wrong_join_line(Code::TokenMalformed, summary);
    let (id, secret) = split_token(token.expose()).ok_or_else(|| {
        malformed("the token is not of kubeadm's form: 6 letters or digits, a dot, and 16 more")
    })?;
    let secret = Secret::new(secret);
    let is_pinned = !facts.settings.cluster.ca_hashes.is_empty();
    if !is_pinned && facts.agent_setting("discovery")["bootstrapToken"]["unsafeSkipCAVerification"] != true {
        return Err(malformed("no CA hash is configured in cluster.ca_hashes"));
    }
    let session = Session { facts, endpoint };

    let stranger = session.client(endpoint, &Trust::Unverified, Credentials::Anonymous)?;
    let info = session.cluster_info(&stranger).await?;
    let kubeconfig = info["kubeconfig"].as_str().unwrap_or_default();
    let (advertised, authorities) = session.read_kubeconfig(kubeconfig)?;
    let roots = if is_pinned { session.pinned(authorities)? } else { authorities };
    let signature = info[format!("jws-kubeconfig-{id}")].as_str();
    let rejected = |summary: String| {
        Fault::new(Code::TokenRejected, summary).remedy(NEW_TOKEN).command("kubeadm token create")
    };
    let expired = rejected(format!("the token {id} has expired, or this cluster never had it"));
    let unsigned = format!("cluster-info at {} has no signature for it", endpoint.authority());
    match signature {
        Some(signature) if !is_signed(kubeconfig, signature, &secret) => {
            return Err(rejected(format!("the token {id} exists, but its secret half is wrong"))
                .evidence("it does not verify the signature of cluster-info"));
        }
        // Nothing vouches for this CA, so the token stays here.
        None if !is_pinned => return Err(expired.evidence(unsigned)),
        _ => {}
    }

    let trust = Trust::Authorities { roots, name: None };
    let bearer = Credentials::Bearer(token.expose().into());
    let client = session.client(endpoint, &trust, bearer.clone())?;
    let version = match client.version().await {
        Ok(version) => version,
        Err(error) if error.status() == Some(401) => {
            session.require_ready(&stranger).await?;
            return Err(expired
                .evidence_lines(signature.is_none().then_some(unsigned))
                .evidence(format!("used as a credential, {error}")));
        }
        Err(error) => return Err(connection_fault(facts, endpoint, &error).await),
    };
    if signature.is_none() {
        return Err(fault!(Code::ServerNotReady, "the token {id} is valid, but the cluster has not signed it yet")
            .evidence(unsigned)
            .remedy("If this lasts, check that the controller manager runs, and that the token has the usage `signing`").see("kubeadm token list"));
    }

    let client =
        if advertised == *endpoint { client } else { session.client(&advertised, &trust, bearer)? };
    let mut told = session.cluster_facts(client, advertised).await?;
    told.version = Some(version);
    let unpinned =
        || malformed("the cluster's CA is not pinned, so whoever has the token could pose as the cluster");
    told.warnings.extend((!is_pinned).then(unpinned));
    Ok(told)
}

/// The token may have expired since the node registered.
pub async fn probe_as_node(facts: &Facts, own: NodeCredentials) -> Result<ServerFacts, Fault> {
    let client = own.look_or_fault(facts).await?.client;
    let version = client.version().await.ok();
    let told = Session { facts, endpoint: &own.server }.cluster_facts(client, own.server.clone()).await?;
    Ok(ServerFacts { version, ..told })
}

/// A detached JWS: `header..mac`, keyed with the token's secret half.
fn is_signed(content: &str, signature: &str, secret: &Secret) -> bool {
    let Some((header, mac)) = signature.split_once("..") else { return false };
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(content));
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
    BASE64_URL_SAFE_NO_PAD.decode(mac).is_ok_and(|mac| hmac::verify(&key, signed.as_bytes(), &mac).is_ok())
}

struct Session<'a> {
    facts: &'a Facts,
    endpoint: &'a Server,
}

impl Session<'_> {
    fn client(&self, server: &Server, trust: &Trust, credentials: Credentials) -> Result<Client, Fault> {
        self.facts.connect(server, trust, credentials).map_err(|error| self.not_kubeadm(error))
    }

    fn not_kubeadm(&self, evidence: impl ToString) -> Fault {
        let summary = format!("{} is not the join endpoint of a kubeadm cluster", self.endpoint.authority());
        wrong_join_line(Code::ServerEndpointWrong, summary).evidence(evidence)
    }

    /// An API server that is starting refuses what it will soon allow.
    async fn require_ready(&self, stranger: &Client) -> Result<(), Fault> {
        match stranger.bytes("/readyz").await {
            Err(KubeError::Status { code: 403, message }) => {
                Err(connection_fault(self.facts, self.endpoint, &KubeError::Status { code: 503, message })
                    .await)
            }
            Err(error) if !matches!(error.status(), Some(401 | 404)) => {
                Err(connection_fault(self.facts, self.endpoint, &error).await)
            }
            _ => Ok(()),
        }
    }

    async fn cluster_info(&self, stranger: &Client) -> Result<Value, Fault> {
        match stranger.config_map("kube-public", "cluster-info").await {
            Ok(info) => Ok(info),
            Err(error) if matches!(error.status(), Some(401 | 403 | 404)) => {
                self.require_ready(stranger).await?;
                // It may have become ready between the two requests, and `kubeadm init` publishes last.
                let again = stranger.config_map("kube-public", "cluster-info").await;
                again.map_err(|error| {
                    self.not_kubeadm(format!("asked for cluster-info, {error}"))
                        .retryable(error.status() != Some(401))
                })
            }
            Err(error) => Err(connection_fault(self.facts, self.endpoint, &error).await),
        }
    }

    fn read_kubeconfig(&self, text: &str) -> Result<(Server, Vec<Certificate>), Fault> {
        let config = Kubeconfig::parse(text).map_err(|error| self.not_kubeadm(error))?;
        match (config.server.parse(), config.authority) {
            (Ok(server), Some(Pem::Inline(pem))) => Ok((server, kube::certificates(&pem))),
            _ => Err(self.not_kubeadm("cluster-info lacks a server or a CA")),
        }
    }

    /// Only the pinned authorities are trusted with the token, whatever else the bundle holds.
    fn pinned(&self, authorities: Vec<Certificate>) -> Result<Vec<Certificate>, Fault> {
        let pins = &self.facts.settings.cluster.ca_hashes;
        let (pinned, others): (Vec<_>, Vec<_>) =
            authorities.into_iter().partition(|it| pins.iter().any(|pin| pin.0 == it.public_key_sha256()));
        if !pinned.is_empty() {
            return Ok(pinned);
        }
        Err(wrong_join_line(
            Code::CaMismatch,
            format!("the CA of {} is not the pinned one; no token was sent", self.endpoint.authority()),
        )
        .evidence_lines(pins.iter().map(|pin| format!("pinned: {pin}")))
        .evidence_lines(others.iter().map(|it| format!("served: sha256:{}", it.public_key_sha256()))))
    }

    /// Read from the advertised address, where kubeadm and the kubelet will go.
    async fn cluster_facts(&self, client: Client, advertised: Server) -> Result<ServerFacts, Fault> {
        let document = |data: &Value, key: &str| serde_yaml::from_str::<Value>(data[key].as_str()?).ok();
        let (kubelet, cluster) = tokio::join!(
            client.config_map("kube-system", "kubelet-config"),
            client.config_map("kube-system", "kubeadm-config")
        );
        let kubelet = match kubelet {
            Ok(data) => document(&data, "kubelet"),
            // kubeadm says best what a missing or forbidden map means.
            Err(KubeError::Status { code: 403 | 404, .. }) => None,
            Err(error @ (KubeError::Certificate(_) | KubeError::Status { .. })) => {
                return Err(connection_fault(self.facts, &advertised, &error).await);
            }
            Err(error) if advertised == *self.endpoint => {
                return Err(connection_fault(self.facts, &advertised, &error).await);
            }
            Err(error) => {
                return Err(unreachable_advertised(self.endpoint, &[(advertised, error.to_string())])
                    .remedy(
                        "Route to that address, or set a controlPlaneEndpoint that nodes can reach, here too",
                    )
                    .see("kubectl -n kube-public edit configmap cluster-info"));
            }
        };
        let cluster = match cluster {
            Ok(data) => document(&data, "ClusterConfiguration").unwrap_or_default(),
            Err(KubeError::Status { code: 403 | 404, .. }) => Value::Null,
            Err(error) => return Err(connection_fault(self.facts, &advertised, &error).await),
        };
        let networking = &cluster["networking"];
        let listed = ["podSubnet", "serviceSubnet"]
            .iter()
            .filter_map(|key| networking[key].as_str())
            .flat_map(|list| list.split(','));
        let ranges = listed.filter_map(|range| range.trim().parse().ok()).collect();
        Ok(ServerFacts {
            kubelet,
            ranges,
            advertised: vec![advertised],
            node_reader: Some(client),
            ..ServerFacts::default()
        })
    }
}
