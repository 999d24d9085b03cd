//! The fleet page in a real browser.

use serde_json::{Value, json};

use crate::harness::{Endpoint, Site};
use crate::samples::{machine, report};
use crate::webdriver::Browser;

const ENTER: char = '\u{e007}';
const HOSTILE: &str = "'\"></title><img src=x onerror=alert(1)>&amp;";

#[tokio::test]
#[ignore = "needs Chromium: run tests/control/in-browser"]
async fn an_operator_finds_a_fault_and_follows_it() {
    let (site, browser) = (Site::new(), Browser::start().await);
    let endpoint = populated(&site).await;
    browser.emulate(1280, 900, "light").await;
    sign_in(&browser, &endpoint).await;
    read_the_overview(&browser).await;
    follow_a_machine(&browser, &endpoint).await;
    filter(&browser).await;
    meet_hostile_text(&browser, &endpoint).await;
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await, json!([]));

    let address = endpoint.address().to_owned();
    drop(endpoint);
    browser.wait_for("#live", &["Not updating: no answer"]).await;
    let endpoint = site.start(&["--listen", &address]);
    browser.wait_for("label", &["Operator token"]).await;
    browser.type_in("#token", &format!("{}{ENTER}", endpoint.operator)).await;
    browser.wait_for("#live", &["Live"]).await;
    browser.click("#sign-out").await;
    browser.wait_for("label", &["Operator token"]).await;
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
    let ageing = "UPDATE machines SET heard = heard - 840000 WHERE machine IN (?1, ?2)";
    site.database().execute(ageing, [machine(31), machine(36)]).unwrap();
    site.start(&[])
}

async fn sign_in(browser: &Browser, endpoint: &Endpoint) {
    browser.post("/url", json!({"url": endpoint.url})).await;
    browser.type_in("#token", &format!("guess{ENTER}")).await;
    browser.wait_for("[role=alert]", &["That is not the operator token."]).await;
    browser.photograph("sign-in").await;
    browser.type_in("#token", &format!("{}{ENTER}", endpoint.operator)).await;
    browser.wait_for("#live", &["Live"]).await;
    assert_eq!(browser.evaluate("document.cookie").await, "");
    let complaints = browser.post("/se/log", json!({"type": "browser"})).await;
    assert!(
        complaints.as_array().unwrap().iter().all(|it| it["message"].to_string().contains("401")),
        "{complaints}"
    );
}

async fn read_the_overview(browser: &Browser) {
    assert_eq!(browser.texts(".counts b").await, ["40", "4", "0", "1", "3", "32", "0", "2"]);
    assert_eq!(browser.texts("h3 code").await, ["token-rejected", "node-password-rejected", "cni-not-ready"]);
    assert_eq!(
        browser.texts(".name").await[..9],
        [32, 33, 31, 12, 35, 36, 39, 40, 1].map(|it| format!("worker-{it}"))
    );
    assert_eq!(browser.texts(".machine:has(.silent) .name").await, ["worker-31", "worker-36"]);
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
    let place = async || {
        browser
            .evaluate("document.querySelector('[open]').getBoundingClientRect().top")
            .await
            .as_f64()
            .unwrap()
    };
    let before = place().await;
    endpoint.report(&report(2, 2, "failed", "server")).await;
    browser.wait_for("#count-failed b", &["5"]).await;
    assert_eq!(browser.texts(".name").await[0], "worker-2");
    assert_eq!(browser.evaluate("getSelection().toString().trim()").await, "k3s token create");
    assert_eq!(browser.evaluate("document.title").await, "5 failing · Fleet · joinagent");
    assert!((place().await - before).abs() < 2.0, "a new row above moved the open panel");

    endpoint.report(&report(33, 2, "ready", "finish")).await;
    browser.wait_for("#section-Ready [open] .name", &["worker-33"]).await;
    browser.click("[open] summary").await;
    browser.wait_for("[open]", &[]).await;
}

async fn filter(browser: &Browser) {
    browser.type_in("#filter", "password").await;
    browser.wait_for(".name", &["worker-12"]).await;
    assert_eq!(browser.evaluate("document.activeElement.id").await, "filter");
    browser.click("h1 a").await;
    browser.click("#count-silent").await;
    browser.wait_for(".name", &["worker-31", "worker-36"]).await;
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
    assert_eq!(browser.texts("h3 code, .state, .note, dd:first-of-type").await, [HOSTILE; 4]);
    assert_eq!(browser.evaluate("document.getElementById('filter').value").await, HOSTILE);
    assert_eq!(browser.evaluate("document.querySelectorAll('[onerror], main img').length").await, 0);
    let history =
        "fetch(document.querySelector('dd a').href).then(answer => answer.json()).then(it => it[0].machine)";
    assert_eq!(browser.evaluate(history).await, HOSTILE);
}
