//! `k3s agent` and `rke2 agent`. Like them, it retries for ever, and blames the server for everything.

mod cluster;
mod containerd;
mod flannel;
mod handshake;
mod host;
mod kubelet;
mod launch;
mod log;
mod options;
mod proxy;
mod session;
mod token;

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::process::ExitCode;
use std::time::Duration;

use tokio::time::sleep;

use crate::client::host_of;
use crate::pki::{Key, sha256_hex};
use crate::{Error, Program, Release, Result};
use handshake::Node;
use options::Options;
use proxy::Proxy;
use session::{Claim, Session};

pub(crate) const USER_AGENT: &str = "Go-http-client/1.1";

/// On a machine without `nft`. It goes on in iptables mode.
const KUBE_PROXY_TIDIES_UP: &str = r#"E0101 00:00:00.000000       1 proxier.go:734] "Error cleaning up nftables rules" err="could not find nftables binary: exec: \"nft\": executable file not found in $PATH""#;

pub fn main(arguments: &[String]) -> ExitCode {
    match dispatch(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::line("fatal", format!("Error: {error}"), &[]);
            ExitCode::FAILURE
        }
    }
}

/// Claims a node name at the supervisor on `address`, real or played, as another machine's agent would.
pub fn claim_name(program: Program, address: &str, token: &str, name: &str, password: &str) -> Result<()> {
    block_on(async {
        let session = Session::open(program, address, token, None).await?;
        let claim = Claim { name, password, addresses: "" };
        session
            .kubelet_certificate("client-kubelet.crt", Key::generate()?.signing_request()?, &claim)
            .await?;
        Ok(())
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn dispatch(arguments: &[String]) -> Result<()> {
    let release = Release::of_this_binary()?;
    let commit_length = if release.program == Program::K3s { 8 } else { 40 };
    let version =
        format!("{} ({})", release.version, &sha256_hex(release.version.as_bytes())[..commit_length]);
    match arguments.first().map(String::as_str) {
        Some("--version" | "-v") => println!("{} version {version}\ngo version go1.24.11", release.program),
        Some("agent") => {
            let options = Options::load(release.program, &arguments[1..])?;
            match block_on(run(&release, &version, &options))? {}
        }
        _ => return Err(Error::worded("the stand-in has only `agent` and `--version`")),
    }
    Ok(())
}

async fn run(release: &Release, version: &str, options: &Options) -> Result<Infallible> {
    let program = release.program;
    launch::unpack(release, options)?;
    let token = read_token(options).await?;
    let url = options.get("server").ok_or(Error::worded("--server is required"))?;
    log::info(format!("Starting {program} agent {version}"));
    launch::start_vpn(options).await?;
    host::require_memory_cgroup()?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(options.agent_path(""))?;
    let addresses = host::addresses(options).await;
    let addresses = addresses.map_err(|error| error.within("failed to get node name and addresses"))?;

    let server = authority(url)?;
    let balancer = format!("{program}-agent-load-balancer");
    let supervisor_proxy = Proxy::start(&balancer, proxy::SUPERVISOR, server.clone()).await?;
    validate_connection(options, url, &token).await;
    let node = retrieve_configuration(options, &token, &addresses).await;
    host::prepare_kernel(node.cluster.has_ipv6()).await;
    if node.cluster.has_flannel() {
        flannel::prepare(options)?;
    }
    let containerd = containerd::start(options, node.cluster.has_flannel()).await;
    let mut containerd = containerd.map_err(|error| error.within("failed to start container runtime"))?;

    let hosts = cluster::advertised_hosts(options, &token).await;
    let on_port = |port: u16| hosts.iter().map(|host| format!("{host}:{port}")).collect::<Vec<_>>();
    let supervisors = on_port(node.cluster.supervisor_port);
    supervisor_proxy.prefer(&supervisors);
    let saved = serde_json::json!({"ServerURL": url, "ServerAddresses": supervisors});
    host::write(options.agent_path(&format!("etc/{balancer}.json")), saved.to_string(), 0o644)?;
    if node.cluster.local_api() == proxy::SEPARATE_API {
        let name = format!("{program}-api-server-agent-load-balancer");
        let default = format!("{}:{}", host_of(&server), node.cluster.api_port);
        Proxy::start(&name, proxy::SEPARATE_API, default).await?.prefer(&on_port(node.cluster.api_port));
    }
    for address in &supervisors {
        cluster::connect(options, address).await?;
    }

    if program == Program::K3s {
        eprintln!("{KUBE_PROXY_TIDIES_UP}");
    }
    tokio::select! {
        exit = containerd.wait() => Err(Error::Worded(format!("containerd exited: {}", exit?))),
        failure = kubelet::run(release, options, &node) => failure,
        failure = announce(options, &node) => failure,
    }
}

async fn read_token(options: &Options) -> Result<String> {
    const TWO_SECOND_WAITS: u32 = 120;
    let Some(file) = options.get("token-file") else {
        return match options.get("token") {
            None if handshake::kubelet_identity(options).is_none() => {
                Err(Error::worded("--token is required"))
            }
            token => Ok(token.unwrap_or_default().into()),
        };
    };
    for _ in 0..TWO_SECOND_WAITS {
        if let Ok(token) = fs::read_to_string(file) {
            return Ok(token.trim().into());
        }
        log::info(format!("Waiting for file \"{file}\" to be available\n"));
        sleep(Duration::from_secs(2)).await;
    }
    Err(Error::worded("Timeout while trying to read the file"))
}

/// The `host:port` of a URL.
fn authority(url: &str) -> Result<String> {
    let url: hyper::Uri = url.parse().map_err(|_| Error::Worded(format!("failed to parse {url}")))?;
    Ok(format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443)))
}

async fn validate_connection(options: &Options, url: &str, token: &str) {
    loop {
        let error = if url.starts_with("https://") {
            let Err(error) = handshake::open_session(options, token).await else { return };
            error
        } else {
            Error::Worded(format!("only https:// URLs are supported, invalid scheme: {url}"))
        };
        log::error(format!("Failed to validate connection to cluster at {url}: {error}"));
        sleep(Duration::from_secs(2)).await;
    }
}

async fn retrieve_configuration(options: &Options, token: &str, addresses: &str) -> Node {
    loop {
        match handshake::attempt(options, token, addresses).await {
            Ok(node) => return node,
            Err(error) => {
                log::info(format!("Waiting to retrieve agent configuration; server is not ready: {error}"));
            }
        }
        sleep(Duration::from_millis(fastrand::u64(5_000..10_000))).await;
    }
}

/// READY means that the Node exists and flannel has its range, not that the Node is Ready.
async fn announce(options: &Options, node: &Node) -> Result<Infallible> {
    cluster::annotate(options, node).await?;
    if node.cluster.has_flannel() {
        flannel::run(options, node).await?;
    }
    log::info(format!("{} agent is up and running", options.program));
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    std::future::pending().await
}
