//! The way to the world outside the cluster.

use super::Facts;
use crate::config;
use crate::host::download::{DownloadError, Downloader, Route};

impl Facts {
    /// Everything that is reached without the proxy.
    pub fn no_proxy(&self) -> Vec<String> {
        let server = self.known_server();
        let servers = self.settings.cluster.server.iter().chain(server.iter().flat_map(|it| &it.advertised));
        let mut hosts: Vec<String> =
            ["localhost", "127.0.0.1", "::1", ".svc", ".cluster.local"].map(str::to_owned).into();
        hosts.extend(servers.map(|server| server.host.clone()));
        hosts.extend(server.iter().flat_map(|it| &it.ranges).map(ToString::to_string));
        hosts.extend(self.settings.node.ip.iter().map(ToString::to_string));
        hosts.extend(self.settings.network.proxy.no_proxy.iter().map(ToString::to_string));
        hosts.sort();
        hosts.dedup();
        hosts
    }

    /// A client for the world outside the cluster. It also trusts `more_cas`.
    pub fn downloader(&self, more_cas: &[&str]) -> Result<Downloader, DownloadError> {
        let network = &self.settings.network;
        let route = Route {
            http_proxy: network.proxy.http.as_ref().map(config::WebUrl::expose),
            https_proxy: network.proxy.https.as_ref().map(config::WebUrl::expose),
            no_proxy: network.proxy.no_proxy.iter().map(|it| it.0.as_str()).collect::<Vec<_>>().join(","),
            ca_files: network
                .ca_files
                .iter()
                .map(|it| it.0.as_str())
                .chain(more_cas.iter().copied())
                .collect(),
        };
        Downloader::new(&self.host, &route)
    }
}
