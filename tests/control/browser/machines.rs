//! One machine's row and panel.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{ENTER, open_page, restart};
use crate::agent::Agent;
use crate::harness::Site;
use crate::samples::{machine, report};
use crate::webdriver::Browser;

pub async fn a_real_agent_fails_is_cured_and_is_replaced(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let agent = Agent::start(&endpoint, &machine(1), "node: {name: worker-1}\nclutser: {}");
    open_page(browser, &endpoint).await;
    browser.wait_for("#section-Failing :is(h3 code, .name)", &["config-invalid", "worker-1"]).await;
    browser.click("summary").await;
    browser.wait_for_words("article", "config.yaml:2").await;

    // With no cluster to join, a cured agent is idle.
    agent.configure("node: {name: worker-1}");
    browser.wait_for("[open] .state, #count-failed b", &["0", "idle"]).await;
    browser.wait_for_words(".history", "the fault config-invalid ended").await;
    browser.wait_for_words(".history", "fault config-invalid: ").await;

    drop(agent);
    let endpoint = restart(&site, endpoint, || site.age([machine(1)], 60));
    let _successor = Agent::start(&endpoint, &machine(2), "");
    browser.wait_for("[open] .replaced, [open] .silent", &["name reused", "silent"]).await;
    browser.wait_for(".successor a", &[&machine(2)]).await;
    browser.photograph("replaced").await;

    browser.click(".forget button").await;
    browser.post("/alert/accept", json!({})).await;
    browser.wait_for("#count-all b, #count-silent b, .unknown", &["1", "0"]).await;
    assert_eq!(endpoint.list("/v1/machines").await[0]["machine"], machine(2));
}

pub async fn a_cured_machine_stays_in_its_place(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    for number in 1..=30 {
        let (state, stage) = if number <= 3 { ("failed", "server") } else { ("ready", "finish") };
        endpoint.report(&report(number, 1, state, stage)).await;
    }
    open_page(browser, &endpoint).await;
    for (number, query) in [(3, "state=failed"), (2, "q=token"), (1, "")] {
        browser.visit(&format!("{}/?{query}", endpoint.url)).await;
        browser.click(&format!("[data-machine='{}'] summary", machine(number))).await;
        browser.wait_for(".command", &["k3s token create"]).await;
        let before = browser.place("[open]").await.0;
        endpoint.report(&report(number, 2, "ready", "finish")).await;
        browser.wait_for("[open] .state", &["ready"]).await;
        assert!((browser.place("[open]").await.0 - before).abs() < 2.0, "with `{query}`, it has moved");
    }
    browser.click("[open] summary").await;
    browser.wait_for("#section-Failing", &[]).await;
}

pub async fn the_panel_is_whole_and_its_commands_are_copied(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let name = "prod-eu1-workers-cpx41-fsn1-6f1c2a9e";
    let command = "echo 'repairs: {identity-changed: true}' > /etc/joinagent/config.d/zz.yaml";
    let mut long = report(1, 1, "failed", "server");
    long["node"] = name.into();
    long["repairs"] = vec![long["repairs"][0].clone(); 32].into();
    long["warnings"] =
        json!([{"code": "of-an-older-agent", "remedy": format!("Either: wait, or: {command}")}]);
    long["faults"][0]["commands"] = json!([command]);
    long["faults"][0]["remedy"] = format!("For a restored VM: {command}").into();
    endpoint.report(&long).await;
    open_page(browser, &endpoint).await;
    assert_eq!(
        browser.evaluate("(it => it.scrollWidth <= it.clientWidth)(document.querySelector('.name'))").await,
        true
    );
    browser.click("summary").await;
    browser.wait_for("dd:first-of-type", &[name]).await;
    assert_eq!(browser.texts("article.good").await.len(), 32);
    assert_eq!(
        browser.texts("h5 + p, .command").await,
        ["For a restored VM:", command, &format!("Either: wait, or: {command}")]
    );

    browser
        .devtools(
            "Browser.grantPermissions",
            json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
        )
        .await;
    let keys = ['\u{e004}', ENTER]
        .into_iter()
        .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
    browser
        .post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(keys)}]}),
        )
        .await;
    crate::harness::eventually("the command is copied", async || {
        browser.evaluate("navigator.clipboard.readText()").await == command
    })
    .await;
}

pub async fn an_outage_is_not_held_against_machines(browser: &Browser) {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let hours_ago = |hours: u64| SystemTime::now() - Duration::from_secs(hours * 3600);
    for number in [1, 2] {
        endpoint.report(&report(number, 1, "ready", "finish")).await;
    }
    open_page(browser, &endpoint).await;
    let endpoint = restart(&site, endpoint, || {
        site.age([machine(1)], 120);
        site.age([machine(2)], 180);
        File::open(site.path("data/lock")).unwrap().set_modified(hours_ago(2)).unwrap();
    });
    let mut late = report(3, 1, "failed", "server");
    late["updated"] = humantime::format_rfc3339_seconds(hours_ago(1)).to_string().into();
    late["faults"][0]["since"] = late["updated"].clone();
    endpoint.report(&late).await;
    browser.wait_for(".age", &["for 60 min"]).await;
    assert_eq!(browser.texts("#section-Silent .name, #section-Ready .name").await, ["worker-2", "worker-1"]);
    assert_eq!(browser.texts("#count-silent b").await, ["1"]);
}
