//! A real TLS server on loopback for tests, whose answers a closure gives.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Leaf {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

fn named(name: &str, alternatives: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(alternatives.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str, parent: Option<&Authority>) -> Authority {
        let (mut params, key) = (named(name, &[]), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(match parent {
            Some(parent) => CertifiedIssuer::signed_by(params, key, &parent.0).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        })
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// This authority's name and key, vouched for by another.
    pub fn cross_signed_by(&self, name: &str, other: &Authority) -> String {
        let mut params = named(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.signed_by(self.0.key(), &other.0).unwrap().pem()
    }

    pub fn der(&self) -> &[u8] {
        self.0.der()
    }

    pub fn public_key_der(&self) -> Vec<u8> {
        rcgen::PublicKeyData::subject_public_key_info(self.0.key())
    }

    pub fn issue(&self, name: &str) -> Leaf {
        self.issue_for_years(name, 2000..4000)
    }

    pub fn issue_for_years(&self, name: &str, years: std::ops::Range<i32>) -> Leaf {
        let (mut params, key) = (named(name, &[name]), KeyPair::generate().unwrap());
        (params.not_before, params.not_after) =
            (date_time_ymd(years.start, 1, 1), date_time_ymd(years.end, 1, 1));
        Leaf { certificate: params.signed_by(&key, &self.0).unwrap(), key }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub body: String,
}

pub enum Reply {
    Whole(u16, Vec<u8>),
    /// A status with one header line, and no body.
    Header(u16, String),
    /// A status, and a body that never ends.
    Endless(u16),
    /// Nothing, with the connection left open.
    Stall,
}

pub struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// It ends with the test's runtime.
    pub async fn start<B: Into<Vec<u8>>>(
        leaf: &Leaf,
        answer: impl Fn(&Request) -> (u16, B) + Send + Sync + 'static,
    ) -> Server {
        Server::replying(leaf, move |request| {
            let (status, body) = answer(request);
            Reply::Whole(status, body.into())
        })
        .await
    }

    pub async fn replying(leaf: &Leaf, reply: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let builder = rustls::ServerConfig::builder_with_provider(super::tls::provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = builder.with_single_cert(
            vec![leaf.certificate.der().clone()],
            leaf.key.serialize_der().try_into().unwrap(),
        );
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Server { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(mut stream) = acceptor.accept(stream).await else { continue };
                let Some(request) = receive(&mut stream).await else { continue };
                let reply = reply(&request);
                requests.lock().unwrap().push(request);
                tokio::spawn(send(stream, reply));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn saw_a_credential(&self) -> bool {
        self.requests().iter().any(|request| request.authorization.is_some())
    }
}

async fn receive(stream: impl AsyncRead + Unpin) -> Option<Request> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|count| *count > 0)?;
    }
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    let mut words = head.split(' ').map(str::to_owned);
    Some(Request {
        method: words.next()?,
        path: words.next()?,
        authorization: header("authorization: "),
        body: String::from_utf8(body).unwrap(),
    })
}

async fn send(mut stream: impl AsyncWrite + Unpin, reply: Reply) -> std::io::Result<()> {
    let date = httpdate::fmt_http_date(std::time::SystemTime::now());
    let head = |status: u16, header: String| {
        format!("HTTP/1.1 {status} X\r\ndate: {date}\r\nconnection: close\r\n{header}\r\n\r\n").into_bytes()
    };
    match reply {
        Reply::Whole(status, body) => {
            stream
                .write_all(&[head(status, format!("content-length: {}", body.len())), body].concat())
                .await?
        }
        Reply::Header(status, header) => stream.write_all(&head(status, header)).await?,
        Reply::Endless(status) => {
            stream.write_all(&head(status, "content-type: text/plain".to_owned())).await?;
            loop {
                stream.write_all(&[b'x'; 4096]).await?;
            }
        }
        Reply::Stall => std::future::pending().await,
    }
    stream.shutdown().await
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}

impl Authority {
    /// A kubelet's, for the Node `name` at `server`.
    pub fn kubeconfig(&self, name: &str, server: &Server) -> String {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let (own, data) =
            (self.issue(&format!("system:node:{name}")), |pem: String| BASE64_STANDARD.encode(pem));
        let cluster = serde_json::json!({"server": format!("https://{}", server.address), "certificate-authority-data": data(self.pem())});
        let user = serde_json::json!({"client-certificate-data": data(own.certificate.pem()), "client-key-data": data(own.key.serialize_pem())});
        serde_json::json!({"clusters": [{"cluster": cluster}], "users": [{"user": user}]}).to_string()
    }
}
