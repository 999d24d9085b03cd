//! The token service of an image registry. Like Docker Hub's, it gives a stranger a token too, with no rights.

use std::net::SocketAddr;

use hyper::{Method, Request, StatusCode};
use serde_json::json;

use crate::server::{Background, json, plain, serve_http};
use crate::{Result, tls};

pub struct Tokens {
    /// The `Authorization` header that earns `granted`.
    pub login: String,
    pub granted: String,
    pub anonymous: String,
}

pub struct TokenService {
    _background: Background,
}

impl TokenService {
    /// `identity` is PEM with a certificate and its key.
    pub fn start(address: SocketAddr, identity: &str, tokens: Tokens) -> Result<Self> {
        let (background, acceptor) = (Background::start()?, tls::acceptor(identity)?);
        let tokens = std::sync::Arc::new(tokens);
        background.listen(address, move |stream| {
            let (handshake, tokens) = (acceptor.accept(stream), tokens.clone());
            let answer = move |request: Request<_>| {
                std::future::ready(match request.headers().get("authorization") {
                    // Clients try OAuth first, and then fall back.
                    _ if request.method() != Method::GET => plain(StatusCode::NOT_FOUND, ""),
                    None => json(StatusCode::OK, &json!({"token": tokens.anonymous})),
                    Some(login) if *login == tokens.login => {
                        json(StatusCode::OK, &json!({"token": tokens.granted}))
                    }
                    Some(_) => plain(StatusCode::UNAUTHORIZED, ""),
                })
            };
            async move { serve_http(handshake.await?, answer).await }
        })?;
        Ok(Self { _background: background })
    }
}
