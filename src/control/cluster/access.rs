//! How the endpoint reaches the cluster. Files are read at each use, because tokens and certificates rotate.

use std::path::{Path, PathBuf};

use crate::config::Server;
use crate::control::Refusal;
use crate::faults::Secret;
use crate::host::FileView;
use crate::host::dns::Dns;
use crate::kube::{Certificate, Client, Credentials, KubeError, Kubeconfig, Pem, Trust, certificates};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("these options need a cluster: give --kubeconfig, or run in a pod with a service account")]
    NoCluster,
    #[error("cannot read {}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    #[error("the cluster's settings have no CA certificate, and it is never reached unverified")]
    NoAuthority,
    #[error("the cluster's settings have neither a token nor a client certificate; exec plugins are not run")]
    NoCredentials,
    #[error(transparent)]
    Kube(#[from] KubeError),
}

#[derive(Clone)]
pub enum Access {
    Kubeconfig(PathBuf),
    InCluster(Server),
}

impl Access {
    /// Fails now for what would fail at every request.
    pub fn find(kubeconfig: &Option<PathBuf>) -> Result<Access, AccessError> {
        let variable = |part| std::env::var(format!("KUBERNETES_SERVICE_{part}")).ok();
        let in_cluster = || {
            Some(Access::InCluster(Server { host: variable("HOST")?, port: variable("PORT")?.parse().ok() }))
        };
        let access =
            kubeconfig.clone().map(Access::Kubeconfig).or_else(in_cluster).ok_or(AccessError::NoCluster)?;
        access.open()?;
        Ok(access)
    }

    pub fn client(&self) -> Result<Client, Refusal> {
        self.open().map(|(client, _)| client).map_err(Refusal::unavailable)
    }

    /// With the CAs by which it trusts the API server.
    pub fn open(&self) -> Result<(Client, Vec<Certificate>), AccessError> {
        match self {
            Access::Kubeconfig(path) => {
                let config = Kubeconfig::parse(&String::from_utf8_lossy(&read(path)?))?;
                connect(config, path.parent().unwrap_or(path))
            }
            Access::InCluster(server) => {
                let [authority, token] = ["ca.crt", "token"].map(|name| Some(Pem::File(name.to_owned())));
                let config =
                    Kubeconfig { server: server.to_string(), authority, token, certificate: None, key: None };
                connect(config, SERVICE_ACCOUNT.as_ref())
            }
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, AccessError> {
    std::fs::read(path).map_err(|error| AccessError::File(path.to_owned(), error))
}

/// Relative paths start at `folder`.
fn connect(config: Kubeconfig, folder: &Path) -> Result<(Client, Vec<Certificate>), AccessError> {
    let load = |source| match source {
        Pem::Inline(bytes) => Ok(bytes),
        Pem::File(path) => read(&folder.join(path)),
    };
    let roots = certificates(&config.authority.map(load).transpose()?.unwrap_or_default());
    if roots.is_empty() {
        return Err(AccessError::NoAuthority);
    }
    let credentials = match (config.certificate.zip(config.key), config.token) {
        (Some((chain, key)), _) => Credentials::Certificate([load(chain)?, load(key)?].join(&b'\n').into()),
        (None, Some(token)) => {
            let token = String::from_utf8_lossy(&load(token)?).parse::<Secret>();
            Credentials::Bearer(token.or(Err(AccessError::NoCredentials))?.expose().into())
        }
        (None, None) => return Err(AccessError::NoCredentials),
    };
    let trust = Trust::Authorities { roots: roots.clone(), name: None };
    Ok((Client::new(&config.server, &trust, credentials, system_dns())?, roots))
}

pub fn system_dns() -> Dns {
    Dns::new(FileView::new("/".into()), 53)
}
