//! Signing in and out, and a page whose endpoint is away.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{ENTER, open_page, restart, sign_in};
use crate::harness::Site;
use crate::samples::{machine, report};
use crate::webdriver::Browser;

/// Answers every request with this status and page, until it is aborted.
async fn serve_page(address: &str, status: &str, page: &str) -> (String, tokio::task::JoinHandle<()>) {
    let listener = TcpListener::bind(address).await.unwrap();
    let answer = format!(
        "HTTP/1.0 {status}\r\ncontent-type: text/html\r\ncontent-length: {}\r\n\r\n{page}",
        page.len()
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serving = tokio::spawn(async move {
        for _ in 0..200 {
            let ((mut stream, _), answer) = (listener.accept().await.unwrap(), answer.clone());
            tokio::spawn(async move {
                stream.read(&mut [0; 8192]).await.and(stream.write_all(answer.as_bytes()).await)
            });
        }
    });
    (url, serving)
}

pub async fn the_view_outlasts_signing_in_and_a_restart(browser: &Browser) {
    let (site, neighbour) = (Site::new(), Site::new());
    let endpoint = site.start(&[]);
    for number in [1, 4321] {
        endpoint.report(&report(number, 1, "ready", "finish")).await;
    }
    let link = format!("{}/?q=worker-4321&open={}", endpoint.url, machine(4321));
    let shows_the_view = async || browser.wait_for(".name, dd:first-of-type", &["worker-4321"; 2]).await;
    browser.visit(&link).await;
    assert!(browser.texts("[role=alert]").await.is_empty());
    browser.type_in("#token", &format!("mistyped{ENTER}")).await;
    browser.wait_for("[role=alert]", &["That is not the operator token."]).await;
    sign_in(browser, &endpoint).await;
    shows_the_view().await;

    // Neither another endpoint on this host nor a restart signs it out, and a link from another site works.
    open_page(browser, &neighbour.start(&[])).await;
    let endpoint = restart(&site, endpoint, || {});
    let (elsewhere, serving) =
        serve_page("127.0.0.2:0", "200 OK", &format!("<a href='{link}'>look</a>")).await;
    browser.visit(&elsewhere).await;
    browser.click("a").await;
    shows_the_view().await;
    serving.abort();

    let endpoint = restart(&site, endpoint, || site.write("data/operator-token", "another"));
    browser.wait_for_words("[role=alert]", "Your sign-in has ended").await;
    sign_in(browser, &endpoint).await;
    shows_the_view().await;
}

pub async fn a_page_that_does_not_update_says_so(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    endpoint.report(&report(1, 1, "ready", "finish")).await;
    open_page(browser, &endpoint).await;
    let address = endpoint.address().to_owned();
    drop(endpoint);
    browser.wait_for_words("#live", ": no answer").await;
    let look = "[document.title, getComputedStyle(document.querySelector('main')).opacity]";
    assert_eq!(browser.evaluate(look).await, json!(["Not updating · joinagent", "0.5"]));
    browser.click("#sign-out button").await;
    browser.wait_for_words("#complaint", "You are still signed in").await;

    let (_, proxy) = serve_page(&address, "503 Service Unavailable", "<main>No upstream</main>").await;
    browser.wait_for_words("#live", "the answer was 503").await;
    assert_eq!(browser.texts(".name").await, ["worker-1"]);
    proxy.abort();
    proxy.await.unwrap_err();

    let _endpoint = site.start(&["--listen", &address]);
    browser.wait_for("#live", &["Live"]).await;
    browser.click("#sign-out button").await;
    browser.wait_for("label, [role=alert]", &["Operator token"]).await;
}
