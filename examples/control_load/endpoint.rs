//! The endpoint under test, and a client that takes little of the processor even in a debug build.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::pki;

pub struct Endpoint {
    process: Child,
    pub address: SocketAddr,
    pub folder: tempfile::TempDir,
    tls: Option<Arc<ClientConfig>>,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Connection(BufReader<Box<dyn Stream>>);

impl Endpoint {
    pub fn start(program: &Path, has_tls: bool) -> Endpoint {
        // Not in /tmp, which may be memory.
        let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let pki::Pki { ca, certificate, key } = pki::Pki::generate();
        let files = [
            ("tls.crt", &*certificate),
            ("tls.key", &key),
            ("node-token", "node"),
            ("operator-token", "operator"),
        ];
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let mut serve = Command::new(program);
        serve.args("serve --listen 127.0.0.1:0 --data . --max-machines 60000".split(' '));
        serve.args("--tls-cert tls.crt --tls-key tls.key".split(' ').filter(|_| has_tls));
        let mut process =
            serve.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let mut tls = pki::trusting(&ca);
        tls.resumption = rustls::client::Resumption::disabled();
        Endpoint {
            process,
            address: line.split_once("://").unwrap().1.parse().unwrap(),
            folder,
            tls: has_tls.then(|| tls.into()),
        }
    }

    pub fn connect(&self) -> Connection {
        self.speak_on(TcpStream::connect(self.address).unwrap())
    }

    pub fn speak_on(&self, stream: TcpStream) -> Connection {
        stream
            .set_nodelay(true)
            .and_then(|()| stream.set_read_timeout(Some(Duration::from_secs(60))))
            .unwrap();
        Connection(BufReader::new(match &self.tls {
            Some(tls) => Box::new(StreamOwned::new(
                ClientConnection::new(Arc::clone(tls), self.address.ip().into()).unwrap(),
                stream,
            )),
            None => Box::new(stream),
        }))
    }

    /// As HTTP/1.0, so that the body comes in one piece.
    pub fn get(&self, path: &str) -> Vec<u8> {
        let (mut connection, mut answer) = (self.connect(), Vec::new());
        connection.send(&format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer operator\r\n\r\n"));
        connection.0.read_to_end(&mut answer).unwrap();
        answer
    }

    pub fn peak_mib(&self) -> f64 {
        peak_mib(&self.process).unwrap()
    }
}

/// `None` once it has ended.
pub fn peak_mib(process: &Child) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    Some(status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1)?.parse::<f64>().ok()? / 1024.0)
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Connection {
    /// Reads the head of the answer, which must be a success, and returns the length that it states.
    fn send(&mut self, request: &str) -> usize {
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let head: Vec<String> =
            (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains(" 200 "), "{head:?}");
        head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)
    }

    pub fn post(&mut self, report: &str) {
        let head = format!("Authorization: Bearer node\r\nContent-Length: {}", report.len());
        let length = self.send(&format!("POST /v1/reports HTTP/1.1\r\n{head}\r\n\r\n{report}"));
        self.0.read_exact(&mut vec![0; length]).unwrap();
    }

    /// Each report is on a line of its own, and the last chunk is `0` and an empty line.
    pub fn count_history(&mut self, machine: &str) -> usize {
        self.send(&format!(
            "GET /v1/machines/{machine}/reports HTTP/1.1\r\nAuthorization: Bearer operator\r\n\r\n"
        ));
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| line != "0");
        let count = lines.filter(|line| line.contains(machine)).count();
        self.0.read_exact(&mut [0; 2]).unwrap();
        count
    }
}
