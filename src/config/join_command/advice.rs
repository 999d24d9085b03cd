//! What to write in place of what a line may not have.

use super::shell::Command;

#[derive(Debug, PartialEq)]
pub struct Tool {
    pub name: &'static str,
    pub advice: &'static str,
}

const OTHER_CLUSTER: &str = "joinagent joins only k3s, RKE2 and kubeadm clusters";
const REMOTE: &str = "paste only the command that it runs on the new node";
const TOOLS: [Tool; 12] = [
    Tool {
        name: "k3sup",
        advice: "it works over SSH, and joinagent on the node itself, so write: k3s agent --server https://HOST:6443 --token-file FILE",
    },
    Tool { name: "kubeadm token", advice: "run it on a server, and paste what it prints" },
    Tool { name: "k3s token", advice: "run it on a server, and give what it prints as the token" },
    Tool { name: "rke2 token", advice: "run it on a server, and give what it prints as the token" },
    Tool {
        name: "system-agent-install.sh",
        advice: "Rancher manages such a node itself; for a cluster of your own, write: rke2 agent --server https://HOST:9345 --token-file FILE",
    },
    Tool { name: "ssh", advice: REMOTE },
    Tool { name: "multipass", advice: REMOTE },
    Tool { name: "microk8s", advice: OTHER_CLUSTER },
    Tool { name: "k0s", advice: OTHER_CLUSTER },
    Tool { name: "talosctl", advice: OTHER_CLUSTER },
    Tool { name: "keadm", advice: OTHER_CLUSTER },
    Tool { name: "docker swarm", advice: OTHER_CLUSTER },
];

pub fn other_tool(command: &Command) -> Option<&'static Tool> {
    let with_verb = format!("{} {}", command.program, command.arguments.first().map_or("", String::as_str));
    let is_fetched =
        |name: &str| name.ends_with(".sh") && command.arguments.iter().any(|url| url.ends_with(name));
    TOOLS.iter().find(|it| it.name == command.program || it.name == with_verb || is_fetched(it.name))
}

/// Any other word may be the rest of a secret that has a `;` in it.
pub fn command_name(program: &str) -> &'static str {
    const USUAL: &str = "apt apt-get cat chmod curl dnf echo hostnamectl kubectl mkdir modprobe sed sleep swapoff sysctl systemctl tee yum";
    USUAL.split(' ').find(|it| *it == program).unwrap_or("another command")
}

pub fn on_command(name: &str) -> &'static str {
    match name {
        "modprobe" | "swapoff" | "sysctl" | "systemctl" | "sleep" | "chmod" => {
            "leave that out, since joinagent prepares the host, starts the unit and retries by itself"
        }
        "hostnamectl" => "leave that out, and set node.name",
        "kubeadm reset" => "leave that out; `joinagent join --again` replaces an earlier join",
        "kubectl" => "leave that out; labels and taints go in node.labels and node.taints",
        _ => "leave that out, or put it in hooks.prepare",
    }
}

pub fn on_option(name: &str) -> &'static str {
    match name.trim_start_matches("INSTALL_").trim_start_matches("K3S_").trim_start_matches("RKE2_") {
        "SERVER" | "SERVER_URL" | "MASTER" | "HOST" if name.starts_with("RKE2") => {
            "the variable for the server is RKE2_URL"
        }
        "SERVER" | "SERVER_URL" | "MASTER" | "HOST" => "the variable for the server is K3S_URL",
        "CLUSTER_SECRET" | "AGENT_TOKEN" | "NODE_TOKEN" | "SECRET" => {
            "the variable for the token is K3S_TOKEN or RKE2_TOKEN"
        }
        "MIRROR" | "GITHUB_URL" => "put the address of the mirror's releases in install.url",
        "COMMIT" | "PR" => "put a release in install.version, or that build in the template",
        "--config" | "CONFIG_FILE" => "put that file's settings under cluster.extra_config",
        "--discovery-file" | "--tls-bootstrap-token" => {
            "paste the line from `kubeadm token create --print-join-command`"
        }
        "--dry-run" => "use `joinagent join --dry-run`",
        _ => "leave it out, or put its setting under cluster.extra_config",
    }
}
