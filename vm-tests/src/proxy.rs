//! An HTTP proxy for TLS that leads to the lab's registry, and nowhere else.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Doing;
use crate::network::{HOST, splice};
use crate::{Result, registry};

pub const ADDRESS: &str = "192.0.2.1:3128";

#[derive(Clone, Default)]
pub struct Proxy {
    asked: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Listens on [`ADDRESS`] until the scenario ends. It knows the registry's name without any resolver.
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind(ADDRESS).doing(format_args!("listen on {ADDRESS}"))?;
        let proxy = Self::default();
        let serving = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let serving = serving.clone();
                std::thread::spawn(move || serving.serve(client));
            }
        });
        Ok(proxy)
    }

    /// The `HOST:PORT` of each request so far.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        // A client sends nothing more before it is answered, so the buffer holds none of the tunnel's bytes.
        let lines = BufReader::new(&client).lines().map_while(io::Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(target) = head.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next())
        else {
            return client.write_all(b"HTTP/1.1 405 Method Not Allowed\r\nContent-Length: 0\r\n\r\n");
        };
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).push(target.to_owned());
        if target != format!("{}:443", registry::NAME) {
            return client.write_all(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n");
        }
        let server = TcpStream::connect((HOST, 443))?;
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        splice(client, server)
    }
}
