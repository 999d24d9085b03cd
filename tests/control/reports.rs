//! What is taken, what is refused, and what comes back.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Site, ask, eventually};
use crate::samples::{machine, report};

fn with(mut report: Value, field: &str, value: impl Into<Value>) -> Value {
    report[field] = value.into();
    report
}

#[tokio::test]
async fn a_newer_agents_report_comes_back_byte_for_byte() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    assert_eq!(endpoint.get("/v1/machines").await.json(), json!([]));
    let newer = r#"{"schema": 7, "zeta": {"big": 123456789012345678901234567890, "text": "\u00e9"}, "machine": "52:54:00:aa:bb:cc",
        "run": "r", "sequence": 0, "state": "hibernating", "stage": "attest", "stages": {"now": "a map"},
        "faults": [{"code": "tpm-absent", "evidence": [{"structured": true}]}, 4]}"#;
    assert_eq!(ask(endpoint.posting(format!("\u{feff}{newer}\r\n"))).await.status, 200);
    for path in [
        "/v1/machines",
        "/v1/machines/52:54:00:aa:bb:cc/reports",
        "/v1/machines/52%3A54%3A00%3Aaa%3Abb%3Acc/reports",
    ] {
        assert_eq!(endpoint.get(path).await.text, format!("[{newer}]\n"));
    }
    for path in ["/?open=52:54:00:aa:bb:cc", "/metrics"] {
        let text = endpoint.get(path).await.text;
        assert!(text.contains("tpm-absent") && text.contains("hibernating"), "{text}");
    }
}

#[tokio::test]
async fn a_malformed_or_oversized_report_is_refused_with_the_reason() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let good = || report(1, 1, "running", "host");
    for (body, reason) in [
        (String::new(), "not JSON"),
        (good().to_string()[..100].to_owned(), "not JSON"),
        (format!("{0}{0}", good()), "not JSON"),
        ("[".repeat(60_000), "not JSON"),
        (json!([good()]).to_string(), "not a JSON object"),
        ("{}".to_owned(), "`machine`"),
        (json!({"$serde_json::private::RawValue": good().to_string()}).to_string(), "`machine`"),
        (with(good(), "machine", "").to_string(), "`machine`"),
        (with(good(), "machine", "a\0b").to_string(), "`machine`"),
        (with(good(), "run", "r".repeat(129)).to_string(), "`run`"),
        (with(good(), "sequence", -1).to_string(), "`sequence`"),
        (with(good(), "sequence", "1").to_string(), "`sequence`"),
        (with(good(), "sequence", u64::MAX).to_string(), "`sequence`"),
        (with(good(), "state", Value::Null).to_string(), "`state`"),
        (with(good(), "deep", (0..40).fold(json!(0), |inner, _| json!([inner]))).to_string(), "nested"),
    ] {
        ask(endpoint.posting(body)).await.assert_error(400, reason);
    }
    ask(endpoint.posting(&b"{\"machine\": \"\xff\"}"[..])).await.assert_error(400, "UTF-8");

    let of_size = |size: usize| good().to_string() + &" ".repeat(size - good().to_string().len());
    for size in [(64 << 10) + 1, 5 << 20] {
        ask(endpoint.posting(of_size(size))).await.assert_error(413, "64 KiB");
    }
    assert_eq!(endpoint.get("/v1/machines").await.json(), json!([]));
    assert_eq!(ask(endpoint.posting(of_size(64 << 10))).await.status, 200);
}

#[tokio::test]
async fn history_is_in_order_of_arrival_and_the_latest_survives_stragglers() {
    let site = Site::new();
    let [first, second, third] = [1, 2, 3].map(|sequence| report(1, sequence, "running", "host"));
    let restarted = with(report(1, 1, "ready", "finish"), "run", "another");
    let endpoint = site.start(&[]);
    for (sent, latest) in
        [(&first, &first), (&third, &third), (&first, &third), (&second, &third), (&restarted, &restarted)]
    {
        endpoint.report(sent).await;
        assert_eq!(endpoint.get("/v1/machines").await.json(), json!([latest]));
    }
    drop(endpoint);
    let endpoint = site.start(&[]);
    assert_eq!(ask(endpoint.posting(third.to_string())).await.json(), json!({"repeat": true}));
    assert_eq!(endpoint.get("/v1/machines").await.json(), json!([restarted]));
    assert_eq!(endpoint.history(&machine(1)).await, [first, third, second, restarted]);
}

#[tokio::test]
async fn a_listing_longer_than_one_piece_is_whole() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let bulky =
        |number, sequence| with(report(number, sequence, "running", "host"), "bulk", "x".repeat(50_000));
    let (fleet, history): (Vec<_>, Vec<_>) = (1..=7).map(|it| (bulky(it, 1), bulky(9, 8 - it))).unzip();
    for report in fleet.iter().chain(&history) {
        endpoint.report(report).await;
    }
    assert!(endpoint.list("/v1/machines").await == [&fleet[..], &history[..1]].concat());
    assert!(endpoint.history(&machine(9)).await == history);
}

#[tokio::test]
async fn a_full_endpoint_refuses_new_machines_and_trims_old_reports() {
    let site = Site::new();
    let endpoint = site.start(&["--max-machines", "2", "--max-reports-per-machine", "3"]);
    let running = |number, sequence| report(number, sequence, "running", "host");
    endpoint.report(&running(1, 1)).await;
    endpoint.report(&running(2, 1)).await;
    let refused = ask(endpoint.posting(running(3, 1).to_string())).await;
    refused.assert_error(503, "--max-machines");
    assert_eq!(refused.headers["retry-after"], "60");
    assert!(endpoint.get("/").await.text.contains("The endpoint is full"));

    // Neither stragglers nor the repeat of a trimmed report displace the latest.
    for sequence in [9, 2, 3, 4, 1] {
        endpoint.report(&running(1, sequence)).await;
    }
    assert_eq!(endpoint.history(&machine(1)).await, [9, 4, 1].map(|sequence| running(1, sequence)));

    let forget = || {
        endpoint
            .request(Method::DELETE, &format!("/v1/machines/{}", machine(2)))
            .bearer_auth(&endpoint.operator)
    };
    assert_eq!(ask(forget()).await.status, 204);
    ask(forget()).await.assert_error(404, "no report");
    endpoint.report(&running(3, 7)).await;
    assert_eq!(endpoint.list("/v1/machines").await, [running(1, 9), running(3, 7)]);
    assert_eq!(endpoint.history(&machine(3)).await, [running(3, 7)]);
}

#[tokio::test]
async fn retention_takes_old_reports_and_unheard_machines_but_a_repeat_keeps_one_alive() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let (alive, recent) = (report(1, 2, "ready", "finish"), report(3, 1, "running", "host"));
    for report in [&report(1, 1, "running", "host"), &alive, &report(2, 1, "failed", "server")] {
        endpoint.report(report).await;
    }
    drop(endpoint);
    let two_days = 2 * 86_400_000;
    let ageing = format!(
        "UPDATE machines SET heard = heard - {two_days}; UPDATE reports SET received = received - {two_days}"
    );
    site.database().execute_batch(&ageing).unwrap();

    let endpoint = site.start(&[]);
    endpoint.report(&alive).await;
    endpoint.report(&recent).await;
    let listed = endpoint.list("/v1/machines?contact=true").await;
    assert_eq!(listed.iter().map(|it| &it["contact"]["silent"]).collect::<Vec<_>>(), [false, true, false]);
    drop(endpoint);

    let endpoint = site.start(&["--retention", "1d"]);
    eventually("a machine has expired", async || endpoint.list("/v1/machines").await.len() == 2).await;
    assert!(!endpoint.get("/").await.text.contains("worker-2"));
    assert_eq!(endpoint.history(&machine(1)).await, [alive]);
    assert_eq!(endpoint.history(&machine(3)).await, [recent]);
}

#[tokio::test]
async fn a_vm_that_is_rolled_back_within_its_run_does_not_stay_ready() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let at = |minute: u8, report| with(report, "updated", format!("2026-01-01T12:{minute:02}:00Z"));
    let (ready, failed) = (at(2, report(1, 9, "ready", "finish")), at(30, report(1, 6, "failed", "server")));
    for report in [&at(1, report(1, 6, "running", "join")), &ready, &failed, &failed] {
        endpoint.report(report).await;
    }
    assert_eq!(endpoint.get("/v1/machines").await.json(), json!([failed]));
    assert_eq!(endpoint.history(&machine(1)).await, [ready, failed]);
}

#[tokio::test]
async fn a_flood_of_large_reports_costs_history_and_no_machines_latest() {
    let site = Site::new();
    let endpoint = site.start(&["--max-data-mib", "1"]);
    let quiet = report(1, 1, "failed", "server");
    endpoint.report(&quiet).await;
    for sequence in 1..=60 {
        endpoint.report(&with(report(2, sequence, "running", "host"), "bulk", "x".repeat(60_000))).await;
    }
    assert!(endpoint.history(&machine(2)).await.len() < 20);
    assert_eq!(endpoint.history(&machine(1)).await, [quiet]);
}
