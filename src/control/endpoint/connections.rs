//! Accepts connections, and bounds their number and how long each may dawdle.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use super::tls::Tls;

/// For each of: the TLS handshake, the wait for a request's head, and its body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// After this, a connection may finish its request and no more. It bounds a client that reads slowly.
const LONGEST_LIFE: Duration = Duration::from_secs(300);
const LAST_REQUEST: Duration = Duration::from_secs(60);
const LAST_REQUEST_AT_STOP: Duration = Duration::from_secs(5);
/// No younger connection is closed to make room, so that a crowd of honest clients still gets served.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// An address that holds more than this, at the cap, gets less time. If it uses that up, it gets none for a while.
const FAIR_SHARE: usize = 8;
const SHORTEST_LIFE_BEYOND_SHARE: Duration = Duration::from_millis(200);
const HOARDING_REMEMBERED: Duration = Duration::from_secs(60);
/// A connection that does not fit in the kernel's queue waits a second for its next try.
const BACKLOG: u32 = 8192;
const LARGEST_HEAD: usize = 32 << 10;

/// The address that a request comes from.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

struct Open {
    peer: IpAddr,
    accepted: Instant,
    task: AbortHandle,
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    /// Oldest first.
    open: Vec<Open>,
    /// When each last lost a connection to others.
    hoarders: HashMap<IpAddr, Instant>,
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop`, and then lets the requests under way finish.
pub async fn serve(
    listener: TcpListener,
    mut tls: Option<Tls>,
    router: Router,
    most: usize,
    stop: impl Future<Output = ()>,
) {
    let mut connections = Connections::default();
    let (stopping, _) = watch::channel(());
    let accepting = async {
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    // Probably out of file descriptors, before the cap was reached.
                    connections.make_room(connections.open.len().saturating_sub(8).max(1)).await;
                    sleep(Duration::from_millis(20)).await;
                    continue;
                }
            };
            connections.make_room(most).await;
            let acceptor = tls.as_mut().map(Tls::acceptor);
            let task = connections.tasks.spawn(greet(
                stream,
                acceptor,
                (router.clone(), Peer(peer.ip().to_canonical())),
                stopping.subscribe(),
            ));
            connections.open.push(Open { peer: peer.ip(), accepted: Instant::now(), task });
        }
    };
    tokio::select! {
        () = stop => {}
        () = accepting => {}
    }
    drop((listener, stopping));
    let _ =
        timeout(LAST_REQUEST_AT_STOP, async { while connections.tasks.join_next().await.is_some() {} }).await;
}

impl Connections {
    /// Returns when fewer than `most` are open. Whoever holds the most connections loses the oldest.
    async fn make_room(&mut self, most: usize) {
        while self.tasks.try_join_next().is_some() {}
        while self.open.len() >= most {
            self.open.retain(|connection| !connection.task.is_finished());
            let greediest = first_of_the_greediest(self.open.iter().map(|connection| connection.peer));
            let Some((index, held)) = greediest.filter(|_| self.open.len() >= most) else { return };
            let Open { peer, accepted, .. } = self.open[index];
            self.hoarders.retain(|_, caught| caught.elapsed() < HOARDING_REMEMBERED);
            if held <= FAIR_SHARE || !self.hoarders.contains_key(&peer) {
                let life = if held <= FAIR_SHARE { SHORTEST_LIFE } else { SHORTEST_LIFE_BEYOND_SHARE };
                tokio::select! {
                _ = self.tasks.join_next() => continue,
                () = sleep_until(accepted + life) => {}
                }
            }
            if held > FAIR_SHARE && self.hoarders.insert(peer, Instant::now()).is_none() {
                tracing::warn!(
                    "{peer} holds {held} connections, and loses its oldest: --max-connections is reached"
                );
            }
            self.open.remove(index).task.abort();
        }
    }
}

/// With the number that its peer holds.
fn first_of_the_greediest(mut peers: impl Iterator<Item = IpAddr> + Clone) -> Option<(usize, usize)> {
    let mut held = BTreeMap::<IpAddr, usize>::new();
    peers.clone().for_each(|peer| *held.entry(peer).or_default() += 1);
    let most = *held.values().max()?;
    Some((peers.position(|peer| held[&peer] == most)?, most))
}

async fn greet(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: (Router, Peer),
    stopping: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return converse(stream, router, stopping).await };
    if let Ok(Ok(stream)) = timeout(READ_TIMEOUT, tls.accept(stream)).await {
        converse(stream, router, stopping).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    (router, peer): (Router, Peer),
    mut stopping: watch::Receiver<()>,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT)
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(LONGEST_LIFE, stopping.changed()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LAST_REQUEST, connection).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_with_one_connection_outlasts_a_client_with_many() {
        let peers = |hosts: &'static [u8]| hosts.iter().map(|&host| IpAddr::from([192, 0, 2, host]));
        assert_eq!(first_of_the_greediest(peers(&[1, 2, 3, 2])), Some((1, 2)));
        assert_eq!(first_of_the_greediest(peers(&[1, 2, 3])), Some((0, 1)));
    }
}
