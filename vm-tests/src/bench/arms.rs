//! The ways to join that the boot benchmarks compare.

use serde_json::json;

use crate::cluster::{API_SERVER, Token};
use crate::process::{command, read, run};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec};

pub const KUBELET_LINK: &str = "/etc/systemd/system/multi-user.target.wants/kubelet.service";
/// What kubeadm's manual asks for, and no more.
const PREPARATION: [&str; 5] = [
    "swapoff -a",
    "modprobe -a overlay br_netfilter",
    "sysctl -w net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1",
    "containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml",
    "systemctl restart containerd",
];

fn agent_disabled(clone: VmSpec) -> VmSpec {
    clone
        .without("/etc/systemd/system/multi-user.target.wants/joinagent.service")
        .without("/etc/systemd/system/sysinit.target.wants/joinagent-early.service")
}

pub fn script(clone: VmSpec, token: &Token) -> VmSpec {
    let runcmd = [&PREPARATION[..], &[&token.join_command]].concat();
    // As the kubelet's package leaves it.
    let stock = agent_disabled(clone).symlink(KUBELET_LINK, "/usr/lib/systemd/system/kubelet.service");
    stock.cloud_init(json!({"runcmd": runcmd}))
}

fn user_data(token: &Token) -> serde_json::Value {
    json!({"write_files": [{"path": CONFIG_FILE, "permissions": "0600", "content": token.config()}]})
}

pub fn with_cloud_init(clone: VmSpec, token: &Token) -> VmSpec {
    clone.cloud_init(user_data(token))
}

pub fn floor(clone: VmSpec, token: &Token) -> VmSpec {
    let unit = format!(
        "[Unit]\nWants=network-online.target\nAfter=network-online.target containerd.service\n\
         [Service]\nExecStart=/usr/bin/{}\n[Install]\nWantedBy=multi-user.target\n",
        token.join_command
    );
    named(clone).unit("join.service", &unit)
}

pub fn without_cloud_init(clone: VmSpec, token: &Token) -> VmSpec {
    clone.nocloud_drive(user_data(token))
}

fn named(clone: VmSpec) -> VmSpec {
    let name = clone.name.clone();
    agent_disabled(clone)
        .file("/etc/hosts", format!("127.0.0.1 localhost {name}\n"))
        .file("/etc/hostname", name)
}

/// What no join can beat: a kubelet that starts at boot, and finds in place all that kubeadm and it would have made.
pub struct Limit(Vec<(&'static str, String)>);

impl Limit {
    /// It takes the files from a real join.
    pub fn prepare(lab: &Lab, clone: VmSpec, token: &Token) -> Result<Limit> {
        let vm = lab.boot(floor(clone, token))?;
        crate::wait::until("the join", || lab.cluster.node(vm.name()), |it| it.is_ready())?;
        let paths = [
            "/etc/kubernetes/pki/ca.crt",
            "/var/lib/kubelet/config.yaml",
            "/var/lib/kubelet/kubeadm-flags.env",
        ];
        let mut files = paths.iter().map(|path| Ok((*path, vm.read(path)?))).collect::<Result<Vec<_>>>()?;
        lab.destroy(&vm)?;
        let cluster = json!({"server": format!("https://{API_SERVER}"), "certificate-authority": paths[0]});
        let bootstrap = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a", "clusters": [{"name": "a", "cluster": cluster}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "users": [{"name": "a", "user": {"token": format!("{}.{}", token.id, token.secret)}}],
        });
        files.push(("/etc/kubernetes/bootstrap-kubelet.conf", bootstrap.to_string()));
        let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=limit -keyout kubelet.key -out kubelet.crt";
        run(command("openssl").args(request.split(' ')).current_dir(&lab.scratch))?;
        for (path, name) in [
            ("/var/lib/kubelet/pki/kubelet.crt", "kubelet.crt"),
            ("/var/lib/kubelet/pki/kubelet.key", "kubelet.key"),
        ] {
            files.push((path, String::from_utf8_lossy(&read(&lab.scratch.join(name))?).into_owned()));
        }
        Ok(Limit(files))
    }

    pub fn arm(&self, clone: VmSpec) -> VmSpec {
        let clone = named(clone).symlink(KUBELET_LINK, "/usr/lib/systemd/system/kubelet.service");
        let clone = clone
            .file("/etc/systemd/system/kubelet.service.d/order.conf", "[Unit]\nAfter=containerd.service\n");
        self.0.iter().fold(clone, |clone, (path, text)| clone.file(path, text.clone()))
    }
}
