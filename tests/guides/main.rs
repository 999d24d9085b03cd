//! The guides and their example files, against the real programs on a scratch root.

#![cfg(feature = "control")]
// The helpers are test code too, though clippy knows only the tests themselves.
#![allow(clippy::unwrap_used)]

mod command_lines;
mod manual;
mod pages;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pages::{Kind, examples, guides, name, read};
use serde_json::Value;

const AGENT: &str = env!("CARGO_BIN_EXE_joinagent");
const HASH: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// The text as a reader, or Terraform, would fill it in.
fn filled(text: &str) -> String {
    let token = format!("K10{HASH}::node:secret");
    let join_line = format!(
        "kubeadm join 192.0.2.10:6443 --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:{HASH}"
    );
    let values = [
        ("<k3s-token>", token.clone()),
        ("<kubeadm-join-line>", join_line),
        ("${jsonencode(token)}", format!("{token:?}")),
        ("${jsonencode(fleet_secret)}", format!("{HASH:?}")),
        ("${jsonencode(server)}", "\"https://192.0.2.10:6443\"".to_owned()),
        ("${jsonencode(zone)}", "\"pve1\"".to_owned()),
    ];
    values.iter().fold(text.to_owned(), |text, (placeholder, value)| text.replace(placeholder, value))
}

fn yaml(path: &Path) -> Value {
    serde_yaml::from_str(&filled(&read(path))).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// The exit code, and all that was printed on stdout and then stderr.
fn ended(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

struct Image(tempfile::TempDir);

impl Image {
    fn new() -> Image {
        Image(tempfile::tempdir().unwrap())
    }

    fn locate(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    fn write(&self, path: &str, text: &str, mode: u32) {
        let path = self.locate(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn agent(&self, arguments: &[&str]) -> (i32, String) {
        ended(Command::new(AGENT).args(arguments).env_clear().env("JOINAGENT_ROOT", self.0.path()))
    }

    fn bake(&self, config: &Path) {
        self.write(&format!("/etc/joinagent/config.d/{}", name(config)), &read(config), 0o644);
    }

    fn deliver(&self, cloud_config: &Path) {
        for entry in yaml(cloud_config)["write_files"].as_array().unwrap() {
            let [path, content, mode] =
                ["path", "content", "permissions"].map(|key| entry[key].as_str().unwrap());
            let is_secret = !path.ends_with(".yaml") || content.contains("--token");
            assert!(!is_secret || mode == "0600", "{cloud_config:?} lets anyone read {path}");
            self.write(path, content, u32::from_str_radix(mode, 8).unwrap());
        }
    }

    /// What the guides' builders leave: the agent, a guest agent and this configuration.
    fn sealed_with(config: &Path) -> Image {
        let image = Image::new();
        image.write("/etc/machine-id", &HASH[..32], 0o644);
        image.write("/usr/bin/qemu-ga", "", 0o755);
        image.bake(config);
        for command in ["setup", "seal"] {
            let (code, said) = image.agent(&[command]);
            assert_eq!(code, 0, "{said}");
        }
        image
    }
}

fn example(path: &str) -> PathBuf {
    pages::folder().join(path)
}

#[test]
fn each_guide_links_its_examples_and_says_what_was_tried() {
    let index = pages::links(&example("README.md"));
    assert_eq!(guides().len(), 11);
    for guide in guides() {
        assert!(index.contains(&name(&guide)), "the index lacks {guide:?}");
        assert!(read(&guide).contains("\n## What has been tried\n"), "{guide:?}");
        let linked: Vec<PathBuf> = pages::links(&guide).iter().map(|link| example(link)).collect();
        assert!(!examples(&guide).is_empty(), "{guide:?}");
        for (file, _) in examples(&guide) {
            assert!(linked.contains(&file), "{guide:?} does not link {file:?}");
        }
    }
}

#[test]
fn each_groups_file_is_accepted_for_its_inventory() {
    let image = Image::new();
    image.write("/token", "a@pve!b=00000000-0000-0000-0000-000000000000", 0o600);
    for (platform, inventory) in [
        ("proxmox", "--proxmox 127.0.0.1 --proxmox-token-file token"),
        ("libvirt", "--libvirt"),
        ("hetzner", "--hetzner-token-file token"),
    ] {
        let mut serve = Command::new(env!("CARGO_BIN_EXE_joinagent-control"));
        serve.env_clear().env("HCLOUD_ENDPOINT", "http://127.0.0.1:1").current_dir(image.0.path());
        serve.args(["serve", "--data", "data"]).args(inventory.split(' ')).arg("--groups");
        // The groups are read first, and nothing is asked before the cluster is known.
        let (code, said) = ended(serve.arg(example(&format!("{platform}-no-secret/groups.yaml"))));
        assert!(code == 2 && said.contains("need a cluster"), "{platform}: {said}");
    }
}

#[test]
fn each_guides_configuration_is_valid_and_its_secrets_are_delivered() {
    for guide in guides() {
        let image = Image::new();
        for (file, kind) in examples(&guide) {
            match kind {
                Kind::Config => image.bake(&file),
                Kind::CloudConfig => image.deliver(&file),
                Kind::HelmValues => assert!(yaml(&file).is_object(), "{file:?}"),
                Kind::Groups | Kind::Hcl | Kind::Script => {}
            }
        }
        // These leave the cluster to the clone, or to the join command.
        if [
            "images.md",
            "hetzner-no-secret.md",
            "libvirt-no-secret.md",
            "pod-network.md",
            "rolling-upgrade.md",
            "proxmox-kproximate.md",
            "selinux-read-only.md",
        ]
        .contains(&name(&guide).as_str())
        {
            let cluster = filled("cluster: {server: 192.0.2.10, token: '<k3s-token>'}");
            image.write("/run/joinagent/config.d/cluster.yaml", &cluster, 0o600);
        }
        // A file of the reader's own.
        image.write("/etc/joinagent/control-ca.pem", "", 0o644);
        assert_eq!(
            image.agent(&["config", "check"]),
            (0, "the configuration is valid\n".into()),
            "{guide:?}"
        );
        let (_, settings) = image.agent(&["config", "show"]);
        for path in settings.split_whitespace().filter(|word| word.starts_with("/etc/joinagent/")) {
            assert!(image.locate(path).is_file(), "{guide:?} does not deliver {path}");
        }
        assert!(pages::blocks(&guide, "yaml").is_empty(), "{guide:?}: only YAML in a file is checked");
    }
}

#[test]
fn config_check_passes_every_file_and_sample_in_the_docs() {
    let files = guides().into_iter().flat_map(|guide| examples(&guide));
    let files = files
        .filter(|(_, kind)| matches!(kind, Kind::Config | Kind::CloudConfig))
        .map(|(file, _)| read(&file));
    let samples = pages::manual().into_iter().flat_map(|page| pages::blocks(&page, "yaml"));
    let (texts, image) = (Vec::from_iter(files.chain(samples)), Image::new());
    assert!(texts.len() >= 14, "only {} were found", texts.len());
    for text in texts {
        image.write("/given", &filled(&text), 0o600);
        let checked = image.agent(&[
            "config",
            "check",
            "--partial",
            "--config",
            image.locate("/given").to_str().unwrap(),
        ]);
        assert_eq!(checked, (0, "the configuration is valid\n".into()), "{text}");
    }
}

#[test]
fn command_lines_use_what_the_programs_have() {
    for guide in guides() {
        let files = examples(&guide).into_iter().map(|(file, _)| read(&file));
        let code: Vec<String> =
            files.chain(pages::blocks(&guide, "sh")).chain(pages::spans(&guide)).collect();
        let calls = command_lines::find(&code.join("\n"));
        assert!(!calls.is_empty(), "{guide:?}");
        for call in calls {
            assert_eq!(command_lines::unknown_word(&call), None, "{guide:?}: {call:?}");
        }
    }
}

#[test]
fn shell_examples_parse() {
    for guide in guides() {
        let scripts = examples(&guide).into_iter().filter(|(_, kind)| *kind == Kind::Script);
        for script in scripts.map(|(file, _)| read(&file)).chain(pages::blocks(&guide, "sh")) {
            assert_eq!(ended(Command::new("sh").args(["-n", "-c", &script])), (0, String::new()), "{script}");
        }
    }
}

#[test]
fn hcl_declares_the_variables_and_has_the_files_that_it_uses() {
    for folder in ["proxmox-terraform", "images"] {
        let files = examples(&example(folder)).into_iter().filter(|(_, kind)| *kind == Kind::Hcl);
        let text: String = files.map(|(file, _)| read(&file)).collect();
        let after = |prefix| pages::words_after(&text, prefix);
        assert_eq!(after("var."), after("variable \""), "{folder}");
        let used = &after("${path.module}/") | &after("${path.root}/");
        assert!(!used.is_empty() && used.iter().all(|file| example(folder).join(file).is_file()), "{used:?}");
    }
    let main = read(&example("proxmox-terraform/main.tf"));
    let given = main.split_once("templatefile(").unwrap().1.split_once("})").unwrap().0.lines().skip(1);
    assert_eq!(
        pages::words_after(&read(&example("proxmox-terraform/vendor-data.yaml.tftpl")), "${jsonencode("),
        given.filter_map(|line| line.split_whitespace().next().map(str::to_owned)).collect()
    );
}

#[test]
fn kproximates_join_command_is_accepted_and_fails_on_stdout() {
    let values = yaml(&example("proxmox-kproximate/values.yaml"));
    let line = values["kproximate"]["secrets"]["kpJoinCommand"].as_str().unwrap();
    assert!(line.contains("--timeout 5m"), "{line}");
    let image = Image::new();
    let output = Command::new("/bin/sh")
        .args(["-c", &line.replace("--timeout 5m", "--timeout 1s")])
        .env_clear()
        .env("PATH", Path::new(AGENT).parent().unwrap())
        .env("JOINAGENT_ROOT", image.0.path())
        .output()
        .unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stdout.starts_with("timed out after 1s; the agent is not running"), "{stdout}");
}

#[test]
fn the_baked_configuration_makes_a_safe_template() {
    let (code, said) = Image::sealed_with(&example("images/k3s.yaml")).agent(&["seal", "--check"]);
    assert_eq!(code, 0, "{said}");
}

#[test]
fn the_script_lets_the_guest_agent_read_and_allows_nothing_else() {
    const SETTINGS: &str = "/etc/sysconfig/qemu-ga";
    let image = Image::sealed_with(&example("selinux-read-only/selinux.yaml"));
    for (stock, edited) in [
        (
            "BLACKLIST_RPC=guest-file-open,guest-file-close,guest-file-read,guest-file-write,guest-exec\n",
            "BLACKLIST_RPC=guest-file-write,guest-exec\n",
        ),
        (
            "BLOCK_RPCS=guest-exec,guest-file-open,guest-file-close,guest-file-read\n",
            "BLOCK_RPCS=guest-exec\n",
        ),
        (
            "FILTER_RPC_ARGS=\"--allow-rpcs=guest-ping\"\n",
            "FILTER_RPC_ARGS=\"--allow-rpcs=guest-file-close,guest-file-read,guest-file-open,guest-ping\"\n",
        ),
    ] {
        image.write(SETTINGS, stock, 0o644);
        assert!(image.agent(&["seal", "--check"]).1.starts_with("guest-agent: "), "{stock}");
        // A second run changes nothing.
        for _ in 0..2 {
            let mut script = Command::new(example("selinux-read-only/allow-file-reads.sh"));
            assert_eq!(ended(script.arg(image.locate(SETTINGS))), (0, String::new()));
            assert_eq!(read(&image.locate(SETTINGS)), edited);
        }
        assert_eq!(image.agent(&["seal", "--check"]).0, 0, "{edited}");
    }
}
