//! Edits of the runtime's files. `cat` stands in for `containerd config dump`; the lab runs the real one.

use crate::checks::testing::*;
use crate::distro::read_yaml;
use crate::facts::{Cache, HeadStart};
use crate::runtime::config::MAIN_FILE;

const CRI: &str = "plugins.\"io.containerd.grpc.v1.cri\"";
const REGISTRIES: &str = "
registries:
  docker.io: {mirrors: ['https://mirror.test:5000']}
  mirror.test:5000: {username: pull, password: 'a \"quoted\" one', ca_file: /ca.pem}
";

fn with_containerd(config_toml: &str, config: &str) -> (Scratch, Facts) {
    let scratch = Scratch::new();
    scratch.program("containerd", "! grep -q refused \"$2\" && cat \"$2\"");
    scratch.write(MAIN_FILE, config_toml);
    scratch.write("/ca.pem", &Authority::new("ca", None).pem());
    let mut facts = scratch.facts(Kubeadm, config).knowing(ServerFacts::sample());
    facts.cache = Cache::new(Some(HeadStart::Take), Default::default());
    (scratch, facts)
}

#[tokio::test]
async fn the_driver_is_set_in_each_format_and_comments_stay() {
    for (version, plugin) in [(2, CRI), (3, "plugins.'io.containerd.cri.v1.runtime'")] {
        let runc = format!("{plugin}.containerd.runtimes.runc");
        let text = format!(
            "# own\nversion = {version}\n[{runc}]\nruntime_type = 'io.containerd.runc.v2'\n[{runc}.options]\nSystemdCgroup = false # why\n"
        );
        let (scratch, mut facts) = with_containerd(&text, "");
        assert_repairs("containerd settings", Code::CgroupDriverMismatch, &scratch, &mut facts).await;
        assert_eq!(scratch.read(MAIN_FILE), text.replace("false", "true"));
        assert!(scratch.host.files.exists(&crate::state::notes::restart("containerd.service")));
    }
}

#[tokio::test]
async fn only_cri_leaves_the_disabled_plugins() {
    let (scratch, mut facts) = with_containerd(
        "version = 2\ndisabled_plugins = [\"io.x.zfs\", \"io.containerd.grpc.v1.cri\"]\n",
        "",
    );
    assert_repairs("containerd settings", Code::CriDisabled, &scratch, &mut facts).await;
    assert_eq!(scratch.read(MAIN_FILE), "version = 2\ndisabled_plugins = [\"io.x.zfs\"]\n");
}

#[tokio::test]
async fn a_broken_file_is_named_by_line_and_rebuilt_on_request() {
    let (scratch, mut facts) = with_containerd("version = 2\n[grpc]\n[grpc]\n", "");
    assert!(
        check("containerd settings", &facts).await.faults[0]
            .summary
            .starts_with("/etc/containerd/config.toml:3: ")
    );
    assert_repairs("containerd settings", Code::RuntimeConfigInvalid, &scratch, &mut facts).await;
    assert_eq!(
        scratch.read("/var/lib/joinagent/backups/etc/containerd/config.toml.1"),
        "version = 2\n[grpc]\n[grpc]\n"
    );
}

#[tokio::test]
async fn an_edit_that_containerd_refuses_is_not_made() {
    let text = "version = 2\ndisabled_plugins = [\"cri\"]\n";
    let (scratch, facts) = with_containerd(text, "");
    scratch.program("containerd", "grep -q cri \"$2\" && cat \"$2\"");
    let report = check("containerd settings", &facts).await;
    assert!(report.faults[0].evidence[0].contains("containerd refused the edit"), "{report:?}");
    assert_eq!(
        (scratch.read(MAIN_FILE).as_str(), scratch.host.files.list("/etc/containerd").len()),
        (text, 1)
    );
}

#[tokio::test]
async fn debians_cni_directory_gives_way_to_the_usual_one() {
    let (scratch, mut facts) =
        with_containerd(&format!("version = 2\n[{CRI}.cni]\nbin_dir = \"/usr/lib/cni\"\n"), "");
    assert_repairs("containerd settings", Code::CniNotReady, &scratch, &mut facts).await;
    assert!(scratch.read(MAIN_FILE).ends_with("bin_dir = \"/opt/cni/bin\"\n"));
}

#[tokio::test]
async fn mirrors_join_the_users_own_and_go_again_when_they_are_removed() {
    let (scratch, mut facts) = with_containerd("version = 2\n", REGISTRIES);
    let (path, own) = (
        "/etc/containerd/certs.d/docker.io/hosts.toml",
        "# own\n[host.\"https://own.test\"]\nskip_verify = true\n",
    );
    scratch.write(path, own);
    assert_repairs("registries", Code::ImagePullFailed, &scratch, &mut facts).await;
    check("registry directory", &facts).await;
    assert!(scratch.read(MAIN_FILE).contains("config_path = \"/etc/containerd/certs.d\""));
    let hosts: toml_edit::DocumentMut = scratch.read(path).parse().unwrap();
    let mirror = &hosts["host"]["https://mirror.test:5000"];
    assert_eq!(
        (mirror["ca"][0].as_str(), mirror["header"]["Authorization"].as_str()),
        (Some("/ca.pem"), Some("Basic cHVsbDphICJxdW90ZWQiIG9uZQ=="))
    );
    assert_eq!(scratch.mode(path), 0o600);
    check("registries", &scratch.facts(Kubeadm, "")).await;
    assert_eq!([scratch.read(path), scratch.read(MAIN_FILE)], [own, "version = 2\n"]);
}

#[tokio::test]
async fn old_style_settings_are_not_combined_with_a_config_path() {
    for table in ["mirrors.\"docker.io\"", "configs.\"a.test\".tls"] {
        let text = format!("version = 2\n[{CRI}.registry.{table}]\nkey = 1\n");
        let (scratch, facts) = with_containerd(&text, REGISTRIES);
        let report = check("registry directory", &facts).await;
        assert_eq!(
            (report.faults.len(), report.warnings[0].code, scratch.read(MAIN_FILE)),
            (0, Code::ImagePullFailed, text)
        );
    }
}

#[tokio::test]
async fn k3s_gets_the_same_in_registries_yaml() {
    let (scratch, _) = with_containerd("", "");
    let path = "/etc/rancher/k3s/registries.yaml";
    scratch.write(
        path,
        "# own\nmirrors:\n  docker.io:\n    endpoint: [https://own.test]\n    rewrite: {a: b}\n",
    );
    assert_repairs("registries", Code::ImagePullFailed, &scratch, &mut scratch.facts(K3s, REGISTRIES)).await;
    let expected = serde_json::json!({
        "mirrors": {"docker.io": {"endpoint": ["https://mirror.test:5000", "https://own.test"], "rewrite": {"a": "b"}}},
        "configs": {"mirror.test:5000": {"auth": {"username": "pull", "password": "a \"quoted\" one"}, "tls": {"ca_file": "/ca.pem"}}},
    });
    assert_eq!(serde_json::Value::Object(read_yaml(&scratch.host.files, path).unwrap()), expected);
    assert!(scratch.read(path).starts_with("# own\n"));
}

#[tokio::test]
async fn a_drop_in_is_not_tried_out_where_it_would_be_imported() {
    let (scratch, facts) = with_containerd("version = 2\nimports = ['conf.d/*']\n", "");
    scratch.write("/etc/containerd/conf.d/a", "disabled_plugins = ['cri']\n");
    scratch.program("containerd", "ls -A etc/containerd/conf.d >> listed; cat \"$2\"");
    assert_eq!(check("containerd settings", &facts).await.repairs.len(), 1);
    assert!(scratch.read("/listed").lines().all(|name| name == "a"));
}

#[tokio::test]
async fn only_the_registries_file_that_k3s_reads_is_judged() {
    for (broken, faults) in [("/etc/rancher/k3s/registries.yaml", 0), ("/own.yaml", 1)] {
        let scratch = Scratch::new();
        scratch.write(broken, "a: [");
        let facts = scratch.facts(K3s, "cluster: {extra_config: {private-registry: /own.yaml}}");
        assert_eq!(check("registries", &facts).await.faults.len(), faults, "{broken}");
    }
}

#[tokio::test]
async fn odd_text_stays_text_in_both_formats() {
    let (user, ca) = ("a\nb: \"c\" \\n %i $d #", "/a \"b\" 'c'\\n %i $d #.pem");
    let config =
        serde_json::json!({"registries": {"a.test": {"username": user, "password": "0x1F", "ca_file": ca}}});
    let (scratch, facts) = with_containerd("version = 2\n", &config.to_string());
    scratch.write(ca, &scratch.read("/ca.pem"));
    scratch.write("/etc/containerd/certs.d/a.test/hosts.toml", "ca = '/own.pem'");
    check("registries", &facts).await;
    let hosts: toml_edit::DocumentMut =
        scratch.read("/etc/containerd/certs.d/a.test/hosts.toml").parse().unwrap();
    assert_eq!([0, 1].map(|it| hosts["ca"][it].as_str()), [Some("/own.pem"), Some(ca)]);
    check("registries", &scratch.facts(K3s, &config.to_string())).await;
    assert_eq!(
        read_yaml(&scratch.host.files, "/etc/rancher/k3s/registries.yaml").unwrap()["configs"]["a.test"],
        serde_json::json!({"auth": {"username": user, "password": "0x1F"}, "tls": {"ca_file": ca}})
    );
}

const STOCK: &str = "version = 2
[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]
runtime_type = 'io.containerd.runc.v2'
";

async fn ask_ahead(scratch: &Scratch) {
    let mut facts = scratch.facts(Kubeadm, "");
    facts.cache = Cache::new(Some(HeadStart::Give), Default::default());
    crate::checks::ask_ahead(&facts).await;
}

#[tokio::test]
async fn containerd_reads_each_text_once_and_ahead_of_the_daemon_if_it_can() {
    for (has_head_start, runs_of_daemon) in [(false, 2), (true, 0)] {
        let (scratch, facts) = with_containerd(STOCK, "");
        scratch.program("containerd", "echo >> runs; cat \"$2\"");
        if has_head_start {
            ask_ahead(&scratch).await;
            assert_eq!(scratch.read(MAIN_FILE), STOCK);
        }
        scratch.write("/runs", "");
        let report = check("containerd settings", &facts).await;
        assert_eq!((report.setup.len(), report.faults), (1, vec![]));
        assert!(scratch.read(MAIN_FILE).contains("SystemdCgroup = true"));
        assert_eq!(scratch.read("/runs").len(), runs_of_daemon);
    }
}

#[tokio::test]
async fn a_file_that_changes_after_the_head_start_is_read_again() {
    let (scratch, facts) = with_containerd(STOCK, "");
    ask_ahead(&scratch).await;
    scratch.write(MAIN_FILE, &format!("{STOCK}# refused\n"));
    let report = check("containerd settings", &facts).await;
    assert_eq!((report.setup.len(), report.faults[0].code), (0, Code::RuntimeConfigInvalid));
}

#[tokio::test]
async fn a_file_that_imports_itself_is_repaired_once() {
    let (scratch, mut facts) = with_containerd(&format!("imports = ['{MAIN_FILE}']\n{STOCK}"), "");
    // In containerd 1, the imported file's tables replace the trial's.
    scratch.program("containerd", "cat etc/containerd/config.toml");
    assert_repairs("containerd settings", Code::CgroupDriverMismatch, &scratch, &mut facts).await;
}

#[tokio::test]
async fn what_containerd_saw_of_a_half_written_file_leads_to_no_repair_and_is_not_kept() {
    let (scratch, facts) = with_containerd(&format!("{STOCK}options.SystemdCgroup = true\n"), "");
    scratch.write("/half", STOCK);
    scratch.program(
        "containerd",
        "if cat half; then rm half; touch -t 200001010000 \"$2\"; else cat \"$2\"; fi",
    );
    for faults in [1, 0] {
        let report = check("containerd settings", &facts).await;
        assert_eq!((report.setup.len(), report.faults.len()), (0, faults));
    }
}

#[tokio::test]
async fn docker_hubs_login_is_also_under_the_host_that_containerd_dials() {
    let scratch = Scratch::new();
    scratch.write("/ca.pem", &crate::kube::fake::Authority::new("ca", None).pem());
    check(
        "registries",
        &scratch.facts(K3s, "registries: {docker.io: {username: u, password: p, ca_file: /ca.pem}}"),
    )
    .await;
    let written = read_yaml(&scratch.host.files, "/etc/rancher/k3s/registries.yaml").unwrap();
    for host in ["docker.io", "registry-1.docker.io"] {
        assert_eq!(written["configs"][host]["auth"]["username"], "u", "{host}");
        assert_eq!(written["configs"][host]["tls"]["ca_file"], "/ca.pem", "{host}");
    }
}

#[tokio::test]
async fn before_2_1_a_login_goes_into_containerds_own_file_which_becomes_private() {
    let config = "registries: {docker.io: {username: u, password: a-hub-password}}";
    for (version, is_written) in [("1.6.20~ds1", true), ("v2.0.5", true), ("v2.1.0", false)] {
        let (scratch, facts) = with_containerd("version = 2\n", config);
        scratch.program(
            "containerd",
            &format!(
                "[ $1 = --version ] && echo containerd example.com/containerd {version} abc || cat \"$2\""
            ),
        );
        check("registry logins", &facts).await;
        let expected = format!(
            "[{CRI}.registry.configs.\"registry-1.docker.io\".auth]\nusername = \"u\"\npassword = \"a-hub-password\"\n"
        );
        assert_eq!(
            (scratch.read(MAIN_FILE).contains(&expected), scratch.mode(MAIN_FILE) == 0o600),
            (is_written, is_written)
        );
        assert!(!format!("{:?}", scratch.tree("/var/lib")).contains("a-hub-password"));
        check("registry logins", &scratch.facts(Kubeadm, "")).await;
        assert_eq!((scratch.read(MAIN_FILE).as_str(), scratch.mode(MAIN_FILE)), ("version = 2\n", 0o644));
    }
}

#[tokio::test]
async fn a_login_for_every_registry_is_not_written_from_saved_settings_either() {
    let (scratch, mut facts) =
        with_containerd("version = 2\n", "registries: {a.test: {username: u, password: p}}");
    let login = facts.settings.registries.pop_first().unwrap().1;
    facts.settings.registries.insert("*".parse().unwrap(), login);
    check("registries", &facts).await;
    assert!(!scratch.read("/etc/containerd/certs.d/_default/hosts.toml").contains("Authorization"));
}

#[tokio::test]
async fn a_file_under_usr_is_copied_and_the_unit_is_pointed_at_the_copy() {
    let (scratch, mut facts) = with_containerd("", "");
    scratch.host.files.remove(MAIN_FILE).unwrap();
    scratch.write("/usr/share/containerd/config.toml", STOCK);
    let unit = "[Service]\nEnvironment=CONTAINERD_CONFIG=/usr/share/containerd/config.toml\nExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}\n";
    scratch.write("/usr/lib/systemd/system/containerd.service", unit);
    assert_repairs("containerd settings", Code::CgroupDriverMismatch, &scratch, &mut facts).await;
    assert!(
        scratch.read(MAIN_FILE).starts_with(STOCK)
            && scratch.read("/usr/share/containerd/config.toml") == STOCK
    );
    assert!(
        scratch
            .read("/etc/systemd/system/containerd.service.d/90-joinagent-config.conf")
            .ends_with(&format!("CONTAINERD_CONFIG={MAIN_FILE}\n"))
    );
}

#[tokio::test]
async fn joinagents_mirror_for_another_registry_does_not_hide_a_missing_sandbox_image() {
    let text = format!(
        "version = 2\n[{CRI}]\nsandbox_image = '127.0.0.1:1/pause'\nregistry.config_path = '/etc/containerd/certs.d'\n"
    );
    let (scratch, facts) =
        with_containerd(&text, "registries: {docker.io: {mirrors: ['https://127.0.0.1:2']}}");
    scratch.program("ctr", "");
    check("registries", &facts).await;
    assert_eq!(seen("sandbox image", &facts).await.1, [Code::ImagePullFailed]);
}

#[tokio::test]
async fn a_dead_mirror_is_a_warning_and_one_that_asks_for_a_login_is_not() {
    let (scratch, authority) = (Scratch::new(), Authority::new("ca", None));
    let alive = crate::kube::fake::Server::start(&authority.issue("127.0.0.1"), |_| (401, "")).await;
    scratch.write("/ca.pem", &authority.pem());
    let config = format!(
        "network: {{ca_files: /ca.pem}}\nregistries: {{docker.io: {{mirrors: ['https://127.0.0.1:1', 'https://{}']}}}}",
        alive.address
    );
    let warnings = check("mirrors", &scratch.facts(K3s, &config)).await.warnings;
    assert!(matches!(&warnings[..], [it] if it.summary.contains("127.0.0.1:1 ")), "{warnings:?}");
}
