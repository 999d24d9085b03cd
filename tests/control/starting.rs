//! Starting and stopping.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{PATIENCE, Site, TLS, ask, client, eventually};
use crate::samples::report;

#[test]
fn the_first_start_makes_private_tokens_and_later_ones_keep_them() {
    let site = Site::new();
    let first = site.start(&[]);
    let tokens = [first.node.clone(), first.operator.clone()];
    assert!(tokens[0] != tokens[1] && tokens.iter().all(|token| token.len() == 64));
    let mode = |name: &str| site.path(name).metadata().unwrap().permissions().mode() & 0o777;
    let modes = ["data", "data/node-token", "data/operator-token", "data/reports.db", "data/reports.db-wal"]
        .map(mode);
    assert_eq!(modes, [0o700, 0o600, 0o600, 0o600, 0o600]);

    let (code, log) = site.refusal(&[]);
    assert!(code == 1 && log.contains("another endpoint is using data"), "{log}");
    let (code, log) = Site::new().refusal(&["--listen", first.address()]);
    assert!(code == 1 && log.contains("cannot listen on"), "{log}");
    drop(first);
    let second = site.start(&[]);
    assert_eq!([second.node.clone(), second.operator.clone()], tokens);
}

#[tokio::test]
async fn token_files_work_as_editors_save_them() {
    let site = Site::new();
    site.write("n", "\u{feff} from-notepad\r\n\r\n");
    site.write(
        "o",
        "\u{feff}from-powershell\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let mut endpoint = site.start(&["--node-token-file", "n", "--operator-token-file", "o"]);
    (endpoint.node, endpoint.operator) = ("from-notepad".to_owned(), "from-powershell".to_owned());
    endpoint.report(&report(1, 1, "running", "host")).await;
    assert_eq!(endpoint.list("/v1/machines").await.len(), 1);
}

#[test]
fn unsafe_or_unusable_options_are_refused() {
    let (site, other) = (Site::new(), Site::new());
    site.issue_certificate();
    other.issue_certificate();
    site.write("other.key", other.read("tls.key"));
    site.write("data/operator-token", "marked-secret");
    site.write("same", "marked-secret\n");
    site.write("blank", " \r\n");
    site.write("two", "marked-secret\nand-another\n");
    site.write("huge", "marked-secret".repeat(1000));
    for (arguments, complaint) in [
        ("--listen 192.0.2.1:0", "--plain-http"),
        ("--listen control.example.com:80", "an IP address and a port"),
        ("--node-token-file same", "are the same"),
        ("--node-token-file blank", "blank is empty"),
        ("--node-token-file two", "two must hold one token"),
        ("--node-token-file huge", "huge must hold one token"),
        ("--node-token-file data", "cannot read the token in data"),
        ("--node-token-file absent/token", "cannot make the token file absent/token"),
        ("--tls-cert tls.crt", "--tls-key"),
        ("--tls-cert tls.key --tls-key tls.crt", "tls.key holds no PEM certificate"),
        ("--tls-cert tls.crt --tls-key ca.crt", "ca.crt holds no unencrypted PEM private key"),
        ("--tls-cert tls.crt --tls-key other.key", "cannot be used together"),
        ("--retention 0s", "longer than zero"),
        ("--max-connections 0", "--max-connections"),
    ] {
        let (code, log) = site.refusal(&arguments.split(' ').collect::<Vec<_>>());
        assert!(
            code == 2 && log.contains(complaint) && !log.contains("marked-secret"),
            "{arguments}: {code}: {log}"
        );
    }
}

#[tokio::test]
async fn it_tells_systemd_and_finishes_the_request_under_way_when_stopped() {
    let site = Site::new();
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 200];
        systemd
            .recv(&mut message)
            .map(|length| String::from_utf8_lossy(&message[..length]).into_owned())
            .unwrap()
    };
    let mut endpoint = site.try_start(site.serve(&[]).env("NOTIFY_SOCKET", site.path("notify"))).unwrap();
    assert!(told().contains("READY=1"));

    let body = report(1, 1, "running", "host").to_string();
    let mut stream = TcpStream::connect(endpoint.address()).await.unwrap();
    let (token, length) = (&endpoint.node, body.len());
    let head = format!("Authorization: Bearer {token}\r\nContent-Length: {length}\r\nExpect: 100-continue");
    stream.write_all(format!("POST /v1/reports HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_u8().await.unwrap();
    kill(Pid::from_raw(endpoint.process.id() as i32), Signal::SIGTERM).unwrap();
    assert!(told().contains("STOPPING=1"));
    stream.write_all(body.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("200 OK"), "{answer}");
    assert_eq!(endpoint.process.wait().unwrap().code(), Some(0));
    assert!(!site.path("data/reports.db-wal").exists(), "the database was not closed");
}

#[tokio::test]
async fn a_renewed_certificate_is_taken_up_and_a_broken_one_is_not() {
    let site = Site::new();
    site.issue_certificate();
    let endpoint = site.start(&TLS);
    site.write("tls.crt", "half written");
    eventually("it has noticed", async || {
        assert_eq!(ask(endpoint.request(Method::GET, "/healthz")).await.status, 200);
        site.read("log").contains("keeping the last good certificate")
    })
    .await;
    site.issue_certificate();
    let (renewed, url) = (client(&site.read("ca.crt")), format!("{}/healthz", endpoint.url));
    eventually("the new CA is the one to trust", async || renewed.get(&url).send().await.is_ok()).await;
    assert!(endpoint.request(Method::GET, "/healthz").send().await.is_err());
}
