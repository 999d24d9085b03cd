//! The places that get reports, and the way to each.

use ring::digest::{SHA256, digest};

use crate::config::{Settings, is_loopback};
use crate::host::download::Route;

#[derive(Clone, PartialEq)]
pub struct Destination {
    /// What the status calls it.
    pub name: String,
    /// For the control endpoint, the part before the routes. A webhook's may be a secret.
    pub(super) url: String,
    pub(super) is_control: bool,
    pub(super) token_file: Option<String>,
    ca_files: Vec<String>,
    /// For http, and for https.
    proxies: [Option<String>; 2],
    no_proxy: String,
}

impl Destination {
    pub fn control(settings: &Settings) -> Option<Destination> {
        let control = &settings.control;
        let files = [&control.token_file, &control.ca_file].map(|it| it.as_ref().map(|path| path.0.clone()));
        let endpoint = Destination::new(
            settings,
            "the control endpoint".to_owned(),
            control.url.as_ref()?.expose(),
            files,
        );
        Some(Destination { is_control: true, ..endpoint })
    }

    pub fn without_token(self) -> Destination {
        Destination { token_file: None, ..self }
    }

    /// A URL that is given twice counts once.
    pub(super) fn all(settings: &Settings) -> Vec<Destination> {
        // Until the endpoint has given the machine its token, the reports wait.
        let may_report = |it: &Destination| it.token_file.is_some() || !settings.cluster.from_control.0;
        let mut all = Vec::from_iter(Destination::control(settings).filter(may_report));
        for (index, hook) in settings.report.webhooks.iter().enumerate() {
            let files = [&hook.token_file, &hook.ca_file].map(|it| it.as_ref().map(|path| path.0.clone()));
            let webhook =
                Destination::new(settings, format!("report.webhooks[{index}]"), hook.url.expose(), files);
            if all.iter().all(|other| other.key() != webhook.key()) {
                all.push(webhook);
            }
        }
        all
    }

    fn new(
        settings: &Settings,
        name: String,
        url: &str,
        [token_file, ca_file]: [Option<String>; 2],
    ) -> Destination {
        let (network, proxy) = (&settings.network, &settings.network.proxy);
        let direct = proxy.no_proxy.iter().map(ToString::to_string);
        let direct = direct.chain(settings.node.ip.iter().map(ToString::to_string));
        let direct = direct.chain(settings.cluster.server.iter().map(|server| server.host.clone()));
        Destination {
            name,
            url: url.to_owned(),
            is_control: false,
            token_file,
            ca_files: network.ca_files.iter().map(|path| path.0.clone()).chain(ca_file).collect(),
            proxies: [&proxy.http, &proxy.https]
                .map(|proxy| proxy.as_ref().filter(|_| !is_loopback(url)).map(|it| it.expose().to_owned())),
            no_proxy: direct.collect::<Vec<_>>().join(","),
        }
    }

    /// The part of a request's URL that follows the configured one.
    pub(super) fn reports_route(&self) -> &'static str {
        if self.is_control { "/v1/reports" } else { "" }
    }

    /// Stands for it in the queue, and does not give the URL away.
    pub(super) fn key(&self) -> String {
        hex::encode(
            &digest(&SHA256, format!("{}{}", self.url, self.reports_route()).as_bytes()).as_ref()[..8],
        )
    }

    pub(super) fn route(&self) -> Route<'_> {
        Route {
            http_proxy: self.proxies[0].as_deref(),
            https_proxy: self.proxies[1].as_deref(),
            no_proxy: self.no_proxy.clone(),
            ca_files: self.ca_files.iter().map(String::as_str).collect(),
        }
    }
}
