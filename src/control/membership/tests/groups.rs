use serde_json::json;

use super::super::groups::{Group, GroupsFile, parse};
use crate::config::Layer;
use crate::control::inventory::Vm;

const ALL: &[&str] = &["pool", "tag", "label"];

fn groups(text: &str, selectors: &[&str]) -> Result<Vec<Group>, String> {
    parse(&Layer { name: "groups.yaml".to_owned(), text: text.to_owned() }, selectors)
        .map_err(|it| it.to_string())
}

#[test]
fn every_selector_of_a_group_has_to_hold() {
    let vm = Vm {
        name: Some("GPU-7".to_owned()),
        pool: Some("2024".to_owned()),
        tags: vec!["k8s".to_owned(), "gpu".to_owned()],
        labels: [("pool".to_owned(), "a".to_owned())].into(),
        ..Vm::default()
    };
    for (selectors, is_admitted) in [
        ("pool: 2024, tag: [K8s, gpu], label: pool=a, name: 'gpu-*'", true),
        ("label: pool", true),
        ("pool: 2024, tag: [k8s, ssd]", false),
        ("pool: other, name: '*'", false),
        ("label: pool=b", false),
        ("name: gpu", false),
    ] {
        assert_eq!(
            groups(&format!("- match: {{{selectors}}}"), ALL).unwrap()[0].admits(&vm),
            is_admitted,
            "{selectors}"
        );
    }
}

#[test]
fn a_groups_settings_keep_their_text_and_the_kubelets_their_types() {
    let text = "- match: {name: a}\n  config: {node: {labels: {v: 1.10}, kubelet: {maxPods: 50, failSwapOn: false}}}";
    let expected =
        json!({"node": {"labels": {"v": "1.10"}, "kubelet": {"maxPods": 50, "failSwapOn": false}}});
    assert_eq!(groups(text, ALL).unwrap()[0].config, expected);
}

#[test]
fn an_error_names_file_and_line_and_quotes_no_secret() {
    let first = "- match: {name: a}\n- match:\n    name: b\n";
    for (rest, line, cause) in [
        ("    label: a=b", 4, "match takes the keys pool, tag, name"),
        ("    pool: []", 4, "needs one value"),
        ("    pool: ${POOL}", 4, "needs a text"),
        ("  hunter2: x", 4, "unknown key"),
        ("  roles: [control-plane]", 4, "none of control-plane"),
        ("  roles: [a/b]", 4, "a role is a word"),
        ("  config:\n    cluster:\n      token: hunter2", 6, "cannot be set for a group"),
        ("  config:\n    node:\n      lables: {}", 6, "`labels`"),
        (
            "  config:\n    node:\n      labels:\n        node-role.kubernetes.io/worker: ''",
            7,
            "under `roles`",
        ),
        ("  config: [", 4, "ends early"),
        ("- roles: [worker]", 4, "match takes the keys"),
        ("- match: {}", 4, "match takes the keys"),
    ] {
        let error = groups(&format!("{first}{rest}"), &["pool", "tag"]).err().unwrap();
        assert!(
            error.starts_with(&format!("groups.yaml:{line}: "))
                && error.contains(cause)
                && !error.contains("hunter"),
            "{error}"
        );
    }
}

#[test]
fn a_bad_or_half_written_edit_keeps_the_old_groups() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("groups.yaml");
    std::fs::write(&path, "\u{feff}- match: {name: a}\r\n").unwrap();
    let file = GroupsFile::load(&path, ALL).unwrap();
    for (text, is_good, count) in [("", false, 1), ("- match: {nme: a}", false, 1), ("[]", true, 0)] {
        std::fs::write(&path, text).unwrap();
        assert_eq!((file.reload().is_ok(), file.groups().len()), (is_good, count), "{text}");
    }
}
