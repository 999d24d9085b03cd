//! Reports that have to wait: for a configuration, for the other end, or over a reboot.

use super::*;
use crate::host::STATE_DIR;
use crate::report::web::spool::PATH;

/// As version 0.1.0 leaves it. Never make it anew: add one for each new format.
const FORMAT_1: &str = include_str!("../../../../tests/fixtures/queue-format-1.jsonl");

/// A machine that has left three reports on its disk, and an endpoint that is up from now on.
async fn left_behind() -> (Bench, Server, String) {
    let bench = Bench::paced(QUICK);
    let (server, keys) = bench.server("", |_| status(204)).await;
    let config = format!("control: {keys}");
    bench.configure(&config);
    bench.reach_three_stages();
    bench.outbox().save().await;
    (bench, server, config)
}

async fn deliver_after_restart(bench: Bench, machine: &'static str, config: &str) {
    let bench = bench.restart_as(machine);
    // Before the settings are known, nothing may be thrown away.
    bench.outbox().save().await;
    assert!(bench.scratch.host.files.exists(PATH));
    bench.reach(Stage::Config);
    bench.configure(config);
    bench.beside(until(|| bench.is_delivered())).await;
    bench.outbox().save().await;
    assert!(!bench.scratch.host.files.exists(PATH));
}

#[tokio::test]
async fn stages_from_before_the_configuration_wait_in_memory() {
    let bench = Bench::paced(QUICK);
    bench.reach_three_stages();
    bench.reach(Stage::Identity);
    bench.outbox().save().await;
    let server = bench.control(|_| status(204)).await;
    bench.beside(until(|| bench.is_delivered())).await;
    bench.outbox().save().await;
    assert_eq!((sequences(&server), bench.scratch.host.files.exists(STATE_DIR)), (vec![1, 2, 3], false));
}

#[tokio::test]
async fn reports_outlive_a_restart_in_a_private_file() {
    let (bench, server, config) = left_behind().await;
    assert_eq!((bench.scratch.mode(STATE_DIR), bench.scratch.mode(PATH)), (0o700, 0o600));
    deliver_after_restart(bench, "machine", &config).await;
    assert_eq!(sequences(&server), [1, 2, 3, 4]);
}

#[test]
fn a_queue_of_the_first_format_opens_whole() {
    let bench = Bench::new("");
    bench.scratch.write(PATH, FORMAT_1);
    let bench = bench.restart_as("4c4c4544-0042-3510-8057-b4c04f4e3732");
    // Nothing is sent: the sinks do not run.
    bench.configure(
        "control: {url: 'https://control.example.com'}\n\
         report: {webhooks: [{url: 'https://hooks.example.com/nodes'}]}",
    );
    let entries = bench.outbox().queue.borrow().undelivered().unwrap();
    let saved = FORMAT_1.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["document"].take());
    assert_eq!(Vec::from_iter(saved), Vec::from_iter(entries.iter().map(|it| &*it.document)));
    assert_eq!(Vec::from_iter(entries.iter().map(|it| it.is_milestone)), [true, false, true]);
    let served = |key: String| Vec::from_iter(entries.iter().map(|it| it.done.contains(&key)));
    assert_eq!(
        Vec::from_iter(bench.outbox().destinations.borrow().iter().map(|it| served(it.key()))),
        [[true, false, false], [false, true, false]]
    );
}

#[tokio::test]
async fn a_clone_does_not_send_its_parents_reports() {
    let (bench, server, config) = left_behind().await;
    deliver_after_restart(bench, "clone", &config).await;
    assert_eq!(sequences(&server), [4]);
}

#[tokio::test]
async fn damage_or_a_newer_format_costs_only_those_lines() {
    let (bench, server, config) = left_behind().await;
    let text = bench.scratch.read(PATH).replacen("\"format\":1", "\"format\":2", 1);
    let damaged = [b"\0\xff\n", &text.as_bytes()[..text.len() - 20]].concat();
    bench.scratch.host.files.write(PATH, damaged, 0o600).unwrap();
    deliver_after_restart(bench, "machine", &config).await;
    assert_eq!(sequences(&server), [2, 4]);
}

#[tokio::test]
async fn after_a_restart_each_destination_gets_only_what_it_lacks() {
    let (bench, (is_up, reply)) = (Bench::paced(QUICK), down_until_told());
    let (endpoint, control) = bench.server("", |_| status(204)).await;
    let (hook, webhook) = bench.server("/unguessable", reply).await;
    let config = format!("control: {control}\nreport: {{webhooks: [{webhook}]}}");
    bench.configure(&config);
    bench.reach_three_stages();
    let is_saved = || bench.scratch.host.files.peek(PATH).is_some_and(|text| !text.contains("\"done\":[]"));
    bench.beside(until(is_saved)).await;
    assert!(!bench.scratch.read(PATH).contains("unguessable"));
    is_up.store(true, Ordering::Relaxed);
    deliver_after_restart(bench, "machine", &config).await;
    assert_eq!(sequences(&endpoint), [1, 2, 3, 4]);
    assert!(sequences(&hook).ends_with(&[1, 2, 3, 4]));
}

#[tokio::test]
async fn a_disk_that_cannot_be_written_costs_no_report() {
    let bench = Bench::paced(QUICK);
    bench.scratch.write(STATE_DIR, "a file in the directory's place");
    let server = bench.control(|_| status(204)).await;
    bench.reach_three_stages();
    bench.outbox().save().await;
    bench.beside(until(|| bench.is_delivered())).await;
    assert_eq!(sequences(&server), [1, 2, 3]);
}
