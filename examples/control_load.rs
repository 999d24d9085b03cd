//! Loads a control endpoint over TLS on loopback, and fails if it is too slow, too large, or loses a report.
//!
//! Usage: cargo run --example control_load -- PATH-OF-joinagent-control

#![allow(clippy::unwrap_used)]

#[path = "../tests/control/pki.rs"]
mod pki;
#[path = "../tests/control/samples.rs"]
mod samples;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustls::{ClientConfig, ClientConnection, StreamOwned};

const MACHINES: usize = 5000;
const REPORTS: usize = 20;
const SENDERS: usize = 64;
const LEAST_RATE: f64 = 2000.0;
const MOST_MIB: f64 = 100.0;
const STAGES: [&str; 10] =
    ["config", "network", "identity", "host", "server", "install", "runtime", "join", "ready", "finish"];

struct Endpoint {
    process: Child,
    address: SocketAddr,
    tls: Arc<ClientConfig>,
}

/// HTTP by hand, so that the load takes little of the processor even in a debug build.
struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Endpoint {
    fn start(program: &Path, folder: &Path) -> Endpoint {
        let pki::Pki { ca, certificate, key } = pki::Pki::generate();
        let files = [
            ("tls.crt", &*certificate),
            ("tls.key", &key),
            ("node-token", "node"),
            ("operator-token", "operator"),
        ];
        files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        let mut serve = Command::new(program);
        serve.args("serve --listen 127.0.0.1:0 --data . --tls-cert tls.crt --tls-key tls.key".split(' '));
        let mut process =
            serve.current_dir(folder).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let mut tls = pki::trusting(&ca);
        tls.resumption = rustls::client::Resumption::disabled();
        Endpoint { process, address: line.split_once("://").unwrap().1.parse().unwrap(), tls: tls.into() }
    }

    fn connect(&self) -> Connection {
        let stream = TcpStream::connect(self.address).unwrap();
        stream
            .set_nodelay(true)
            .and_then(|()| stream.set_read_timeout(Some(Duration::from_secs(60))))
            .unwrap();
        let tls = ClientConnection::new(Arc::clone(&self.tls), self.address.ip().into()).unwrap();
        Connection(BufReader::new(StreamOwned::new(tls, stream)))
    }

    /// As HTTP/1.0, so that the body comes in one piece.
    fn get(&self, path: &str) -> String {
        let (mut connection, mut answer) = (self.connect(), String::new());
        connection.send(&format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer operator\r\n\r\n"));
        connection.0.read_to_string(&mut answer).unwrap();
        answer
    }

    fn peak_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse::<f64>().unwrap()
            / 1024.0
    }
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

    fn post(&mut self, report: &str) {
        let head = format!("Authorization: Bearer node\r\nContent-Length: {}", report.len());
        let length = self.send(&format!("POST /v1/reports HTTP/1.1\r\n{head}\r\n\r\n{report}"));
        self.0.read_exact(&mut vec![0; length]).unwrap();
    }

    /// Each report is on a line of its own, and the last chunk is `0` and an empty line.
    fn count_history(&mut self, machine: &str) -> usize {
        self.send(&format!(
            "GET /v1/machines/{machine}/reports HTTP/1.1\r\nAuthorization: Bearer operator\r\n\r\n"
        ));
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| line != "0");
        let count = lines.filter(|line| line.contains(machine)).count();
        self.0.read_exact(&mut [0; 2]).unwrap();
        count
    }
}

/// Every machine's report number `step`. One machine in ten gets stuck.
fn wave(step: usize) -> Vec<String> {
    let pattern = |state, stage| samples::report(0, step, state, stage).to_string();
    let healthy = pattern(if step == REPORTS - 1 { "ready" } else { "running" }, STAGES[step / 2]);
    let stuck = [4, 7].map(|at| if step / 2 < at { healthy.clone() } else { pattern("failed", STAGES[at]) });
    let reports = (0..MACHINES).map(|number| {
        let named =
            stuck.get(number % 20).unwrap_or(&healthy).replace("worker-0", &format!("worker-{number}"));
        named.replace(&samples::machine(0), &samples::machine(number))
    });
    reports.collect()
}

/// Gives each sender its share of the machines, and returns the seconds that all took.
fn in_parallel(send: impl Fn(Vec<usize>) + Sync) -> f64 {
    let (start, send) = (Instant::now(), &send);
    thread::scope(|scope| {
        for sender in 0..SENDERS {
            scope.spawn(move || send((sender..MACHINES).step_by(SENDERS).collect()));
        }
    });
    start.elapsed().as_secs_f64()
}

fn main() {
    let program = std::env::args().nth(1).expect("name the joinagent-control to measure");
    // Not in /tmp, which may be memory.
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let endpoint = Endpoint::start(&fs::canonicalize(program).unwrap(), folder.path());
    let waves: Vec<_> = (0..REPORTS).map(wave).collect();
    let total = MACHINES * REPORTS;
    println!(
        "{total} reports of {} bytes on average",
        waves.iter().flatten().map(String::len).sum::<usize>() / total
    );

    let is_done = AtomicBool::new(false);
    let seconds = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..600).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                ["/", "/v1/machines", "/metrics"].iter().for_each(|path| drop(endpoint.get(path)));
                thread::sleep(Duration::from_secs(2));
            }
        });
        let seconds = in_parallel(|machines| {
            let mut connection = endpoint.connect();
            waves.iter().for_each(|wave| machines.iter().for_each(|&number| connection.post(&wave[number])));
        });
        is_done.store(true, Ordering::Relaxed);
        seconds
    });
    let rate = total as f64 / seconds;
    println!("{rate:.0} reports a second on {SENDERS} connections, while the fleet is being read");

    for path in ["/", "/?q=worker-49", "/?state=ready", "/metrics", "/v1/machines"] {
        let mut tries = [(); 9].map(|()| {
            let start = Instant::now();
            let bytes = endpoint.get(path).len();
            (start.elapsed(), bytes)
        });
        tries.sort();
        println!("GET {path}: {:.0?} at the median, {} KiB", tries[4].0, tries[4].1 >> 10);
    }
    in_parallel(|machines| {
        let mut connection = endpoint.connect();
        machines.iter().for_each(|&it| assert_eq!(connection.count_history(&samples::machine(it)), REPORTS));
    });
    let (peak, stored) =
        (endpoint.peak_mib(), folder.path().join("reports.db").metadata().unwrap().len() >> 20);
    println!("every report read back; {peak:.0} MiB resident at the peak; {stored} MiB on disk");
    assert!(
        rate >= LEAST_RATE && peak < MOST_MIB,
        "the goal is {LEAST_RATE} a second in under {MOST_MIB} MiB"
    );
}
