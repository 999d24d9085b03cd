//! Signing in and out. The view that was asked for goes along in the address.

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::super::access::Role;
use super::super::problem::Problem;
use super::super::routes::{Endpoint, Shared, read_body};
use super::view::View;
use super::{brand, document, field};

/// It outlasts its session, so that the form can say why it is back.
const COOKIE_SECONDS: u64 = 30 * 86400;

pub fn ask(endpoint: &Endpoint, headers: &HeaderMap, view: &View) -> Response {
    let reason = "Your sign-in has ended. It lasts 12 hours, or until the operator token is changed.";
    form(
        StatusCode::UNAUTHORIZED,
        view,
        if endpoint.access.sessions.was_signed_in(headers) { reason } else { "" },
    )
}

pub fn form(status: StatusCode, view: &View, complaint: &str) -> Response {
    let form = html! {
        form.sign-in method="post" action={ "sign-in" (view.query()) } {
            (brand())
            label for="token" { "Operator token" }
            input #token name="token" type="password" autocomplete="current-password" required autofocus;
            @if !complaint.is_empty() { p role="alert" { (complaint) } }
            button { "Sign in" }
            p {
                "It is in the file " code { "operator-token" } " of the endpoint's data directory, unless "
                code { "--operator-token-file" } " names another."
            }
        }
    };
    (status, [(header::WWW_AUTHENTICATE, "Bearer")], document("Sign in", form)).into_response()
}

pub async fn sign_in(
    State(endpoint): Shared,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let view = View::parse(query);
    Ok(match endpoint.access.role_of(&field(&read_body(body).await?, "token")) {
        Some(Role::Operator) => {
            let id = endpoint
                .access
                .sessions
                .sign_in()
                .map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
            tracing::info!("a browser has signed in");
            with_cookie(&endpoint, &headers, &view, &id, COOKIE_SECONDS)
        }
        Some(Role::Node) => {
            form(StatusCode::FORBIDDEN, &view, "That is the node token, which cannot read the fleet.")
        }
        None => form(StatusCode::UNAUTHORIZED, &view, "That is not the operator token."),
    })
}

pub async fn sign_out(State(endpoint): Shared, headers: HeaderMap) -> Response {
    endpoint.access.sessions.sign_out(&headers);
    with_cookie(&endpoint, &headers, &View::default(), "", 0)
}

/// `Lax`, so that a link from a chat or an alert finds its reader signed in.
fn with_cookie(endpoint: &Endpoint, headers: &HeaderMap, view: &View, value: &str, seconds: u64) -> Response {
    let secure = if endpoint.setup.is_https(headers) { "; Secure" } else { "" };
    let cookie = format!(
        "{}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
        endpoint.access.sessions.cookie_name()
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(&view.link())).into_response()
}
