//! Clients that are slow, idle or many.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::{Endpoint, PATIENCE, Site, TLS};
use crate::samples::report;

async fn begin(endpoint: &Endpoint, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(endpoint.address()).await.unwrap();
    stream.write_all(start.as_bytes()).await.unwrap();
    stream
}

/// What the endpoint says before it hangs up.
async fn last_words(mut stream: TcpStream) -> String {
    let mut said = Vec::new();
    let _ = timeout(PATIENCE, stream.read_to_end(&mut said)).await.expect("the connection stayed open");
    String::from_utf8_lossy(&said).into_owned()
}

#[tokio::test]
async fn a_client_that_stalls_at_any_point_is_hung_up_on() {
    let (plain_site, tls_site) = (Site::new(), Site::new());
    tls_site.issue_certificate();
    let (plain, tls) = (plain_site.start(&[]), tls_site.start(&TLS));
    let post = format!("POST /v1/reports HTTP/1.1\r\nAuthorization: Bearer {}\r\n", plain.node);
    let cases = [
        (&tls, String::new(), ""),
        (&plain, String::new(), ""),
        (&plain, post.clone(), ""),
        (&plain, format!("{post}Content-Length: 10\r\n\r\n{{"), "HTTP/1.1 408"),
        (
            &plain,
            format!("{post}Transfer-Encoding: chunked\r\n\r\n10001\r\n{}\r\n", " ".repeat(0x10001)),
            "HTTP/1.1 413",
        ),
        (&plain, "GET /healthz HTTP/1.1\r\n\r\n".to_owned(), "HTTP/1.1 200"),
    ];
    join_all(cases.iter().map(async |(endpoint, start, expected)| {
        let said = last_words(begin(endpoint, start).await).await;
        assert!(said.starts_with(expected), "expected {expected}: {said}");
    }))
    .await;
}

#[tokio::test]
async fn idle_connections_over_the_cap_are_closed_to_let_the_operator_in() {
    let site = Site::new();
    let endpoint = site.start(&["--max-connections", "4"]);
    let mut idle = Vec::new();
    for _ in 0..8 {
        // Left to its time limit, such a request would get an answer.
        idle.push(begin(&endpoint, "POST /v1/reports HTTP/1.1\r\nContent-Length: 10\r\n\r\n").await);
    }
    assert_eq!(endpoint.get("/v1/machines").await.status, 200);
    for stream in idle.drain(..5) {
        assert_eq!(last_words(stream).await, "");
    }
}

#[tokio::test]
async fn a_crowd_larger_than_the_cap_is_served_in_turn() {
    let site = Site::new();
    let endpoint = site.start(&["--max-connections", "8"]);
    // As an agent does, each tries again if it is hung up on.
    join_all((0..60).map(async |number| {
        for _ in 0..5 {
            if endpoint.posting(report(number, 1, "running", "host").to_string()).send().await.is_ok() {
                break;
            }
        }
    }))
    .await;
    assert_eq!(endpoint.list("/v1/machines").await.len(), 60);
}

#[tokio::test]
async fn a_hoarder_loses_its_connections_and_another_address_keeps_its_own() {
    let site = Site::new();
    let endpoint = site.start(&["--max-connections", "20"]);
    let other = tokio::net::TcpSocket::new_v4().unwrap();
    other.bind("127.0.0.2:0".parse().unwrap()).unwrap();
    let mut other = other.connect(endpoint.address().parse().unwrap()).await.unwrap();
    // At a second for each twenty, this would outlast the other's ten seconds.
    let hoard = join_all((0..400).map(|_| begin(&endpoint, ""))).await;
    assert_eq!(endpoint.get("/healthz").await.status, 200);
    other.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
    assert!(last_words(other).await.contains("200 OK"));
    assert!(site.read("log").contains("127.0.0.1 holds 19 connections"), "{}", site.read("log"));
    drop(hoard);
}
