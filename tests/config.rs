//! What the agent prints of a configuration, and of files, that hold secrets.

use std::io::Read;
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{fs, io};

fn run(files: &[(&str, &[u8])], arguments: &[&str]) -> io::Result<Output> {
    let root = tempfile::tempdir()?;
    for (path, bytes) in files {
        let path = root.path().join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, bytes)?;
    }
    let mut agent = Command::new(env!("CARGO_BIN_EXE_joinagent"));
    agent.args(arguments).env("JOINAGENT_ROOT", root.path()).current_dir(root.path()).output()
}

/// All that `config show` prints, and whether it took the file.
fn show(text: impl AsRef<[u8]>) -> io::Result<(String, bool)> {
    let output = run(&[("f", text.as_ref())], &["config", "show", "--config", "f"])?;
    Ok((String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(), output.status.success()))
}

#[test]
fn an_error_never_quotes_a_misplaced_secret() {
    let forms = [
        "cluster: @",
        "cluster:\n  token @",
        "cluster: {@}",
        "cluster: {token @}",
        "cluster: {token:@}",
        "cluster:\n  token=@: x",
        "cluster: {token: [@]}",
        "deadline: @",
        "cluster:\n  server: 'x @'",
        "@",
        "@: [a]",
        "cluster: {token: !@ x}",
        "cluster: {token: !!int @}",
        "cluster: {token: *@}",
        "cluster: {@: {a: 1, a: 2}}",
        "cluster: {@: !tag x}",
        "cluster: {@, @}",
        "cluster: {@: '${x}'}",
        "repairs: {@}",
        "repairs: {@: true}",
        "registries: {a.test: {username: u, password: ab,@}}",
        "registries: {a.test: {username: u, password: ab,@: c}}",
        "registries: {'u:@': {}}",
        "registries: {password @: x}",
        "node: {labels: {token @}}",
        "hooks: {prepare: {run: login a,@}}",
        "cluster: {join_command: 'k3s agent -s a -t@'}",
        "cluster: {join_command: 'k3s agent -s a -t ab;@'}",
        "cluster: {join_command: 'k3s agent -s a -t b --node-label token:@'}",
    ];
    let mut quoted = Vec::new();
    for (form, secret) in forms.iter().flat_map(|form| [(form, "s3cr3t0fn0shape42"), (form, "hunter")]) {
        let (message, is_accepted) = show(form.replace('@', secret)).unwrap();
        quoted
            .extend((is_accepted || message.contains(secret)).then(|| format!("{form:?} gave {message:?}")));
    }
    assert!(quoted.is_empty(), "{quoted:#?}");
}

#[test]
fn a_huge_key_is_refused_at_once() {
    for section in ["repairs", "cluster", "registries"] {
        let start = Instant::now();
        let (message, is_accepted) =
            show(format!("{section}:\n  ? {}\n  : true", "a".repeat(1_000_000))).unwrap();
        assert!(!is_accepted && message.contains("f:2: "), "{message}");
        assert!(start.elapsed() < Duration::from_secs(5), "{section} took {:?}", start.elapsed());
    }
}

#[test]
fn show_masks_what_is_passed_on_under_a_secret_name() {
    let keys = "etcd-s3-secret-key: hunter, etcd-s3-access-key: hunter, kubelet-arg: [api-key=hunter]";
    let kubelet = "staticPodURLHeader: {X-Api-Key: [hunter]}, authorization: {mode: Webhook}";
    let text =
        format!("cluster: {{extra_config: {{{keys}, token-file: /t}}}}\nnode: {{kubelet: {{{kubelet}}}}}");
    let (shown, _) = show(text).unwrap();
    assert!(
        !shown.contains("hunter") && shown.contains("token-file: /t") && shown.contains("Webhook"),
        "{shown}"
    );
}

#[test]
fn a_bundle_masks_mount_options_and_headers() {
    let fstab = "//a/b /b cifs pass=hunter,ro 0 0\n//a/c /c cifs username=u%hunter 0 0\n";
    let containerd = "[plugins.cri.registry.headers]\n  X-Api-Key = [\"hunter\"]\n";
    let files = [("etc/fstab", fstab.as_bytes()), ("etc/containerd/config.toml", containerd.as_bytes())];
    let mut text = String::new();
    let packed = run(&files, &["bundle", "--output", "-"]).unwrap().stdout;
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
    let leaks: Vec<&str> = text.lines().filter(|line| line.contains("hunter")).collect();
    assert!(leaks.is_empty() && text.contains("X-Api-Key"), "{leaks:?}");
}

/// YAML 1.2 refuses these; cloud-init and Kubernetes' own tools do not.
#[test]
fn loosely_written_yaml_is_read() {
    for text in [
        "node:\n  labels: {\n    v: 1.10\n  }\n",
        "node:\n  labels: {\n  v: 1.10\n}\n",
        "node: {\nlabels: {v: 1.10}\n}\n",
        "node:\n  labels:\n    v:\t1.10\n",
        "node:\n  labels:\n    v: '1.10'# comment\n",
        "hooks:\n  prepare:\n    run: 'a\nb'\nnode: {labels: {v: 1.10}}\n",
    ] {
        let (shown, _) = show(text).unwrap();
        assert!(shown.contains("v: '1.10'"), "{text:?} gave {shown}");
    }
}

/// The exit code of `config check` on these files, and all that it prints.
fn check(texts: &[&str], flags: &[&str]) -> io::Result<(Option<i32>, String)> {
    let files = Vec::from_iter(["a", "b"].into_iter().zip(texts.iter().map(|it| it.as_bytes())));
    let given = files.iter().flat_map(|(name, _)| ["--config", name]);
    let output = run(
        &files,
        &Vec::from_iter(["config", "check"].into_iter().chain(given).chain(flags.iter().copied())),
    )?;
    Ok((output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()))
}

const KUBEADM: &str = "cluster:\n  server: a:6443\n  token: abcdef.0123456789abcdef\n  ca_hashes: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n";

#[test]
fn check_refuses_what_cannot_join_and_the_daemons_reader_still_takes_it() {
    for (layer, said) in [
        ("cluster: {distribution: kubeadm, ca_hashes: []}", "cluster.ca_hashes - kubeadm needs it"),
        ("cluster:\n  token: nope", "b:2: cluster.token - is not of kubeadm's form"),
        ("cluster: {distribution: k3s, ca_hashes: [], token: 'K10ab::node:x'}", "the CA hash in the token"),
        ("node: {labels: {node-role.kubernetes.io/worker: ''}}", "list it under `roles`"),
        ("node:\n  kubelet:\n    maxpods: 150", "b:3: node.kubelet.maxpods - "),
        ("node: {kubelet: {kubeReserved: {memory: 1GB}}}", "expected a quantity"),
        ("cluster: {extra_config: {nodeRegistration: {criSockett: a}}}", "the nearest is `criSocket`"),
    ] {
        let (code, output) = check(&[KUBEADM, layer], &[]).unwrap();
        assert!(
            code == Some(2) && output.contains(said) && !output.contains("is valid"),
            "{layer}: {output}"
        );
        assert!(show(layer).unwrap().1, "{layer}");
    }
}

#[test]
fn check_only_warns_of_what_a_newer_kubelet_may_know() {
    let (code, output) = check(&[KUBEADM, "node: {kubelet: {maxPodsPerZone: 3}}"], &[]).unwrap();
    assert!(
        code == Some(0) && output.starts_with("warning: b:1: ") && output.contains("the nearest is"),
        "{output}"
    );
}

#[test]
fn check_takes_a_templates_layer_and_user_data_alone_or_together() {
    let layer = "cluster: {distribution: kubeadm}";
    let user_data = |config: &str| {
        format!("#cloud-config\nwrite_files: [{{path: /etc/joinagent/config.yaml, content: {config:?}}}]")
    };
    let (valid, without_pin) =
        (user_data(KUBEADM), user_data("cluster: {server: a, token: abcdef.0123456789abcdef}"));
    for (texts, flags, code, said) in [
        (&[layer][..], &[][..], 2, "--partial"),
        (&[layer], &["--partial"], 0, "is valid"),
        (&[&valid], &[], 0, "is valid"),
        (&[layer, &valid], &[], 0, "is valid"),
        (&[layer, &without_pin], &[], 2, "ca_hashes"),
        (&[&user_data("\nnode: {nam: a}")], &["--partial"], 2, "a: /etc/joinagent/config.yaml:2: node.nam"),
        (&[&format!("---\n{valid}")], &[], 2, "begin with the line #cloud-config"),
        (&["#cloud-config\nhostname: a"], &["--partial"], 2, "writes no file under /etc/joinagent"),
    ] {
        let (exit, output) = check(texts, flags).unwrap();
        assert!(exit == Some(code) && output.contains(said), "{texts:?}: {output}");
    }
}

#[test]
fn a_file_counts_on_either_side_of_the_action() {
    let files: [(&str, &[u8]); 2] = [("a", b"node: {name: from-a}"), ("b", b"deadline: 7m")];
    let output = run(&files, &["config", "--config", "a", "show", "--config", "b"]).unwrap();
    let shown = String::from_utf8_lossy(&output.stdout);
    assert!(shown.contains("from-a") && shown.contains("7m"), "{shown}");
}
