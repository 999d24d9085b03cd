//! The supervisor's own paths.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{HeaderMap, Method, Request, StatusCode};
use rcgen::CertificateSigningRequestParams;
use serde_json::json;

use super::identity::{self, Caller};
use super::{API_PORT, Outcome, Peer, Refusal, State, header, passwords};
use crate::Error;
use crate::pki::{Authority, Subject};
use crate::server::{self, Response, lock};

pub enum Route<'a> {
    Ping,
    CaCerts,
    /// `/v1-PROGRAM/FILE`. Newer servers take any program there, and name the node headers after it.
    Agent {
        program: &'a str,
        file: &'a str,
    },
}

impl<'a> Route<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        match path {
            "/ping" => Some(Self::Ping),
            "/cacerts" => Some(Self::CaCerts),
            _ => path
                .strip_prefix("/v1-")?
                .split_once('/')
                .map(|(program, file)| Self::Agent { program, file }),
        }
    }
}

pub async fn answer(
    state: &State,
    route: Route<'_>,
    peer: &Peer,
    request: Request<Incoming>,
) -> Outcome<Response> {
    let text = |body: &str| Ok(server::plain(StatusCode::OK, body.to_owned()));
    let (program, file) = match route {
        Route::Ping => return text("pong"),
        Route::CaCerts => return text(&state.server_ca.bundle),
        Route::Agent { program, file } => (program, file),
    };
    let caller = identity::admit(state, peer, request.headers()).await?;
    let (authority, subject) = match file {
        "readyz" => return require_started(state).and_then(|()| text("ok")),
        "config" => return Ok(server::json(StatusCode::OK, &config(state))),
        "apiservers" => return Ok(server::json(StatusCode::OK, &api_servers(state))),
        "client-ca.crt" => return text(&state.client_ca.bundle),
        "server-ca.crt" => return text(&state.server_ca.bundle),
        // No tunnel follows: the lab's API server reaches kubelets directly.
        "connect" if matches!(caller, Caller::Node(_)) => return text("ok"),
        "connect" => return Err(Refusal(StatusCode::FORBIDDEN, "forbidden".into())),
        "serving-kubelet.crt" => {
            let node = claim(state, program, &caller, request.headers()).await?;
            let addresses = header(request.headers(), &format!("{program}-node-ip"));
            let hosts = [&node, "localhost", "127.0.0.1"].into_iter();
            let hosts = hosts.chain(addresses.into_iter().flat_map(|list| list.split(',')));
            (&state.server_ca, Subject::server(&node, hosts.map(Into::into).collect())?)
        }
        "client-kubelet.crt" => {
            let node = claim(state, program, &caller, request.headers()).await?;
            (&state.client_ca, Subject::client(&format!("system:node:{node}"), Some("system:nodes")))
        }
        "client-kube-proxy.crt" => (&state.client_ca, Subject::client("system:kube-proxy", None)),
        _ if file == format!("client-{program}-controller.crt") => {
            (&state.client_ca, Subject::client(&format!("system:{program}-controller"), None))
        }
        _ => return Ok(server::plain(StatusCode::NOT_FOUND, "404 page not found\n")),
    };
    text(&certify(state, authority, subject, request).await?)
}

fn require_started(state: &State) -> Outcome<()> {
    if lock(&state.switches).starting {
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "runtime core not ready".into()));
    }
    Ok(())
}

fn config(state: &State) -> serde_json::Value {
    let pods = json!({"IP": "10.42.0.0", "Mask": "//8AAA=="});
    let services = json!({"IP": "10.43.0.0", "Mask": "//8AAA=="});
    let ipv6_pods = json!({"IP": "2001:db8:42::", "Mask": "/////////wAAAAAAAAAAAA=="});
    let pod_ranges =
        Vec::from_iter([&pods].into_iter().chain(lock(&state.switches).dual_stack.then_some(&ipv6_pods)));
    json!({
        "HTTPSPort": API_PORT, "SupervisorPort": state.release.program.supervisor_port(),
        "ClusterDNS": "10.43.0.10", "ClusterDNSs": ["10.43.0.10"], "ClusterDomain": "cluster.local",
        "ClusterIPRange": pods, "ClusterIPRanges": pod_ranges,
        "ServiceIPRange": services, "ServiceIPRanges": [services],
        "FlannelBackend": if state.release.program == crate::Program::K3s { "vxlan" } else { "none" },
        "EgressSelectorMode": "agent", "EmbeddedRegistry": false, "DisableCCM": false,
        "DisableAPIServer": false, "DisableKubeProxy": false, "ServerNodeName": "server",
    })
}

/// These carry the API's port on RKE2 too.
fn api_servers(state: &State) -> serde_json::Value {
    let switches = lock(&state.switches);
    switches.advertised.iter().map(|&ip| std::net::SocketAddr::new(ip, API_PORT).to_string()).collect()
}

/// Checks the node headers in upstream's order. Asking for a new name claims it.
async fn claim(state: &State, program: &str, caller: &Caller, headers: &HeaderMap) -> Outcome<String> {
    let bad_request = |message: &str| Refusal(StatusCode::BAD_REQUEST, message.into());
    let name = header(headers, &format!("{program}-node-name")).ok_or(bad_request("node name not set"))?;
    let name = name.to_lowercase();
    let password = header(headers, &format!("{program}-node-password"));
    let password = password.ok_or(bad_request("node password not set"))?;
    if matches!(caller, Caller::Node(certified) if *certified != name) {
        return Err(bad_request("header node name does not match auth node name"));
    }
    require_started(state)?;
    if matches!(caller, Caller::Node(_))
        && !state.admin.get(&format!("/api/v1/nodes/{name}")).await?.status.is_success()
    {
        let message = format!("unable to verify node identity: nodes \"{name}\" not found");
        return Err(Refusal(StatusCode::UNAUTHORIZED, message));
    }
    if !passwords::ensure(state, &name, password).await? {
        let message = format!("unable to verify password for node {name}: hash does not match");
        return Err(Refusal(StatusCode::FORBIDDEN, message));
    }
    Ok(name)
}

async fn certify(
    state: &State,
    authority: &Authority,
    subject: Subject,
    request: Request<Incoming>,
) -> Outcome<String> {
    let takes_request = request.method() == Method::POST && !lock(&state.switches).key_in_reply;
    let body = request.into_body().collect().await.map_err(Error::from)?.to_bytes();
    Ok(match CertificateSigningRequestParams::from_der(&body.as_ref().into()) {
        Ok(signing_request) if takes_request => authority.sign(subject, &signing_request.public_key)?,
        _ => authority.issue(subject)?,
    })
}
