//! The example configuration that the packages carry.

// The helper is test code too, though clippy knows only the tests themselves.
#![allow(clippy::unwrap_used)]

use std::process::Command;

use serde_json::Value;

const EXAMPLE: &str = include_str!("../packaging/config.example.yaml");

fn accepted_settings(text: &str) -> Value {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("config.yaml");
    std::fs::write(&file, text).unwrap();
    let config = |action| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_joinagent"));
        command.env("JOINAGENT_ROOT", root.path()).args(["config", action, "--json", "--config"]).arg(&file);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    config("check");
    serde_json::from_slice(&config("show")).unwrap()
}

#[test]
fn the_example_is_valid_as_it_stands() {
    assert_eq!(accepted_settings(EXAMPLE)["cluster"]["token_file"], "/etc/joinagent/token");
}

#[test]
fn the_example_is_valid_with_every_setting_switched_on() {
    // Prose has exactly one space after its #.
    let is_prose = |rest: &str| rest.starts_with(' ') && !rest.starts_with("  ");
    let lines =
        EXAMPLE.lines().map(|line| line.strip_prefix('#').filter(|rest| !is_prose(rest)).unwrap_or(line));
    let lines: Vec<_> = lines.collect();
    // `ca_hashes` is kubeadm's, and `install` is not.
    for (distribution, foreign) in [("k3s", ["ca_hashes", "sha256"].as_slice()), ("kubeadm", &["install:"])] {
        let own = lines.iter().filter(|line| !foreign.iter().any(|word| line.contains(word)));
        let text = own.copied().collect::<Vec<_>>().join("\n");
        let settings =
            accepted_settings(&text.replace("distribution: k3s", &format!("distribution: {distribution}")));
        assert_eq!(settings["cluster"]["distribution"], distribution);
        assert_eq!(settings["node"]["kubelet"]["maxPods"], 150);
    }
}
