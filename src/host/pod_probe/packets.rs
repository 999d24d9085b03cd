//! The single probes. Each ends with its first reply, or after two seconds.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::select_all;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::timeout;

use super::Reply;
use super::namespace::Origin;
use crate::host::HostError;

pub const DNS: u16 = 53;
const TIMEOUT: Duration = Duration::from_secs(2);
const RESEND: Duration = Duration::from_millis(400);
/// A Service gives each socket to one of its pods at random, and some of those may be dead.
const QUERY_SOCKETS: usize = 16;
/// The address of `localhost`, without recursion. Any answer will do.
const QUERY: &[u8] = b"ja\0\0\0\x01\0\0\0\0\0\0\x09localhost\0\0\x01\0\x01";
const IP_HEADER: usize = 20;
const UDP: u8 = 17;
/// What a new namespace gives its packets.
const FIRST_TTL: u8 = 64;

/// tokio's UDP socket serves any that sends and receives whole packets.
fn open(family: AddressFamily, kind: SockType, protocol: SockProtocol) -> io::Result<UdpSocket> {
    UdpSocket::from_std(
        socket(family, kind, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, protocol)?.into(),
    )
}

fn reply_of(result: io::Result<()>) -> Reply {
    match result {
        Ok(()) => Reply::Answered,
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Reply::Refused,
        Err(_) => Reply::Silent,
    }
}

/// Sends the packet again and again, until one that `is_answer` comes back.
async fn exchange(
    socket: &UdpSocket,
    to: Ipv4Addr,
    packet: &[u8],
    is_answer: impl Fn(&[u8]) -> bool,
) -> Reply {
    let (mut last, mut buffer) = (Reply::Silent, [0; 64]);
    let attempts = async {
        let _ = socket.connect((to, DNS)).await;
        loop {
            let attempt = async {
                socket.send(packet).await?;
                while !is_answer({
                    let length = socket.recv(&mut buffer).await?;
                    &buffer[..length]
                }) {}
                Ok(())
            };
            match timeout(RESEND, attempt).await.map(reply_of) {
                Ok(Reply::Answered) => return,
                Ok(reply) => {
                    last = reply;
                    tokio::time::sleep(RESEND).await
                }
                Err(_) => {}
            }
        }
    };
    timeout(TIMEOUT, attempts).await.map_or(last, |()| Reply::Answered)
}

pub async fn query(origin: &Origin, to: Ipv4Addr) -> Result<Reply, HostError> {
    let sockets: Vec<_> = origin.open(|| {
        (0..QUERY_SOCKETS).map(|_| open(AddressFamily::Inet, SockType::Datagram, SockProtocol::Udp)).collect()
    })?;
    let ask = async |(turn, socket): (u32, &UdpSocket)| {
        tokio::time::sleep(turn * RESEND / 4).await;
        exchange(socket, to, QUERY, |_| true).await
    };
    Ok(select_all((0..).zip(&sockets).map(|it| Box::pin(ask(it)))).await.0)
}

pub async fn connect(origin: &Origin, to: Ipv4Addr, port: u16) -> Result<Reply, HostError> {
    let socket = origin.open(TcpSocket::new_v4)?;
    // A connection that is closed in good order would keep the namespace alive for a minute.
    let _ = socket.set_zero_linger();
    Ok(timeout(TIMEOUT, socket.connect((to, port).into()))
        .await
        .map_or(Reply::Silent, |it| reply_of(it.map(drop))))
}

/// `size` is that of the whole IP packet.
pub async fn ping(origin: &Origin, to: Ipv4Addr, size: u32) -> Result<Reply, HostError> {
    let socket = origin.open(|| open(AddressFamily::Inet, SockType::Raw, SockProtocol::Icmp))?;
    // An echo request. All else is zero, so the checksum is that of its type and its id.
    let id = fastrand::u16(..0xf000);
    let mut packet = [0x0800, !(0x0800 + id), id, 0].map(u16::to_be_bytes).concat();
    packet.resize((size as usize).saturating_sub(IP_HEADER).max(packet.len()), 0);
    let is_echo = |it: &[u8]| {
        it.get(IP_HEADER) == Some(&0) && it.get(IP_HEADER + 4..IP_HEADER + 6) == Some(&id.to_be_bytes())
    };
    Ok(exchange(&socket, to, &packet, is_echo).await)
}

/// A UDP packet that has passed some interface of the host.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Datagram {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    pub port: u16,
    pub is_forwarded: bool,
}

impl Datagram {
    fn parse(packet: &[u8; 24]) -> Option<Datagram> {
        let address = |at: usize| Ipv4Addr::new(packet[at], packet[at + 1], packet[at + 2], packet[at + 3]);
        (packet[0] == 0x45 && packet[9] == UDP).then(|| Datagram {
            source: address(12),
            destination: address(16),
            port: u16::from_be_bytes([packet[22], packet[23]]),
            is_forwarded: packet[8] < FIRST_TTL,
        })
    }
}

pub struct Capture(UdpSocket);

impl Capture {
    pub fn start() -> Result<Capture, HostError> {
        Origin::Host
            .open(|| open(AddressFamily::Packet, SockType::Datagram, SockProtocol::EthAll))
            .map(Capture)
    }

    /// What these addresses send while a probe lasts. Only headers are read.
    pub async fn from(&self, sources: &[Ipv4Addr]) -> Result<BTreeSet<Datagram>, HostError> {
        let (mut seen, mut header) = (BTreeSet::new(), [0; 24]);
        let listen = async {
            while seen.len() < 4096 && self.0.recv(&mut header).await.is_ok() {
                seen.extend(Datagram::parse(&header).filter(|it| sources.contains(&it.source)));
            }
        };
        let _ = timeout(TIMEOUT, listen).await;
        Ok(seen)
    }
}
