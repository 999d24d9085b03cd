//! Which distribution applies.

use super::Distro;
use super::kubeadm::Kubeadm;
use super::rancher::Rancher;
use crate::config::{ConfigError, Distribution, Settings};
use crate::host::{FileView, programs};

const CONTROL_PLANE_MARKERS: [&str; 8] = [
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/etcd.yaml",
    "/etc/kubernetes/pki/ca.key",
    "/var/lib/etcd/member",
    "/var/lib/rancher/k3s/server/tls",
    "/var/lib/rancher/k3s/server/db",
    "/var/lib/rancher/rke2/server/tls",
    "/var/lib/rancher/rke2/server/db",
];

pub fn of(distribution: Distribution) -> &'static dyn Distro {
    match distribution {
        Distribution::K3s => &Rancher(Distribution::K3s),
        Distribution::Rke2 => &Rancher(Distribution::Rke2),
        Distribution::Kubeadm => &Kubeadm,
    }
}

pub fn installed(files: &FileView) -> Vec<Distribution> {
    Distribution::ALL.into_iter().filter(|name| programs::find(files, &name.to_string()).is_some()).collect()
}

/// The unit that runs the kubelet, under each distribution.
pub fn node_units(files: &FileView) -> [String; 3] {
    Distribution::ALL.map(|it| of(it).layout(files, &Settings::default()).unit)
}

/// A file that only a control-plane machine has.
pub fn control_plane_marker(files: &FileView) -> Option<String> {
    let moved_data_dirs = [Distribution::K3s, Distribution::Rke2]
        .map(|name| format!("{}/server/tls", of(name).layout(files, &Settings::default()).data_dir));
    CONTROL_PLANE_MARKERS
        .map(str::to_owned)
        .into_iter()
        .chain(moved_data_dirs)
        .find(|path| files.exists(path))
}

pub fn select(files: &FileView, settings: &Settings) -> Result<Distribution, ConfigError> {
    let (cluster, release) = (&settings.cluster, settings.install.version.as_ref().map(|it| it.0.as_str()));
    let could_be = |distribution: &Distribution| match distribution {
        Distribution::Kubeadm => {
            release.is_none() && !cluster.token.as_ref().is_some_and(|it| it.expose().starts_with("K10"))
        }
        other => {
            cluster.ca_hashes.is_empty()
                && release.is_none_or(|it| !it.contains('+') || it.contains(&format!("+{other}")))
        }
    };
    let present = installed(files);
    let fitting: Vec<Distribution> = Distribution::ALL.into_iter().filter(could_be).collect();
    let both: Vec<Distribution> = fitting.iter().copied().filter(|it| present.contains(it)).collect();
    let cause = match (cluster.distribution, &both[..], &fitting[..]) {
        (Some(named), ..) | (None, &[named], _) | (None, [], &[named]) => return Ok(named),
        (None, [], _) => "no fitting distribution is installed",
        (None, ..) => "several distributions are installed",
    };
    Err(ConfigError::new(None, None, format!("{cause}: set cluster.distribution to k3s, rke2 or kubeadm")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::settings;
    use crate::host::fake::Scratch;

    #[test]
    fn the_installed_one_is_the_default_and_the_settings_break_a_tie() {
        let scratch = Scratch::new();
        let chosen = |config| select(&scratch.host.files, &settings(config)).ok();
        assert_eq!(chosen(""), None);
        assert_eq!(chosen("install: {version: v1.33.4+rke2r1}"), Some(Distribution::Rke2));
        scratch.program("kubeadm", "");
        assert_eq!(chosen(""), Some(Distribution::Kubeadm));
        scratch.program("k3s", "");
        assert_eq!(chosen(""), None);
        assert_eq!(chosen("cluster: {token: 'K10::server:a-select-test'}"), Some(Distribution::K3s));
    }
}
