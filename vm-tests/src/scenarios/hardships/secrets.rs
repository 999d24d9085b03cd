//! Every secret is marked. After failing joins and a good one, no mark is where it could be seen.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::tour::Tour;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const MARK: &str = "marked";
/// Stands before a program in the agent's search path, and notes its arguments.
const RECORDER: &str = r#"echo "$0 $*" >>/run/arguments; PATH=/usr/sbin:/usr/bin exec "${0##*/}" "$@""#;
const PROGRAMS: [&str; 7] =
    ["kubeadm", "kubelet", "containerd", "ctr", "modprobe", "journalctl", "systemctl"];
const NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    let settings = format!(
        "registries: {{'192.0.2.1:5999': {{username: nodes, password: {MARK}-registry}}}}\n\
         network: {{proxy: {{https: 'http://nodes:{MARK}-proxy@192.0.2.1:5998'}}}}\n\
         control: {{url: 'https://192.0.2.1:5997', token_file: /etc/joinagent/control}}\n\
         report: {{webhooks: [{{url: 'https://192.0.2.1:5996/{MARK}-webhook'}}], files: /run/copy.json}}\n"
    );
    let clone = VmSpec::new("secret-1")
        .config(&(token.config() + &settings))
        .private_file("/etc/joinagent/control", format!("{MARK}-control\n"));
    let tour = Tour::start(
        lab,
        PROGRAMS.iter().fold(clone, |clone, name| clone.script(&format!("/usr/local/sbin/{name}"), RECORDER)),
    )?;
    let vm = &tour.vm;
    let collect = "for command in status 'status --json' 'config show' 'config check' doctor 'seal --check' \
        changes 'changes --json' 'join --dry-run' 'doctor --repair --dry-run'; do
        joinagent $command || true; done >>/run/outputs 2>&1";

    let wrong = format!("cluster: {{token: {}.{MARK}0123456789}}", token.id);
    let talkative =
        "hooks: {prepare: [{run: 'cat /etc/joinagent/config.yaml /etc/joinagent/control; false'}]}";
    for (code, text, yaml) in [
        ("token-rejected", "", wrong.as_str()),
        ("token-malformed", "", &format!("cluster: {{token: {MARK}-malformed}}")),
        ("config-invalid", "", &format!("cluster: {{token: [{MARK}-in-a-list}}")),
        ("hook-failed", "prepare", talkative),
    ] {
        tour.change(&format!("umask 077\n{}", Tour::configuring(yaml)))?;
        vm.wait_for_status(code, |status| status.fault(code).is_some_and(|fault| fault.mentions(text)))?;
        vm.run(collect)?;
    }
    tour.change(&Tour::configuring(""))?;
    tour.open_gate()?;
    lab.wait_until_joined(vm)?;
    vm.run(&format!("{collect}\njournalctl -o export >>/run/outputs; joinagent bundle --output - | tar -xzO >>/run/outputs"))?;

    ensure!(vm.read("/run/arguments")?.contains("kubeadm join"), "the programs' arguments were not recorded");
    ensure!(
        vm.changes()?.has_target("/etc/containerd/certs.d/192.0.2.1:5999/hosts.toml"),
        "no change has a login"
    );
    let login = BASE64_STANDARD.encode(format!("nodes:{MARK}-registry"));
    let search = format!("grep -ras -D skip -F -e {MARK}- -e {MARK}0 -e {login} -e {}", token.secret);
    ensure_eq!(
        vm.exec(&format!("{search} /run/outputs /run/arguments /var/lib/joinagent/reports"))?.stdout,
        ""
    );
    let places = "/etc /run /var/lib/joinagent /var/lib/kubelet /var/log /tmp";
    ensure_eq!(vm.exec(&format!("{NOBODY} {search} -l {places}"))?.stdout, "");
    ensure!(
        vm.run(&format!("{search} -l /etc"))?.contains("/etc/containerd"),
        "the search finds nothing even as root"
    );
    ensure_eq!(vm.exec(&format!("{NOBODY} systemctl show '*' | grep -F {MARK}"))?.stdout, "");
    let console = vm.console()?;
    ensure!(
        !console.contains(&format!("{MARK}-")) && !console.contains(&token.secret),
        "a secret is on the console"
    );

    vm.run(&format!("{NOBODY} joinagent status"))?;
    for command in ["retry", "join --again", "doctor --repair", "seal --force", "setup", "early", "run"] {
        let refusal = vm.exec(&format!("{NOBODY} joinagent {command}"))?;
        ensure!(refusal.code == 2, "an unprivileged `{command}` gave {refusal:#?}");
    }
    Ok(())
}
