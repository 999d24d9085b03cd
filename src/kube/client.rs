use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{KubeError, Node, Trust, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const WATCH_SECONDS: u64 = 300;
const LARGEST_BODY: usize = 4 << 20;
const MOST_PAGES: usize = 200;

#[derive(Clone)]
pub enum Credentials {
    Anonymous,
    Bearer(SecretString),
    Basic {
        user: &'static str,
        password: SecretString,
    },
    /// Certificates and their key, as PEM.
    Certificate(SecretSlice<u8>),
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    credentials: Credentials,
}

impl Client {
    pub fn new(
        base: &str,
        trust: &Trust,
        credentials: Credentials,
        resolver: impl reqwest::dns::Resolve + 'static,
    ) -> Result<Client, KubeError> {
        let identity = match (&credentials, trust) {
            (Credentials::Anonymous, _) => None,
            (_, Trust::Unverified) => {
                return Err(KubeError::malformed("a credential", "the server is not verified"));
            }
            (Credentials::Certificate(pem), _) => Some(pem.expose_secret()),
            _ => None,
        };
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(trust, identity)?)
            .dns_resolver(Arc::new(resolver))
            .user_agent(concat!("joinagent/", env!("CARGO_PKG_VERSION")))
            .https_only(true)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()?;
        Ok(Client { http, base: base.trim_end_matches('/').to_owned(), credentials })
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    async fn send(&self, request: RequestBuilder, limit: Duration) -> Result<Response, KubeError> {
        let request = match &self.credentials {
            Credentials::Bearer(token) => request.bearer_auth(token.expose_secret()),
            Credentials::Basic { user, password } => request.basic_auth(user, Some(password.expose_secret())),
            Credentials::Anonymous | Credentials::Certificate(_) => request,
        };
        let response = request.timeout(limit).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = read_body(response).await.unwrap_or_default();
        let message = match serde_json::from_slice::<Value>(&body) {
            Ok(status) => status["message"].as_str().unwrap_or_default().to_owned(),
            Err(_) => String::from_utf8_lossy(&body)
                .lines()
                .next()
                .filter(|it| !it.starts_with('<'))
                .unwrap_or_default()
                .to_owned(),
        };
        let message = if message.is_empty() {
            status.canonical_reason().unwrap_or_default().to_owned()
        } else {
            message
        };
        Err(KubeError::Status { code: status.as_u16(), message })
    }

    pub async fn bytes(&self, path: &str) -> Result<Vec<u8>, KubeError> {
        read_body(self.send(self.http.get(format!("{}{path}", self.base)), REQUEST_TIMEOUT).await?).await
    }

    pub async fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T, KubeError> {
        parse(path, &self.bytes(path).await?)
    }

    /// Every item, read in pages. `path` ends in `?` or `&`.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>, KubeError> {
        let (mut items, mut position) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let mut page: Value = self.json(&format!("{path}limit=100&continue={position}")).await?;
            let page_items = page.get_mut("items").and_then(Value::as_array_mut);
            items.append(page_items.ok_or_else(|| KubeError::malformed(path, "the answer is no list"))?);
            position = url::form_urlencoded::byte_serialize(
                page["metadata"]["continue"].as_str().unwrap_or_default().as_bytes(),
            )
            .collect();
            if position.is_empty() {
                return Ok(items);
            }
        }
        Err(KubeError::malformed(path, "the list does not end"))
    }

    /// The server's clock, from the `Date` of any answer.
    pub async fn date(&self) -> Option<std::time::SystemTime> {
        let response =
            self.http.get(format!("{}/version", self.base)).timeout(REQUEST_TIMEOUT).send().await.ok()?;
        httpdate::parse_http_date(response.headers().get("date")?.to_str().ok()?).ok()
    }

    /// Such as `v1.33.4+k3s1`.
    pub async fn version(&self) -> Result<String, KubeError> {
        let version: Value = self.json("/version").await?;
        version["gitVersion"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| KubeError::malformed("/version", "it has no gitVersion"))
    }

    pub async fn config_map(&self, namespace: &str, name: &str) -> Result<Value, KubeError> {
        Ok(self.json::<Value>(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await?["data"]
            .clone())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>, KubeError> {
        match self.json(&format!("/api/v1/nodes/{name}")).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// A `PATCH` is a JSON merge patch. For a status it is a strategic one, which keeps the other conditions.
    pub async fn send_json(&self, method: Method, path: &str, body: &Value) -> Result<Value, KubeError> {
        let kind = match (method == Method::PATCH, path.ends_with("/status")) {
            (true, true) => "application/strategic-merge-patch+json",
            (true, false) => "application/merge-patch+json",
            (false, _) => "application/json",
        };
        let request = self.http.request(method, format!("{}{path}", self.base));
        let request = request.header("content-type", kind).body(body.to_string());
        parse(path, &read_body(self.send(request, REQUEST_TIMEOUT).await?).await?)
    }

    pub async fn lease_renewal(&self, node: &str) -> Option<std::time::SystemTime> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
        humantime::parse_rfc3339(self.json::<Value>(&path).await.ok()?["spec"]["renewTime"].as_str()?).ok()
    }

    pub async fn annotate_node(&self, name: &str, key: &str, value: &str) -> Result<(), KubeError> {
        let patch = serde_json::json!({"metadata": {"annotations": {key: value}}});
        self.send_json(Method::PATCH, &format!("/api/v1/nodes/{name}"), &patch).await.map(drop)
    }

    /// Calls `seen` with the Node now and at each change, `None` once deleted, for some minutes.
    pub async fn watch_node(&self, name: &str, mut seen: impl FnMut(Option<Node>)) -> Result<(), KubeError> {
        #[derive(serde::Deserialize)]
        struct Event {
            r#type: String,
            object: Node,
        }
        // A kubelet's credentials may watch only with this selector. Without a resourceVersion, the server
        // first wants its cache to catch up with etcd, which a quiet cluster's may never be seen to do.
        let url = format!(
            "{}/api/v1/nodes?watch=1&resourceVersion=0&fieldSelector=metadata.name%3D{name}&timeoutSeconds={WATCH_SECONDS}",
            self.base
        );
        let mut response =
            self.send(self.http.get(url), Duration::from_secs(WATCH_SECONDS) + REQUEST_TIMEOUT).await?;
        let mut pending = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            pending.extend(chunk);
            if pending.len() > LARGEST_BODY {
                return Err(KubeError::TooLarge);
            }
            while let Some(end) = memchr::memchr(b'\n', &pending) {
                let event: Event = serde_json::from_slice(&pending[..end])
                    .map_err(|_| KubeError::malformed("the watch", "it ended in an error"))?;
                seen((event.r#type != "DELETED").then_some(event.object));
                pending.drain(..=end);
            }
        }
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T, KubeError> {
    // serde's message would quote the body, which may hold a key.
    serde_json::from_slice(body)
        .map_err(|_| KubeError::malformed(path, "the answer is not the expected JSON"))
}

async fn read_body(response: Response) -> Result<Vec<u8>, KubeError> {
    body_up_to(response, LARGEST_BODY).await?.ok_or(KubeError::TooLarge)
}

/// `None` as soon as it has more than `limit` bytes.
pub async fn body_up_to(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
