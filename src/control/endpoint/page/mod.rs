//! The fleet page, rendered here. Its one script only fetches it again and merges the changes in.

mod activity;
mod overview;
mod panel;
mod timeline;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::{DOCTYPE, Markup, html};
use url::form_urlencoded;

use super::access::{COOKIE, Role, SESSION_LIFE};
use super::fleet::Time;
use super::problem::Problem;
use super::routes::{Endpoint, Shared, read_body};

use crate::faults::is_hidden;
use overview::Overview;
use view::View;

/// Every link on the page is relative, so that a proxy may serve it under any path.
pub fn router() -> Router<Arc<Endpoint>> {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/", get(show_fleet))
        .route("/sign-in", post(sign_in).get(async || Redirect::to("./")))
        .route("/sign-out", post(sign_out))
        .route("/fleet.css", asset("text/css; charset=utf-8", include_str!("fleet.css")))
        .route("/fleet.js", asset("text/javascript; charset=utf-8", include_str!("fleet.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
}

fn document(title: &str, body: Markup) -> axum::response::Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · joinagent" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="fleet.css";
            }
            body { (body) }
        }
    };
    // A change of direction could make a command look like another.
    axum::response::Html(page.into_string().replace(char::is_control, " ").replace(is_hidden, "\u{fffd}"))
}

fn brand() -> Markup {
    html! { h1 { a href="./" { img src="icon.svg" alt=""; "joinagent " span { "fleet" } } } }
}

async fn show_fleet(
    State(endpoint): Shared,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    match endpoint.access.admit(Role::Operator, &Method::GET, &headers) {
        Err(Problem(StatusCode::UNAUTHORIZED, _)) => return Ok(sign_in_form(StatusCode::UNAUTHORIZED, "")),
        admitted => admitted?,
    }
    let (view, mut reports) = (View::parse(&query.unwrap_or_default()), HashMap::new());
    for machine in &view.open {
        let wanted = machine.clone();
        let document = endpoint.store.read(move |database| database.latest(&wanted)).await?;
        reports
            .extend(document.and_then(|it| serde_json::from_str(&it).ok()).map(|it| (machine.clone(), it)));
    }
    let fleet = endpoint.store.fleet().statuses(Time::now());
    let overview = Overview {
        view,
        fleet,
        reports,
        is_full: endpoint.store.fleet().room() == 0,
        recent: endpoint.membership.activity.recent(),
    };
    let body = html! {
        header {
            (brand())
            form role="search" action="./" {
                input #filter type="search" name="q" value=(overview.view.words) autocomplete="off"
                    placeholder="Filter by name, fault, stage or text" aria-label="Filter";
            }
            span #live role="status" {}
            @if endpoint.access.is_signed_in(&headers) {
                form method="post" action="sign-out" { button #sign-out { "Sign out" } }
            }
        }
        main { (overview.render()) }
        script type="module" src="fleet.js" {}
    };
    Ok(document(&overview.title(), body).into_response())
}

fn sign_in_form(status: StatusCode, complaint: &str) -> Response {
    let form = html! {
        form.sign-in method="post" action="sign-in" {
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

async fn sign_in(State(endpoint): Shared, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let form = read_body(body).await?;
    let token = form_urlencoded::parse(&form).find(|(name, _)| name == "token");
    Ok(match token.and_then(|(_, token)| endpoint.access.role_of(&token)) {
        Some(Role::Operator) => {
            let id = endpoint
                .access
                .sign_in()
                .map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
            tracing::info!("a browser has signed in");
            home_with_cookie(&endpoint, &headers, &id, SESSION_LIFE.as_secs())
        }
        Some(Role::Node) => {
            sign_in_form(StatusCode::FORBIDDEN, "That is the node token, which cannot read the fleet.")
        }
        None => sign_in_form(StatusCode::UNAUTHORIZED, "That is not the operator token."),
    })
}

async fn sign_out(State(endpoint): Shared, headers: HeaderMap) -> Response {
    endpoint.access.sign_out(&headers);
    home_with_cookie(&endpoint, &headers, "", 0)
}

fn home_with_cookie(endpoint: &Endpoint, headers: &HeaderMap, value: &str, seconds: u64) -> Response {
    let is_tls = endpoint.is_tls || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let secure = if is_tls { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    ([(header::SET_COOKIE, cookie)], Redirect::to("./")).into_response()
}
