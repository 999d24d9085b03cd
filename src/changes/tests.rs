//! The ledger and the undo. `checks::convergence_tests` has them at work under the checks.

use std::cell::Cell;

use super::*;
use crate::host::fake::Scratch;
use crate::host::{PRIVATE, PUBLIC};

thread_local! {
    /// How many more effects may happen before the work stands still, as if its process had been killed.
    pub static EFFECTS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) async fn may_be_killed() {
    match EFFECTS_LEFT.get() {
        Some(0) => {
            EFFECTS_LEFT.set(None);
            std::future::pending().await
        }
        left => EFFECTS_LEFT.set(left.map(|it| it - 1)),
    }
}

async fn apply(scratch: &Scratch, owner: &str, change: impl Into<Change>) {
    Applier::new(&scratch.host).apply(&Origin::step(owner, "test"), vec![change.into()]).await.unwrap();
}

async fn take_back(scratch: &Scratch, owner: &str) -> Vec<String> {
    Applier::new(&scratch.host).take_back(|entry| entry.owner == owner).await.unwrap()
}

#[tokio::test]
async fn what_somebody_has_edited_since_is_spared_and_said_to_be() {
    let scratch = Scratch::new();
    apply(&scratch, "a", FileChange::new("/etc/a", "ours", PUBLIC)).await;
    scratch.write("/etc/a", "theirs");
    assert!(take_back(&scratch, "a").await[0].starts_with("left /etc/a as it is"));
    assert_eq!(scratch.read("/etc/a"), "theirs");
}

#[tokio::test]
async fn lines_are_taken_out_from_among_later_ones_in_any_encoding() {
    let (scratch, path) = (Scratch::new(), "/etc/hosts");
    let files = &scratch.host.files;
    files.write(path, b"# caf\xe9", PUBLIC).unwrap();
    for line in ["\nfirst\n", "second\n"] {
        apply(&scratch, line, FileChange::lines(files, path, |text| format!("{text}{line}")).unwrap()).await;
    }
    take_back(&scratch, "\nfirst\n").await;
    assert_eq!(files.read_bytes(path).unwrap().unwrap(), b"# caf\xe9\nsecond\n");
}

#[tokio::test]
async fn a_file_that_changed_after_it_was_read_is_not_written() {
    let scratch = Scratch::new();
    let change = FileChange::lines(&scratch.host.files, "/etc/a", |_| "ours".to_owned()).unwrap();
    scratch.write("/etc/a", "theirs");
    Applier::new(&scratch.host).apply(&Origin::step("a", "test"), vec![change.into()]).await.unwrap_err();
    assert_eq!(scratch.read("/etc/a"), "theirs");
}

#[tokio::test]
async fn setting_aside_twice_keeps_both() {
    let scratch = Scratch::new();
    for content in ["first", "second"] {
        scratch.write("/etc/a", content);
        let (dir, mut changes) =
            Change::set_aside(&scratch.host.files, &["/absent".into(), "/etc/a".into()], "old");
        apply(&scratch, "a", changes.remove(0)).await;
        assert_eq!(scratch.read(&format!("{dir}/etc/a")), content);
    }
    assert_eq!(scratch.read("/var/lib/joinagent/aside/old/etc/a"), "first");
}

#[tokio::test]
async fn no_secret_is_in_the_ledger() {
    let scratch = Scratch::new();
    scratch.write("/a", "password: |\n  hunter\nheader = { X-Api-Key = 'hunter' }\n");
    apply(
        &scratch,
        "a",
        FileChange::new("/a", "auth: {password: hunter}\nHTTP_PROXY=http://u:hunter@p\n", PRIVATE),
    )
    .await;
    apply(&scratch, "b", FileChange::new("/b", "hunter", PRIVATE).secret()).await;
    assert!(!scratch.read(ledger::PATH).contains("hunter") && scratch.read(ledger::PATH).contains("+auth:"));
}

/// Nodes keep this file over upgrades: add a fixture for a new format, and never edit one.
#[test]
fn a_ledger_of_format_1_opens_whole() {
    let (scratch, stored) = (Scratch::new(), include_str!("../../tests/fixtures/changes-format-1.json"));
    scratch.write(ledger::PATH, stored);
    assert_eq!(crate::state::text(&Ledger::load(&scratch.host.files).unwrap()), stored);
}

#[tokio::test]
async fn an_earlier_releases_changes_are_recognised_and_its_fallback_goes() {
    let scratch = Scratch::new();
    for (path, text) in [
        ("/var/lib/joinagent/backups/etc/resolv.conf.1", "nameserver 192.0.2.1\n"),
        ("/etc/resolv.conf", "nameserver 192.0.2.53\nnameserver 192.0.2.1\n"),
        ("/var/lib/joinagent/backups/etc/fstab.1", "/s none swap sw\n"),
        ("/etc/fstab", "/s none swap sw,noauto\n"),
        ("/etc/systemd/network/a.network.d/50-joinagent-route.conf", "[Route]\nGateway=192.0.2.9\n"),
        ("/etc/hosts", "untouched"),
    ] {
        scratch.write(path, text);
    }
    let ledger = Ledger::load(&scratch.host.files).unwrap();
    let targets =
        Vec::from_iter(ledger.entries.iter().map(|it| it.listing.target.rsplit('/').next().unwrap()));
    assert_eq!(
        (ledger.is_complete, targets),
        (false, vec!["192.0.2.9", "50-joinagent-route.conf", "resolv.conf", "fstab"])
    );

    let mut facts = scratch.facts(crate::config::Distribution::K3s, "network: {gateway: 192.0.2.9}");
    facts.lifecycle = crate::lifecycle::Lifecycle::Member(Default::default());
    assert_eq!(
        crate::checks::testing::check("route", &facts).await.setup,
        ["took back: write /etc/resolv.conf"]
    );
    assert_eq!(scratch.read("/etc/resolv.conf"), "nameserver 192.0.2.1\n");
}
