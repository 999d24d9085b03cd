use super::JoinCommandError::*;
use super::*;

#[test]
fn kubeadms_line_in_the_forms_that_it_is_pasted_in() {
    let expected = json!({"cluster": {"distribution": "kubeadm", "server": "192.0.2.1:6443", "token": "a.b", "ca_hashes": ["sha256:1"]}});
    for line in [
        "kubeadm join 192.0.2.1:6443 --token a.b --discovery-token-ca-cert-hash sha256:1 \n",
        "$ sudo -E /usr/bin/kubeadm join --token=a.b 192.0.2.1:6443 --discovery-token-ca-cert-hash='sha256:1'",
        "kubeadm join 192.0.2.1:6443 --token a.b \\  \r\n\t--discovery-token-ca-cert-hash sha256:1",
        "kubeadm join 192.0.2.1:6443 --token a.b \\ --discovery-token-ca-cert-hash \u{201c}sha256:1\u{201d}",
        "kubeadm join 192.0.2.1:6443 \u{2013}token a.b \u{2014}discovery\u{2011}token-ca-cert-hash sha256:1",
        "# from the wiki\nkubeadm join 192.0.2.1:6443\n  --token a.b\n  --discovery-token-ca-cert-hash sha256:1 # worker",
    ] {
        assert_eq!(expand(line), Ok(expected.clone()), "{line}");
    }
}

#[test]
fn the_k3s_installers_line() {
    let expected = json!({
        "cluster": {"distribution": "k3s", "server": "https://a:6443", "token": "t|t", "extra_config": {"with-node-id": true, "kubelet-arg": ["eviction-hard=memory.available<1Gi"]}},
        "node": {"labels": {"a": "1", "b": ""}, "taints": ["x:NoSchedule"]},
        "install": {"version": "server"},
    });
    let flags = "--with-node-id --node-label a=1 --node-label=b --node-taint x:NoSchedule --kubelet-arg 'eviction-hard=memory.available<1Gi'";
    for line in [
        format!("curl -sfL https://get.k3s.io | K3S_URL=https://a:6443 K3S_TOKEN='t|t' sh -s - {flags}"),
        format!(
            "curl -sfL https://get.k3s.io|sudo sh -s -- agent --server https://a:6443 --token \"t|t\" {flags}"
        ),
        format!(
            "export K3S_URL=https://a:6443; wget -qO- https://get.k3s.io | INSTALL_K3S_EXEC=\"agent {flags}\" K3S_TOKEN=t\\|t sh -"
        ),
    ] {
        assert_eq!(expand(&line), Ok(expected.clone()), "{line}");
    }
}

#[test]
fn the_agents_own_lines_install_nothing() {
    for name in ["k3s", "rke2"] {
        let expected = json!({"cluster": {"distribution": name, "server": "https://a:1", "token": "t"}, "node": {"name": "n"}});
        assert_eq!(expand(&format!("sudo {name} agent -s https://a:1 -t t --node-name=n &")), Ok(expected));
    }
    let installer = "curl -sfL https://get.rke2.io | INSTALL_RKE2_TYPE=agent INSTALL_RKE2_VERSION=v1.33.4+rke2r1 RKE2_URL=https://a:9345 RKE2_TOKEN=t sh -";
    assert_eq!(expand(installer).unwrap()["install"]["version"], "v1.33.4+rke2r1");
}

#[test]
fn a_servers_line_is_refused() {
    for line in [
        "kubeadm join a:1 --token a.b --control-plane --certificate-key 1",
        "kubeadm init",
        "k3s server --server https://a:1 --token t",
        "curl -sfL https://get.k3s.io | K3S_TOKEN=t sh -",
        "curl -sfL https://get.k3s.io | K3S_URL=https://a:1 K3S_TOKEN=t sh -s - server",
        "curl -sfL https://get.k3s.io | K3S_URL=https://a:1 K3S_TOKEN=t sh -s - --cluster-init",
        "curl -sfL https://get.rke2.io | sh -",
        "curl -sfL https://get.rke2.io | RKE2_URL=https://a:1 RKE2_TOKEN=t sh -",
    ] {
        assert!(matches!(expand(line), Err(ServerLine(_))), "{line}: {:?}", expand(line));
    }
}

#[test]
fn a_placeholder_is_refused() {
    for token in [
        "<token>",
        "<your token>",
        "${TOKEN}",
        "$TOKEN",
        "$token",
        "{{ token }}",
        "$(cat /token)",
        "`cat /token`",
        "mynodetoken",
        "K10...",
    ] {
        for line in [
            format!("k3s agent --server https://a:1 --token {token}"),
            format!("curl https://get.k3s.io | K3S_URL=https://a:1 K3S_TOKEN={token} sh -"),
        ] {
            assert!(matches!(expand(&line), Err(Placeholder(_))), "{line}: {:?}", expand(&line));
        }
    }
}

#[test]
fn nothing_else_in_a_line_is_run_or_dropped_in_silence() {
    assert_eq!(expand("swapoff -a && kubeadm join a:1 --token a.b"), Err(OtherCommand("swapoff")));
    assert_eq!(
        expand("kubeadm join a:1 --token a.b --skip-phases preflight"),
        Err(Unsupported("--skip-phases".to_owned()))
    );
    assert_eq!(expand("k3s agent --server https://a:1"), Err(Missing("token", "it with `--token`")));
    assert_eq!(expand("k3s agent --token 't"), Err(UnclosedQuote));
    assert_eq!(expand("hello"), Err(NotAJoin));
}

const K3S: &str = "K3S_URL=https://a:6443 K3S_TOKEN=t";

#[test]
fn what_has_no_effect_is_named() {
    for (line, ignored) in [
        (
            format!("curl https://get.k3s.io | INSTALL_K3S_CHANNEL=v1.31 {K3S} sh"),
            json!(["INSTALL_K3S_CHANNEL=v1.31"]),
        ),
        (
            format!("curl https://mirror.example/k3s-install.sh | {K3S} INSTALL_K3S_SKIP_START=true sh -"),
            json!(["INSTALL_K3S_SKIP_START", "the installer from mirror.example"]),
        ),
        ("kubeadm join a:1 --token a.b --v=5".to_owned(), json!(["--v"])),
    ] {
        assert_eq!(expand(&line).unwrap()["cluster"]["ignored"], ignored, "{line}");
    }
}

#[test]
fn what_plainly_means_a_join_is_accepted() {
    for (line, version) in [
        (
            format!("curl https://get.k3s.io | INSTALL_K3S_VERSION=v1.30.2%2Bk3s1 {K3S} sh -s \u{2013}"),
            json!("v1.30.2+k3s1"),
        ),
        (format!("INSTALL_K3S_SKIP_DOWNLOAD=true {K3S} ./install.sh"), Value::Null),
        (
            format!("sudo {K3S} INSTALL_K3S_EXEC=\u{201c}\u{2013}debug\u{201d} bash /opt/install.sh agent"),
            json!("server"),
        ),
        ("curl -sfL https://get.rke2.io | INSTALL_RKE2_TYPE=agent sh -".to_owned(), json!("server")),
    ] {
        assert_eq!(expand(&line).map(|it| it["install"]["version"].clone()), Ok(version), "{line}");
    }
    let text = "cluster: {server: 'a:9345', token: t, join_command: 'curl https://get.rke2.io | INSTALL_RKE2_TYPE=agent sh -'}";
    let merged =
        crate::config::merge(&[crate::config::Layer { name: String::new(), text: text.to_owned() }]).unwrap();
    assert_eq!(
        [&merged.tree["cluster"]["distribution"], &merged.tree["cluster"]["server"]],
        ["rke2", "a:9345"]
    );
}

#[test]
fn a_refusal_says_what_to_write_and_no_word_of_it_is_masked() {
    for (line, advice) in [
        ("curl https://get.k3s.io | env K3S_SERVER=https://a:1 K3S_TOKEN=t sh -", "is K3S_URL"),
        ("curl https://get.k3s.io | INSTALL_K3S_MIRROR=cn sh -", "install.url"),
        ("curl https://get.k3s.io | K3S_TOKEN=t sh -", "without K3S_URL"),
        ("k3sup join --ip 192.0.2.21", "line of k3sup; it works over SSH"),
        ("microk8s join 192.0.2.1:25000/abc", "line of microk8s"),
        (
            "curl -fL https://rancher.example/system-agent-install.sh | sudo sh -s - --worker",
            "Rancher manages",
        ),
        ("kubeadm token create --print-join-command", "paste what it prints"),
        ("kubeadm reset -f && kubeadm join a:1 --token a.b", "join --again"),
        (
            "curl https://get.rke2.io | INSTALL_RKE2_TYPE=agent sh - && systemctl start rke2-agent",
            "systemctl; leave that out, since",
        ),
        ("kubeadm join a:1 --token <token>", "`--token` holds a placeholder"),
        ("kubeadm join a:1 --token", "`--token` needs a value"),
        ("kubeadm join --token a.b", "add HOST:6443"),
        ("kubeadm join a:1", "add it with `--token`"),
    ] {
        let refusal = expand(line).unwrap_err().to_string();
        assert!(refusal.contains(advice), "{line}: {refusal}");
        assert_eq!(crate::faults::logs::mask_secrets(&refusal), refusal);
    }
}
