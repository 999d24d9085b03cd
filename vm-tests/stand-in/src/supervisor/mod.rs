//! The server side of k3s and RKE2, in front of a real API server.

mod controllers;
mod forward;
mod identity;
mod passwords;
mod routes;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use rustls::server::danger::ClientCertVerifier;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::client::Client;
use crate::pki::{self, Authority, Key, Subject};
use crate::server::{self, Background, Response, lock};
use crate::{Error, Program, Release, Result, tls};
use identity::Peer;

/// The port on which both distributions serve the Kubernetes API.
pub const API_PORT: u16 = 6443;

pub struct Settings {
    pub release: Release,
    pub listen: IpAddr,
    /// The addresses in the serving certificate, besides 127.0.0.1.
    pub certified: Vec<IpAddr>,
    /// The real API server, which must not use [`API_PORT`] on `listen`.
    pub api_server: SocketAddr,
    /// PEM of the CA that the API server is signed by, and trusts for clients.
    pub cluster_ca: String,
    pub cluster_ca_key: String,
    pub ca: Ca,
    pub switches: Switches,
}

/// What `/cacerts` holds.
#[derive(Clone, Copy, Default)]
pub enum Ca {
    #[default]
    Single,
    /// A server CA, an intermediate and a root, as with custom CA certificates.
    Chain,
    /// As upstream's script for rotation leaves it: the server CA, a new root, its cross-signed twin, and the old root.
    Rotated,
}

/// What a scenario may change while the supervisor runs. The defaults are those of the newest releases.
#[derive(Clone, Debug, Default)]
pub struct Switches {
    pub advertised: Vec<IpAddr>,
    /// `readyz` and the kubelet certificates answer 503.
    pub starting: bool,
    /// Errors are plain text, not `Status` objects.
    pub plain_errors: bool,
    /// Signing requests are ignored, and every certificate comes with a key.
    pub key_in_reply: bool,
    pub secret_removal: SecretRemoval,
    /// Nodes get no pod range, as when the cluster's is used up.
    pub withholds_pod_ranges: bool,
    /// The cluster has IPv6 ranges too.
    pub dual_stack: bool,
}

/// How the Secret with a node's password goes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretRemoval {
    /// When its Node is deleted; never, if there was no Node. Up to v1.34.1.
    Controller,
    /// By garbage collection, or by a sweep once it has this age and no Node.
    OwnerReference { orphan_age: Duration },
}

impl Default for SecretRemoval {
    fn default() -> Self {
        Self::OwnerReference { orphan_age: Duration::from_secs(10 * 60) }
    }
}

impl Switches {
    /// Every older behaviour at once.
    pub fn older() -> Self {
        Self {
            plain_errors: true,
            key_in_reply: true,
            secret_removal: SecretRemoval::Controller,
            ..Self::default()
        }
    }
}

/// A request that was answered.
#[derive(Clone, Debug)]
pub struct Record {
    pub from: IpAddr,
    pub method: String,
    pub path: String,
    pub status: u16,
    pub user_agent: String,
    pub had_authorization: bool,
    /// The name in the node header.
    pub node: Option<String>,
}

impl Record {
    /// Whether this asked for a kubelet certificate, which claims a node name.
    pub fn claims_name(&self) -> bool {
        self.path.ends_with("-kubelet.crt")
    }

    pub fn is_from_agent(&self) -> bool {
        self.user_agent == crate::agent::USER_AGENT
    }
}

pub struct Supervisor {
    /// As in the server's `agent-token` file, where one was set.
    pub token: String,
    /// PEM with the serving certificate and its key.
    pub serving_identity: String,
    state: Arc<State>,
    _background: Background,
}

struct State {
    release: Release,
    password: String,
    server_ca: Authority,
    client_ca: Authority,
    client_verifier: Arc<dyn ClientCertVerifier>,
    admin: Client,
    switches: Mutex<Switches>,
    records: Mutex<Vec<Record>>,
}

/// What a port serves. k3s has both on one.
#[derive(Clone, Copy)]
struct Roles {
    supervisor: bool,
    api: bool,
}

impl Supervisor {
    pub fn start(settings: Settings) -> Result<Self> {
        let program = settings.release.program;
        let (server_ca, ca_hash) = server_authority(program, settings.ca)?;
        let hosts = settings.certified.iter().map(IpAddr::to_string).chain(["127.0.0.1".into()]).collect();
        let serving_identity = server_ca.issue(Subject::server(program.name(), hosts)?)?;
        let client_ca = Authority::load(settings.cluster_ca, Key::from_pem(&settings.cluster_ca_key)?)?;
        let admin = client_ca.issue(Subject::client("supervisor", Some("system:masters")))?;
        let state = Arc::new(State {
            release: settings.release,
            password: pki::random_hex(16),
            server_ca,
            client_verifier: tls::client_verifier(&client_ca.bundle)?,
            admin: Client::new(&settings.api_server.to_string(), Some(&client_ca.bundle), Some(&admin))?,
            client_ca,
            switches: Mutex::new(settings.switches),
            records: Mutex::default(),
        });

        let background = Background::start()?;
        background.runtime.block_on(controllers::grant_controller_role(&state))?;
        background.runtime.spawn(controllers::run(Arc::clone(&state)));
        let mut ports = vec![program.supervisor_port(), API_PORT];
        ports.dedup();
        for port in ports {
            let roles = Roles { supervisor: port == program.supervisor_port(), api: port == API_PORT };
            let (state, acceptor) = (Arc::clone(&state), tls::acceptor(&serving_identity)?);
            background.listen(SocketAddr::new(settings.listen, port), move |stream| {
                serve(Arc::clone(&state), roles, acceptor.clone(), stream)
            })?;
        }
        let token = format!("K10{ca_hash}::node:{}", state.password);
        Ok(Self { token, serving_identity, state, _background: background })
    }

    pub fn switches(&self) -> MutexGuard<'_, Switches> {
        lock(&self.state.switches)
    }

    pub fn records(&self) -> Vec<Record> {
        lock(&self.state.records).clone()
    }
}

/// The CA behind `/cacerts`, and its hash for the token: of the file, or of a chain's root in DER.
fn server_authority(program: Program, ca: Ca) -> Result<(Authority, String)> {
    let name = format!("{program}-server-ca");
    let pinned_by_root =
        |ca: Authority, root: &Authority| Ok((ca, pki::sha256_hex(&pki::certificates(&root.bundle)?[0])));
    match ca {
        Ca::Single => {
            let ca = Authority::root(&name)?;
            let hash = pki::sha256_hex(ca.bundle.as_bytes());
            Ok((ca, hash))
        }
        Ca::Chain => {
            let root = Authority::root("root-ca")?;
            pinned_by_root(root.intermediate("intermediate-ca")?.intermediate(&name)?, &root)
        }
        Ca::Rotated => {
            let root = Authority::root("old-root-ca")?.successor("new-root-ca")?;
            pinned_by_root(root.intermediate(&name)?, &root)
        }
    }
}

async fn serve(state: Arc<State>, roles: Roles, acceptor: TlsAcceptor, stream: TcpStream) -> Result<()> {
    let from = stream.peer_addr()?.ip();
    let stream = acceptor.accept(stream).await?;
    let peer = Peer::of(&state, stream.get_ref().1.peer_certificates().unwrap_or_default());
    server::serve_http(stream, |request| answer(&state, roles, from, &peer, request)).await
}

async fn answer(
    state: &State,
    roles: Roles,
    from: IpAddr,
    peer: &Peer,
    request: Request<Incoming>,
) -> Response {
    let record = Record {
        from,
        method: request.method().to_string(),
        path: request.uri().path().into(),
        status: 0,
        user_agent: header(request.headers(), "user-agent").unwrap_or_default().into(),
        had_authorization: request.headers().contains_key("authorization"),
        node: header(request.headers(), &format!("{}-node-name", state.release.program)).map(Into::into),
    };
    let outcome = match routes::Route::of(&record.path) {
        Some(route) if roles.supervisor => routes::answer(state, route, peer, request).await,
        _ if roles.api => forward::to_api_server(state, peer, request).await,
        _ => Ok(server::plain(StatusCode::NOT_FOUND, "404 page not found\n")),
    };
    let response = outcome.unwrap_or_else(|refusal| {
        if lock(&state.switches).plain_errors { refusal.as_text() } else { refusal.as_status() }
    });
    lock(&state.records).push(Record { status: response.status().as_u16(), ..record });
    response
}

fn header<'a>(headers: &'a hyper::HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
}

struct Refusal(StatusCode, String);

type Outcome<T> = std::result::Result<T, Refusal>;

impl Refusal {
    fn as_text(&self) -> Response {
        server::plain(self.0, format!("{}\n", self.1))
    }

    fn as_status(&self) -> Response {
        let reason = self.0.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.1, "reason": reason, "code": self.0.as_u16(),
        });
        server::json(self.0, &status)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}
