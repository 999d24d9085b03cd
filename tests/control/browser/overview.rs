//! The fleet as a whole.

use serde_json::{Value, json};

use futures_util::future::join_all;

use super::{ENTER, open_page};
use crate::harness::{Endpoint, Site};
use crate::samples::{machine, report};
use crate::webdriver::Browser;

const HOSTILE: &str = "'\"></title><img src=x onerror=alert(1)>&amp;";

pub async fn a_fault_is_found_and_followed(browser: &Browser) {
    let site = Site::new();
    let endpoint = populated(&site).await;
    browser.emulate(1280, 900, "light").await;
    sign_in(browser, &endpoint).await;
    read_the_overview(browser).await;
    follow_a_machine(browser, &endpoint).await;
    filter(browser).await;
    meet_hostile_text(browser, &endpoint).await;
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await, json!([]));
}

/// `worker-31` and `worker-36` were last heard a while ago.
async fn populated(site: &Site) -> Endpoint {
    let endpoint = site.start(&[]);
    for number in 1..=40 {
        let (state, stage) = match number {
            12 => ("failed", "join"),
            31..=33 => ("failed", "server"),
            35 => ("waiting", "ready"),
            36 | 39 => ("running", "install"),
            40 => ("running", "ready"),
            _ => ("ready", "finish"),
        };
        endpoint.report(&report(number, 1, state, stage)).await;
    }
    drop(endpoint);
    site.age([31, 36].map(machine), 14);
    site.start(&[])
}

async fn sign_in(browser: &Browser, endpoint: &Endpoint) {
    browser.post("/url", json!({"url": endpoint.url})).await;
    browser.type_in("#token", &format!("guess{ENTER}")).await;
    browser.wait_for("[role=alert]", &["That is not the operator token."]).await;
    browser.photograph("sign-in").await;
    super::sign_in(browser, endpoint).await;
    assert_eq!(browser.evaluate("document.cookie").await, "");
    let complaints = browser.post("/se/log", json!({"type": "browser"})).await;
    assert!(
        complaints.as_array().unwrap().iter().all(|it| it["message"].to_string().contains("401")),
        "{complaints}"
    );
}

async fn read_the_overview(browser: &Browser) {
    assert_eq!(browser.texts(".counts b").await, ["40", "3", "0", "1", "2", "32", "0", "2"]);
    assert_eq!(
        browser.texts("h3 code").await,
        ["token-rejected", "node-password-rejected", "cni-not-ready", "token-rejected"]
    );
    assert_eq!(
        browser.texts(".name").await[..9],
        [32, 33, 12, 35, 36, 31, 39, 40, 1].map(|it| format!("worker-{it}"))
    );
    assert_eq!(browser.texts(".machine:has(.silent) .name").await, ["worker-36", "worker-31"]);
    assert!(browser.texts(".evidence").await.is_empty());
    let widths = "[...document.querySelector('.strip').children].map(it => it.getBoundingClientRect().width)";
    let widths: Vec<f64> = serde_json::from_value(browser.evaluate(widths).await).unwrap();
    assert!(widths.len() == 10 && widths[0] > 2.0 && widths[4] > 5.0 * widths[0], "{widths:?}");
    browser.photograph("overview").await;

    browser.click(&format!("[data-machine='{}'] summary", machine(33))).await;
    browser.wait_for(".command", &["k3s token create"]).await;
    assert_eq!(browser.texts(".evidence li").await[0], "GET /v1-k3s/config answered 401 Unauthorized");
    let mut backgrounds = Vec::new();
    for (name, width, scheme) in [("dark", 1280, "dark"), ("phone", 400, "light"), ("fleet", 1280, "light")] {
        browser.emulate(width, 900, scheme).await;
        browser.photograph(name).await;
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, width);
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor").await);
    }
    assert_ne!(backgrounds[0], backgrounds[2]);
}

async fn follow_a_machine(browser: &Browser, endpoint: &Endpoint) {
    browser
        .evaluate("scrollTo(0, 150), getSelection().selectAllChildren(document.querySelector('.command'))")
        .await;
    let place = async || browser.place("[open]").await.0;
    let before = place().await;
    endpoint.report(&report(2, 2, "failed", "server")).await;
    browser.wait_for("#count-failed b", &["4"]).await;
    assert_eq!(browser.texts(".name").await[0], "worker-2");
    assert_eq!(browser.evaluate("getSelection().toString().trim()").await, "k3s token create");
    assert_eq!(browser.evaluate("document.title").await, "4 failing · Fleet · joinagent");
    assert!((place().await - before).abs() < 2.0, "a new row above moved the open panel");

    browser.click("[open] summary").await;
    browser.wait_for("[open]", &[]).await;
}

async fn filter(browser: &Browser) {
    browser.type_in("#filter", "password").await;
    browser.wait_for(".name", &["worker-12"]).await;
    assert_eq!(browser.evaluate("document.activeElement.id").await, "filter");
    browser.click("h1 a").await;
    browser.click("#count-silent").await;
    browser.wait_for(".name", &["worker-36", "worker-31"]).await;
}

async fn meet_hostile_text(browser: &Browser, endpoint: &Endpoint) {
    fn poison(value: &mut Value) {
        match value {
            Value::String(text) => *text = HOSTILE.to_owned(),
            Value::Array(items) => items.iter_mut().for_each(poison),
            Value::Object(fields) => fields.values_mut().for_each(poison),
            _ => {}
        }
    }
    let mut hostile = report(99, 1, "failed", "server");
    hostile["warnings"] = hostile["faults"].clone();
    poison(&mut hostile);
    endpoint.report(&hostile).await;
    browser.click("#count-all").await;
    browser.type_in("#filter", HOSTILE).await;
    browser.wait_for(".name", &[HOSTILE]).await;
    browser.click("summary").await;
    browser.wait_for(".evidence li", &[HOSTILE; 4]).await;
    // Once more as the server sends it, and not as the script merged it.
    browser.post("/refresh", json!({})).await;
    assert_eq!(browser.texts("h3 code, .state, .headline, dd:first-of-type").await, [HOSTILE; 4]);
    assert_eq!(browser.evaluate("document.getElementById('filter').value").await, HOSTILE);
    assert_eq!(browser.evaluate("document.querySelectorAll('[onerror], main img').length").await, 0);
    let history = "fetch(document.querySelector('.actions a').href).then(answer => answer.json()).then(it => it[0].machine)";
    assert_eq!(browser.evaluate(history).await, HOSTILE);
}

pub async fn the_empty_page_has_the_configuration(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    open_page(browser, &endpoint).await;
    let config = format!("control:\n  url: \"{}\"\n  token_file: /etc/joinagent/control-token", endpoint.url);
    browser.wait_for(".command", &[&config]).await;
    browser.wait_for_words(".empty", &site.path("data/node-token").to_string_lossy()).await;
    browser.wait_for_words("#loopback", "listens on loopback").await;
    browser.photograph("empty").await;

    let proxied = json!({"X-Forwarded-Proto": "https", "X-Forwarded-Host": "fleet.example.com"});
    browser.devtools("Network.enable", json!({})).await;
    browser.devtools("Network.setExtraHTTPHeaders", json!({"headers": proxied})).await;
    browser
        .wait_for_words(
            ".command",
            "url: \"https://fleet.example.com\"\n  token_file: /etc/joinagent/control-token\n  ca_file: ",
        )
        .await;
    assert!(browser.texts("#loopback").await.is_empty());
    browser.devtools("Network.setExtraHTTPHeaders", json!({"headers": {}})).await;
}

pub async fn a_large_fleet_is_searched(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let sample = |number| {
        if (20..50).contains(&number) {
            report(number, 1, "failed", "server")
        } else {
            report(number, 1, "ready", "finish")
        }
    };
    join_all((0..150).map(async |number| endpoint.report(&sample(number)).await)).await;
    open_page(browser, &endpoint).await;
    browser.type_in("#filter", "worker-2").await;
    browser.wait_for("#count-all b, #count-failed b, #count-ready b", &["11", "10", "1"]).await;
    assert_eq!(browser.texts(".name").await[..2], ["worker-2", "worker-20"]);

    browser.visit(&endpoint.url).await;
    browser.click("#section-Ready footer a").await;
    browser.wait_for("#only b", &["Ready"]).await;
    browser.type_in("#filter", "401 unauthorized").await;
    browser.wait_for("#section-Failing h3 small, #only", &["30 machines"]).await;

    browser.visit(&format!("{}/?state=ready&open={}", endpoint.url, machine(120))).await;
    let (top, bottom) = browser.place("[open]").await;
    assert!(
        top > 50.0 && bottom < 900.0 && browser.evaluate("scrollY").await.as_f64() > Some(1000.0),
        "{top} to {bottom}"
    );

    browser.visit(&format!("{}/?open=long-gone", endpoint.url)).await;
    endpoint.report(&sample(150)).await;
    browser.wait_for("#count-all b", &["151"]).await;
    browser.wait_for_words(".unknown", "no report of the machine long-gone").await;
}
