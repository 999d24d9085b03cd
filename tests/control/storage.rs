//! What is on disk: after a crash, from another version, or damaged.

use std::cell::RefCell;
use std::fs;
use std::process::{Command, Stdio};

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Site, ask, eventually};
use crate::samples::{machine, report};

/// Written by version 0.1.0. Never make it anew: add one for each new format.
fn format_1() -> Vec<u8> {
    fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/control-format-1.db")).unwrap()
}

#[tokio::test]
async fn no_acknowledged_report_is_missing_after_kill_9() {
    let site = Site::new();
    let acknowledged = RefCell::new(Vec::new());
    for round in 1..=3 {
        let endpoint = &site.start(&["--max-reports-per-machine", "9999"]);
        let sender = async |number| {
            for sequence in round * 10_000..round * 10_000 + 3000 {
                let sent = report(number, sequence, "running", "host");
                let Ok(answer) = endpoint.posting(sent.to_string()).send().await else { return };
                assert_eq!(answer.status(), 200);
                acknowledged.borrow_mut().push((number, sent));
                // At once, and with fifteen other reports under way.
                if acknowledged.borrow().len() == round * 150 {
                    kill(Pid::from_raw(endpoint.process.id() as i32), Signal::SIGKILL).unwrap();
                }
            }
            panic!("the endpoint was never killed");
        };
        join_all((0..16).map(sender)).await;
    }
    let endpoint = site.start(&[]);
    let histories = join_all((0..16).map(async |number| endpoint.history(&machine(number)).await)).await;
    let acknowledged = acknowledged.into_inner();
    assert!(acknowledged.len() >= 450);
    for (number, sent) in acknowledged {
        assert!(histories[number].contains(&sent), "report {} of machine {number} is lost", sent["sequence"]);
    }
}

#[tokio::test]
async fn a_report_that_cannot_be_written_is_not_acknowledged() {
    let site = Site::new();
    // A limit on the size of files stands in for a full disk.
    let serve = site.serve(&[]);
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 400; exec \"$@\"", "sh"])
        .arg(serve.get_program())
        .args(serve.get_args());
    let endpoint = site
        .try_start(limited.current_dir(site.path("")).stdout(Stdio::piped()).stderr(Stdio::null()))
        .unwrap();
    let mut stored = Vec::new();
    let refusal = loop {
        let sent = report(stored.len(), 1, "running", "host");
        match ask(endpoint.posting(sent.to_string())).await {
            answer if answer.status == 200 && stored.len() < 500 => stored.push(sent),
            answer => break answer,
        }
    };
    refusal.assert_error(503, "the database failed");
    ask(endpoint.request(reqwest::Method::GET, "/healthz")).await.assert_error(503, "cannot store");
    assert!(!stored.is_empty() && endpoint.list("/v1/machines").await == stored);
    assert!(!endpoint.get("/").await.text.contains(&machine(stored.len())));
    drop(endpoint);
    assert_eq!(site.start(&[]).list("/v1/machines").await, stored);
}

#[tokio::test]
async fn a_database_of_the_first_format_opens() {
    let site = Site::new();
    site.write("data/reports.db", format_1());
    let endpoint = site.start(&["--retention", "500y", "--silent-after", "1s"]);
    let states =
        async |path: &str| endpoint.list(path).await.iter().map(|it| it["state"].clone()).collect::<Vec<_>>();
    assert_eq!(states("/v1/machines").await, ["ready", "failed"]);
    assert_eq!(states("/v1/machines/one/reports").await, ["running", "ready"]);
    let mut straggler = endpoint.history("one").await.remove(0);
    straggler["sequence"] = 0.into();
    endpoint.report(&straggler).await;
    assert_eq!(states("/v1/machines").await, ["ready", "failed"]);
    let silent = "joinagent_machines_silent{state=\"failed\"} 1";
    eventually("its machine is silent", async || endpoint.get("/metrics").await.text.contains(silent)).await;
}

#[test]
fn a_newer_foreign_or_damaged_database_is_named_and_left_alone() {
    let edited = |sql: &str| {
        let site = Site::new();
        site.write("data/reports.db", format_1());
        site.database().execute_batch(sql).unwrap();
        fs::read(site.path("data/reports.db")).unwrap()
    };
    let mut overwritten = format_1();
    overwritten[3 * 4096..4 * 4096].fill(0x5a);
    for (content, complaint) in [
        (edited("PRAGMA user_version = 2"), "has format 2"),
        (edited("PRAGMA application_id = 0; PRAGMA user_version = 0"), "not a database of joinagent-control"),
        (edited("UPDATE reports SET document = 'lost'"), "is damaged"),
        ("some notes\n".repeat(100).into_bytes(), "is damaged"),
        (format_1()[..3 * 4096].to_vec(), "is damaged"),
        (overwritten, "is damaged"),
    ] {
        let site = Site::new();
        site.write("data/reports.db", &content);
        let (code, log) = site.refusal(&[]);
        assert!(
            code == 1 && log.contains("data/reports.db") && log.contains(complaint),
            "{complaint}: {log}"
        );
        assert!(
            fs::read(site.path("data/reports.db")).unwrap() == content,
            "{complaint}: the file was changed"
        );
    }
}
