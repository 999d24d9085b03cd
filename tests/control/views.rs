//! The fleet as `machines`, the metrics and the page's markup show it.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Site, TLS};
use crate::samples::{machine, report};

#[tokio::test]
async fn machines_lists_the_failing_first_and_cannot_be_made_to_steer_the_terminal() {
    let site = Site::new();
    site.issue_certificate();
    let endpoint = site.start(&TLS);
    let printed = |arguments: &[&str]| {
        let output = site.machines(&endpoint, arguments);
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_eq!(printed(&["--ca-file", "ca.crt"]), (0, "no machine has reported yet\n".to_owned()));
    let mut hostile = report(3, 1, "failed", "server");
    hostile["faults"][0]["summary"] = "wipe\x1b[2J\nthe\u{9b}screen".into();
    hostile["contact"] = json!({"silent": true});
    for report in [report(1, 1, "ready", "finish"), report(2, 1, "running", "host"), hostile] {
        endpoint.report(&report).await;
    }

    let (code, table) = printed(&["--ca-file", "ca.crt"]);
    let column = |index| {
        table.lines().take(4).map(|line| line.split_whitespace().nth(index).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!((code, column(0)), (0, vec!["NODE", "worker-3", "worker-2", "worker-1"]), "{table}");
    assert_eq!(column(1), ["STATE", "failed", "running", "ready"]);
    assert!(table.contains("token-rejected: wipe [2J the screen\n"), "{table}");
    assert!(table.ends_with("\n3 in all, 1 failed, 1 running, 1 ready\n"), "{table}");
    let listed: Value = serde_json::from_str(&printed(&["--ca-file", "ca.crt", "--json"]).1).unwrap();
    assert_eq!((&listed[0]["machine"], &listed[0]["contact"]["silent"]), (&json!(machine(3)), &json!(false)));

    let (code, complaint) = printed(&[]);
    assert!(code == 1 && complaint.contains("certificate"), "{complaint}");
    site.write("data/operator-token", &endpoint.node);
    let (code, complaint) = printed(&["--ca-file", "ca.crt"]);
    assert!(
        code == 1 && complaint.contains("403 Forbidden: this route needs the operator token"),
        "{complaint}"
    );
    // The token file is absent, so that nothing could be sent even without the guard.
    let unprotected =
        site.command(&["machines", "--url", "http://192.0.2.1", "--token-file", "absent"]).output().unwrap();
    assert!(
        unprotected.status.code() == Some(2)
            && String::from_utf8_lossy(&unprotected.stderr).contains("--plain-http")
    );
}

#[tokio::test]
async fn metrics_count_machines_and_faults_and_time_each_stage_once() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let (ready, failed) = (report(0, 2, "ready", "finish"), report(1, 1, "failed", "server"));
    for report in [&report(0, 1, "waiting", "ready"), &ready, &ready, &failed] {
        endpoint.report(report).await;
    }
    let metrics = endpoint.get("/metrics").await.text;
    for line in [
        r#"machines{state="ready"} 1"#,
        r#"machines{state="failed"} 1"#,
        r#"machines{state="waiting"} 0"#,
        r#"machines_silent{state="failed"} 0"#,
        r#"faults{code="token-rejected"} 1"#,
        r#"faults{code="cni-not-ready"} 0"#,
        r#"reports_total{result="latest"} 3"#,
        r#"reports_total{result="repeat"} 1"#,
        r#"machine_slots_free 9998"#,
        r#"stage_duration_seconds_count{stage="network"} 2"#,
        r#"stage_duration_seconds_bucket{stage="ready",le="10"} 0"#,
        r#"stage_duration_seconds_bucket{stage="ready",le="30"} 1"#,
        r#"stage_duration_seconds_sum{stage="ready"} 22"#,
    ] {
        assert!(metrics.contains(&format!("\njoinagent_{line}\n")), "{line} is not in\n{metrics}");
    }
}

#[tokio::test]
async fn invented_words_cannot_break_or_swell_the_metrics_or_the_page() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    for number in 0..100 {
        let (mut report, word) = (report(number, 1, "failed", "server"), format!("a\"}} 1\n\\{number}"));
        report["faults"][0]["code"] = word.clone().into();
        report["stages"][0]["name"] = word.into();
        report["state"] = format!("state{number}").into();
        endpoint.report(&report).await;
    }
    let metrics = endpoint.get("/metrics").await.text;
    assert!(
        metrics.lines().all(|line| line.starts_with("joinagent_") || line.starts_with("# ")),
        "{metrics}"
    );
    assert!(
        metrics.contains(r#"joinagent_stage_duration_seconds_count{stage="a\"} 1\n\\0"} 1"#),
        "{metrics}"
    );
    for series in ["machines{state=", "faults{code=", "stage_duration_seconds_count{stage="] {
        assert!(metrics.contains(&format!("joinagent_{series}\"other\"}} 84\n")), "{series}: {metrics}");
    }
    let page = endpoint.get("/").await.text;
    assert!(page.matches("<details").count() == 50 && page.contains("Not shown: 50 machines"));
}

#[tokio::test]
async fn a_large_group_is_cut_short_and_paged_but_an_open_machine_stays() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    endpoint.report(&report(999, 1, "failed", "server")).await;
    join_all((0..120).map(async |number| endpoint.report(&report(number, 1, "ready", "finish")).await)).await;
    let shown = async |query: &str| {
        let page = endpoint.get(&format!("/?{query}")).await.text;
        let names = page.split(r#"class="name" title="worker-"#).skip(1);
        names.map(|rest| rest.split('"').next().unwrap().parse().unwrap()).collect::<Vec<usize>>()
    };
    assert_eq!(shown("").await, [999, 0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(shown(&format!("open={}", machine(77))).await, [999, 0, 1, 2, 3, 4, 5, 6, 7, 77]);
    assert_eq!(shown("group=ready").await, Vec::from_iter(0..100));
    assert_eq!(shown("state=ready&skip=100").await, Vec::from_iter(100..120));
    assert_eq!(shown("group=ready&skip=18446744073709551615").await, Vec::from_iter(20..120));
    assert_eq!(shown("q=TOKEN+worker").await, [999]);
    assert!(shown("state=silent").await.is_empty());
}

#[tokio::test]
async fn ready_machines_whose_pods_cannot_talk_stand_apart() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    for (number, result) in ["ok", "broken", "unknown"].into_iter().enumerate() {
        let mut report = report(number, 1, "ready", "finish");
        report["pod_network"] = json!({"result": result, "reason": format!("because it is {result}")});
        endpoint.report(&report).await;
    }
    let page = endpoint.get("/").await.text;
    let (isolated, ready) =
        page.split_once("their pods cannot talk").unwrap().1.split_once("</section>").unwrap();
    assert!(isolated.contains("worker-1") && isolated.contains("because it is broken"), "{page}");
    assert!(ready.contains("worker-0") && ready.contains("worker-2"), "{page}");
    assert!(endpoint.get("/metrics").await.text.contains("\njoinagent_pod_network{result=\"broken\"} 1\n"));
}

#[tokio::test]
async fn machines_filters_shows_warnings_and_history_and_forget_takes_one_machine() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let printed = |verb, arguments: &[&str]| {
        let output = site.ask(verb, &endpoint, arguments);
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let mut successor = report(2, 1, "ready", "finish");
    (successor["node"], successor["warnings"]) = ("worker-1".into(), json!([{"code": "config-changed"}]));
    for report in [
        report(1, 1, "running", "host"),
        report(1, 2, "failed", "server"),
        successor,
        report(10, 1, "failed", "join"),
    ] {
        endpoint.report(&report).await;
    }
    let table = printed("machines", &["worker-1"]).1;
    let lines = Vec::from_iter(table.lines());
    assert!(
        lines[1].ends_with("(a newer machine has this name)")
            && lines[2].ends_with("warnings: config-changed")
            && lines[3].starts_with("worker-10"),
        "{table}"
    );
    assert!(printed("machines", &["401", "unauthorized"]).1.ends_with("\n1 of 3, 1 failed\n"));
    assert_eq!(printed("machines", &["--state", "idle"]).1, "no machine matches\n");
    assert_eq!(printed("machines", &["--state", "idle", "--json"]).1, "[]\n");
    let history = printed("machines", &["--history", "worker-1"]).1;
    for line in [
        "2026-01-01T12:00:00Z  running at host\n",
        "  fault token-rejected: 192.0.2.10",
        "  repaired swap-enabled",
        &machine(2),
    ] {
        assert!(history.contains(line), "{line} is not in\n{history}");
    }

    let (code, complaint) = printed("forget", &["worker-1"]);
    assert!(code == 2 && complaint.contains(&machine(1)) && complaint.contains(&machine(2)), "{complaint}");
    assert_eq!([&machine(1), "worker-10", "worker-10"].map(|it| printed("forget", &[it]).0), [0, 0, 1]);
    assert_eq!(
        endpoint.list("/v1/machines").await[..].iter().map(|it| &it["machine"]).collect::<Vec<_>>(),
        [&machine(2)]
    );
}

#[tokio::test]
async fn a_destroyed_vm_counts_in_no_fault_and_the_example_alerts_name_real_metrics() {
    let site = Site::new();
    site.start(&[]).report(&report(1, 1, "failed", "server")).await;
    site.age([machine(1)], 10);
    let endpoint = site.start(&[]);
    let (page, metrics) = (endpoint.get("/").await.text, endpoint.get("/metrics").await.text);
    assert!(page.contains("<title>Fleet") && page.contains("group-silent.token-rejected"), "{page}");
    for line in [r#"faults{code="token-rejected"} 0"#, r#"faults_silent{code="token-rejected"} 1"#] {
        assert!(metrics.contains(line), "{line} is not in\n{metrics}");
    }
    let rules = include_str!("../../packaging/prometheus/alerts.yaml");
    let names = Vec::from_iter(rules.split([' ', '(', '{']).filter(|it| it.starts_with("joinagent_")));
    assert!(
        names.len() > 4 && names.iter().all(|it| metrics.contains(&format!("# TYPE {it} "))),
        "{names:?}"
    );
}
