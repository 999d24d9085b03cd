//! An endpoint that is full of machines, or whose disk is.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::Value;

use crate::harness::{Endpoint, Site, ask, eventually};
use crate::samples::{machine, report};

fn bulky(number: usize, sequence: usize) -> Value {
    let mut report = report(number, sequence, "running", "host");
    report["bulk"] = "x".repeat(30_000).into();
    report
}

/// About 18 MiB.
async fn flood(endpoint: &Endpoint, after_each: impl Fn()) {
    for sequence in 1..=30 {
        join_all((0..20).map(async |number| endpoint.report(&bulky(number, sequence)).await)).await;
        after_each();
    }
}

#[tokio::test]
async fn at_the_cap_the_machine_that_has_been_silent_longest_makes_way() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    for number in 1..=3 {
        endpoint.report(&report(number, 1, "failed", "server")).await;
    }
    drop(endpoint);
    site.age([machine(1)], 10);
    site.age([machine(2)], 20);
    let endpoint = site.start(&["--max-machines", "3"]);
    for (new, left) in [(4, [1, 3, 4]), (5, [3, 4, 5])] {
        endpoint.report(&report(new, 1, "failed", "server")).await;
        assert_eq!(endpoint.list("/v1/machines").await, left.map(|it| report(it, 1, "failed", "server")));
    }
    ask(endpoint.posting(report(6, 1, "failed", "server").to_string()))
        .await
        .assert_error(503, "--max-machines");
    assert!(site.read("log").contains("new machines are refused"));
    assert!(endpoint.get("/metrics").await.text.contains("\njoinagent_machines_displaced_total 2\n"));
}

#[tokio::test]
async fn the_limit_covers_the_log_and_holds_after_it_is_lowered() {
    let site = Site::new();
    let size = || {
        ["", "-wal", "-shm"]
            .map(|it| site.path(&format!("data/reports.db{it}")).metadata().map_or(0, |it| it.len()))
            .iter()
            .sum::<u64>()
    };
    let endpoint = site.start(&["--max-data-mib", "8"]);
    flood(&endpoint, || assert!(size() <= 8 << 20, "{} bytes", size())).await;
    assert!(size() > 6 << 20);
    drop(endpoint);
    let endpoint = site.start(&["--max-data-mib", "2"]);
    assert_eq!(
        Vec::from_iter(endpoint.list("/v1/machines").await.iter().map(|it| &it["sequence"])),
        [30; 20]
    );
    assert!(size() <= 2 << 20, "{} bytes", size());
}

/// Its data directory is a real volume of 8 MiB, in a mount namespace. Also returns the way to it from outside.
fn on_a_small_volume(site: &Site) -> (Endpoint, PathBuf) {
    drop(site.start(&[]));
    let serve = site.serve(&["--silent-after", "2s"]);
    let script =
        "cp data/*-token . && mount -t tmpfs -o size=8m tmpfs data && cp *-token data && exec \"$@\"";
    let mut confined = Command::new("unshare");
    confined
        .args(["--map-root-user", "--mount", "sh", "-c", script, "sh"])
        .arg(serve.get_program())
        .args(serve.get_args());
    confined
        .current_dir(site.path(""))
        .stdout(Stdio::piped())
        .stderr(fs::File::create(site.path("log")).unwrap());
    let endpoint = site.try_start(&mut confined).unwrap_or_else(|_| panic!("{}", site.read("log")));
    let volume = format!("/proc/{}/cwd/data", endpoint.process.id()).into();
    (endpoint, volume)
}

#[tokio::test]
async fn its_own_data_never_fills_a_volume_that_is_smaller_than_the_limit() {
    let site = Site::new();
    let (endpoint, volume) = on_a_small_volume(&site);
    flood(&endpoint, || fs::write(volume.join("other"), [1; 100_000]).unwrap()).await;
    assert_eq!(endpoint.history(&machine(0)).await.last(), Some(&bulky(0, 30)));
}

#[tokio::test]
async fn a_volume_that_others_fill_is_named_on_every_view_and_it_recovers_by_itself() {
    let site = Site::new();
    let (endpoint, volume) = on_a_small_volume(&site);
    endpoint.report(&report(1, 1, "running", "host")).await;
    fs::write(volume.join("other"), vec![1; 8 << 20]).unwrap_err();
    ask(endpoint.posting(bulky(1, 2).to_string())).await.assert_error(503, "disk is full");

    let status = async |path| ask(endpoint.request(Method::GET, path)).await.status;
    assert_eq!((status("/healthz").await, status("/livez").await), (503, 200));
    eventually("its silence would have begun", async || {
        endpoint.list("/v1/machines?contact=true").await[0]["contact"]["seconds_ago"].as_u64() > Some(3)
    })
    .await;
    let (page, metrics) = (endpoint.get("/").await.text, endpoint.get("/metrics").await.text);
    assert!(page.contains("cannot store reports") && !page.contains("section-Silent"), "{page}");
    assert!(
        metrics.contains("\njoinagent_refusing_reports 1\n") && metrics.contains("{result=\"failed\"} 1\n"),
        "{metrics}"
    );
    assert!(String::from_utf8_lossy(&site.machines(&endpoint, &[]).stderr).contains("cannot store reports"));

    fs::remove_file(volume.join("other")).unwrap();
    eventually("it has recovered", async || status("/healthz").await == 200).await;
    endpoint.report(&bulky(1, 2)).await;
    assert_eq!(
        ["reports cannot be stored", "stored again"].map(|it| site.read("log").matches(it).count()),
        [1, 1]
    );
}
