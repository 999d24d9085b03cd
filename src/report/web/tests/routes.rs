//! Trust, proxies, and what is kept secret on the way.

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn an_unknown_ca_gets_nothing_until_its_file_is_put_right() {
    let (bench, authority) = (Bench::paced(QUICK), Authority::new("ca", None));
    let server = Server::start(&authority.issue("127.0.0.1"), |_| (204, "")).await;
    bench.scratch.write("/corp.pem", &Authority::new("another", None).pem());
    let control = format!("control: {{url: 'https://{}', token_file: /token}}", server.address);
    bench.configure(&format!("{control}\nnetwork: {{ca_files: [/corp.pem]}}"));
    bench.reach(Stage::Config);
    let steps = async {
        until(|| bench.trouble().contains("its certificate was refused")).await;
        assert!(server.requests().is_empty());
        bench.scratch.write("/corp.pem", &authority.pem());
        until(|| bench.is_delivered()).await;
    };
    bench.beside(steps).await;
}

#[tokio::test]
async fn no_part_of_a_webhooks_url_shows_in_its_warning() {
    let bench = Bench::paced(QUICK);
    bench.scratch.write("/etc/hosts", "127.0.0.1 unguessable.test\n");
    let echo = |_| Reply::Whole(404, r#"{"error": "no /unguessable here"}"#.into());
    let (_server, keys) = bench.server("/unguessable", echo).await;
    let misnamed = keys.replace("127.0.0.1", "unguessable.test");
    bench.configure(&format!(
        "report: {{webhooks: [{keys}, {misnamed}, {{url: 'http://127.0.0.1:1/unguessable'}}]}}"
    ));
    bench.reach(Stage::Config);
    bench.beside(until(|| bench.trouble().lines().count() == 3)).await;
    let trouble = bench.trouble();
    assert!(
        trouble.contains("report.webhooks[1]: its certificate") && !trouble.contains("unguessable"),
        "{trouble}"
    );
}

#[tokio::test]
async fn the_proxy_is_used_except_for_exempt_hosts_and_loopback() {
    let (bench, proxy) = (Bench::paced(QUICK), TcpListener::bind("127.0.0.1:0").await.unwrap());
    bench.scratch.write("/etc/hosts", "127.0.0.1 exempt.test\n");
    let network = format!(
        "network: {{proxy: {{https: 'http://{}', no_proxy: [exempt.test]}}}}",
        proxy.local_addr().unwrap()
    );
    let (server, direct) = bench.server("", |_| status(204)).await;
    let exempt = direct.replace("127.0.0.1", "exempt.test");
    bench.configure(&format!(
        "{network}\ncontrol: {{url: 'https://far.test'}}\nreport: {{webhooks: [{direct}, {exempt}]}}"
    ));
    bench.reach(Stage::Config);
    let steps = async {
        let mut line = String::new();
        BufReader::new(proxy.accept().await.unwrap().0).read_line(&mut line).await.unwrap();
        assert_eq!(line, "CONNECT far.test:443 HTTP/1.1\r\n");
        // Only a direct connection gets as far as the server's certificate.
        until(|| server.requests().len() == 1 && bench.trouble().contains("[1]: its certificate")).await;
    };
    bench.beside(steps).await;
}
