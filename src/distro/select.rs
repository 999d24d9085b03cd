//! Which distribution applies.

use super::Distro;
use super::kubeadm::Kubeadm;
use super::rancher::Rancher;
use crate::config::lint::{self, Lint};
use crate::config::{ConfigError, Distribution, Settings};
use crate::faults::Secret;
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

fn fitting(settings: &Settings) -> Vec<Distribution> {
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
    Distribution::ALL.into_iter().filter(could_be).collect()
}

/// As far as the settings alone tell. k3s stands for RKE2 too, since they share their tokens and keys.
pub fn sole_fit(settings: &Settings) -> Option<Distribution> {
    let fitting = fitting(settings);
    let is_open = fitting.len() > 1 && fitting.contains(&Distribution::Kubeadm);
    settings.cluster.distribution.or(fitting.first().copied().filter(|_| !is_open))
}

/// All that shows without a machine. With no distribution known, a token that suits only some is warned of.
pub fn lint(settings: &Settings, distribution: Option<Distribution>) -> Vec<Lint> {
    let is_short = |token: &Secret| super::split_token(token.expose()).is_none();
    let own = match (distribution, &settings.cluster.token) {
        (Some(distribution), _) => of(distribution).lint(settings),
        (None, Some(token)) => {
            let cause = match is_short(token) {
                true => {
                    "is not of kubeadm's form, and lacks the CA hash of a whole k3s or RKE2 token; if it is their short one, set cluster.distribution"
                }
                false => {
                    "has no CA hash; kubeadm needs cluster.ca_hashes, and a whole k3s or RKE2 token starts with K10"
                }
            };
            vec![Lint::refusal(&["cluster", "token"], cause).refusing_if(false).before_join()]
        }
        (None, None) => Vec::new(),
    };
    own.into_iter().chain(lint::common(settings)).collect()
}

pub fn select(files: &FileView, settings: &Settings) -> Result<Distribution, ConfigError> {
    let (present, fitting) = (installed(files), fitting(settings));
    let both: Vec<Distribution> = fitting.iter().copied().filter(|it| present.contains(it)).collect();
    let cause = match (settings.cluster.distribution, &both[..], &fitting[..]) {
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
