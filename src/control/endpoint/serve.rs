//! `serve`: its options, its start and its end.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::value_parser;
use sd_notify::NotifyState;
use serde_json::json;

use tokio::signal::unix::{SignalKind, signal};

use super::access::Access;
use super::connections;
use super::database::{Database, OpenError};
use super::fleet::{Fleet, SETTLED_HEARTBEAT_FACTOR};

use super::page::Setup;
use super::routes::{self, Endpoint};
use super::store::Store;
use super::time::Time;
use super::tls::{Tls, TlsError};
use super::tokens::{self, TokenError};
use super::writer::Limits;
use crate::control::membership::{self, Membership};
use crate::host::PRIVATE;
use crate::output::{Exit, Output};

#[derive(clap::Args)]
pub struct ServeArguments {
    /// The address and port to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = address)]
    listen: SocketAddr,
    /// Where reports are kept; made if it is missing
    #[arg(long, value_name = "DIR", default_value = "/var/lib/joinagent-control")]
    data: PathBuf,
    /// The token that agents report with; made if it is missing [default: DIR/node-token]
    #[arg(long, value_name = "FILE")]
    node_token_file: Option<PathBuf>,
    /// The token that reads the fleet; made if it is missing [default: DIR/operator-token]
    #[arg(long, value_name = "FILE")]
    operator_token_file: Option<PathBuf>,
    /// The certificate and its chain, in PEM; a renewed one is taken up without a restart
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow HTTP without TLS beyond loopback, as behind a proxy that adds TLS
    #[arg(long, conflicts_with = "tls_cert")]
    plain_http: bool,
    /// How long to keep a report, and a machine that has stopped reporting
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = span)]
    retention: Duration,
    /// When an unheard machine counts as silent; ten times as long if it is ready or idle
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = span)]
    silent_after: Duration,
    /// Beyond this, the machine that has been silent longest makes way; if none is silent, new ones are refused
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    max_machines: u32,
    /// Beyond this, a machine's oldest reports are dropped
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    max_reports_per_machine: u32,
    /// The size of the database with its log. The oldest reports make way, and then silent machines
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    max_data_mib: u32,
    /// Beyond this, the client with the most connections loses its oldest
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    #[command(flatten)]
    membership: membership::Arguments,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    numeric.parse().map_err(|_| "give an IP address and a port, such as 0.0.0.0:8470 or [::]:8470")
}

fn span(text: &str) -> Result<Duration, String> {
    let span = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if span.is_zero() { Err("it must be longer than zero".to_owned()) } else { Ok(span) }
}

#[derive(Debug, thiserror::Error)]
enum ServeError {
    #[error(
        "tokens would cross the network unprotected on {0}: give --tls-cert and --tls-key, or --plain-http"
    )]
    Unprotected(SocketAddr),
    #[error("the node token and the operator token are the same, so every clone could read the fleet")]
    SameTokens,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Membership(#[from] membership::SetupError),
    #[error(
        "with --groups, join tokens would cross the network unprotected on {0}: give --tls-cert and --tls-key, or listen on loopback"
    )]
    UnprotectedJoins(SocketAddr),
    #[error("cannot keep data in {0}: {1}; --data names another directory")]
    Data(PathBuf, io::Error),
    #[error("another endpoint is using {0}")]
    Taken(PathBuf),
    #[error(transparent)]
    Database(#[from] OpenError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("the database's thread has ended")]
    StoreEnded,
    #[error(transparent)]
    System(#[from] io::Error),
}

pub async fn serve(arguments: &ServeArguments, out: Output) -> Exit {
    use ServeError::{Membership, SameTokens, Tls, Token, Unprotected, UnprotectedJoins};
    let _ = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .try_init();
    match run(arguments, out).await {
        Ok(()) => Exit::Success,
        Err(
            error @ (Unprotected(_) | SameTokens | Token(_) | Tls(_) | Membership(_) | UnprotectedJoins(_)),
        ) => out.error(Exit::WrongCall, error),
        Err(error) => out.error(Exit::Failed, error),
    }
}

async fn run(arguments: &ServeArguments, out: Output) -> Result<(), ServeError> {
    let &ServeArguments { listen, ref data, .. } = arguments;
    let tls_files = arguments.tls_cert.as_ref().zip(arguments.tls_key.as_ref());
    let tls = tls_files.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?;
    if tls.is_none() && !listen.ip().to_canonical().is_loopback() {
        if arguments.membership.groups.is_some() {
            return Err(ServeError::UnprotectedJoins(listen));
        }
        if !arguments.plain_http {
            return Err(ServeError::Unprotected(listen));
        }
    }
    let lock = take_directory(data)?;
    let access = load_tokens(arguments)?;
    let membership = Arc::new(Membership::new(&arguments.membership, data)?);
    let (database, machines) = Database::open(&data.join("reports.db"))?;
    let listener = connections::listen(listen).map_err(|error| ServeError::Listen(listen, error))?;
    let stop = stop_signal()?;

    let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    tracing::info!("serving {} machines from {} on {url}", machines.len(), data.display());
    out.print(&if out.is_json {
        format!("{}\n", json!({"url": url}))
    } else {
        format!("listening on {url}\n")
    });
    let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&format!("listening on {url}"))]);

    let mut fleet = Fleet::new(machines, arguments.max_machines as usize, arguments.silent_after)
        .map_err(io::Error::other)?;
    fleet.excuse_outage(lock.metadata()?.modified()?.into(), Time::now());
    let limits = Limits {
        reports_per_machine: arguments.max_reports_per_machine,
        bytes: u64::from(arguments.max_data_mib) << 20,
    };
    let (store, thread) = Store::start(database, fleet, limits);
    let node_token_file =
        std::path::absolute(token_file(arguments, &arguments.node_token_file, "node-token"))?;
    let setup = Setup {
        listen,
        is_tls: tls.is_some(),
        node_token_file,
        has_groups: arguments.membership.groups.is_some(),
    };
    let endpoint = Endpoint {
        access,
        store: store.clone(),
        membership: Arc::clone(&membership),
        snapshots: Default::default(),
        setup,
    };
    let router = routes::router(endpoint);
    let background = async {
        tokio::join!(membership.run(), store.keep_recovering(), keep_stamping(&lock, arguments.silent_after));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        () = connections::serve(listener, tls, router, arguments.max_connections as usize, stop) => Ok(()),
        () = store.keep_expiring(arguments.retention) => Err(ServeError::StoreEnded),
        never = background => never,
    };
    store.stop().await;
    thread.join().map_err(|_| ServeError::StoreEnded)?;
    outcome
}

/// The directory is this process's alone for as long as the returned file is open.
fn take_directory(data: &Path) -> Result<File, ServeError> {
    let unusable = |error| ServeError::Data(data.into(), error);
    DirBuilder::new().recursive(true).mode(0o700).create(data).map_err(unusable)?;
    let lock = OpenOptions::new()
        .create(true)
        .append(true)
        .mode(PRIVATE)
        .open(data.join("lock"))
        .map_err(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(ServeError::Taken(data.into())),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}

/// The lock's time tells the next start when this process stopped listening. It waits until every machine has had
/// its turn to report, so that a series of short runs counts as one outage.
async fn keep_stamping(lock: &File, silent_after: Duration) {
    tokio::time::sleep(silent_after.saturating_mul(SETTLED_HEARTBEAT_FACTOR)).await;
    loop {
        let _ = lock.set_modified(SystemTime::now());
        tokio::time::sleep((silent_after / 4).min(Duration::from_secs(30))).await;
    }
}

fn token_file(arguments: &ServeArguments, given: &Option<PathBuf>, name: &str) -> PathBuf {
    given.clone().unwrap_or_else(|| arguments.data.join(name))
}

fn load_tokens(arguments: &ServeArguments) -> Result<Access, ServeError> {
    let node = tokens::read_or_make(&token_file(arguments, &arguments.node_token_file, "node-token"))?;
    let operator =
        tokens::read_or_make(&token_file(arguments, &arguments.operator_token_file, "operator-token"))?;
    if node == operator {
        Err(ServeError::SameTokens)
    } else {
        Ok(Access::new(&node, &operator, &arguments.data)?)
    }
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    })
}
