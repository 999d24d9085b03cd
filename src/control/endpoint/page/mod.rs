//! The fleet page, rendered here. Its one script only fetches it again and merges the changes in.

mod activity;
mod overview;
mod panel;
mod sign_in;
mod timeline;
mod view;
mod welcome;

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

use super::access::Role;
use super::history::History;
use super::problem::Problem;
use super::routes::{Endpoint, Shared, read_body};
use super::store::{Store, StoreError};

use crate::faults::is_hidden;
use overview::Overview;
use panel::Details;
use view::View;
pub use welcome::Setup;

/// Every link on the page is relative, so that a proxy may serve it under any path.
pub fn router() -> Router<Arc<Endpoint>> {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/", get(show_fleet))
        .route(
            "/sign-in",
            post(sign_in::sign_in).get(async |RawQuery(query)| Redirect::to(&View::parse(query).link())),
        )
        .route("/sign-out", post(sign_in::sign_out))
        .route("/forget", post(forget))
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

async fn details(store: &Store, machine: &str) -> Result<Option<Details>, StoreError> {
    let wanted = machine.to_owned();
    let latest = store.read(move |database| database.latest(&wanted)).await?;
    let Some(report) = latest.and_then(|it| serde_json::from_str(&it).ok()) else { return Ok(None) };
    let (mut history, mut after) = (History::default(), 0);
    loop {
        let wanted = machine.to_owned();
        let piece = store.read(move |database| database.history(&wanted, after)).await?;
        let Some(last) = piece.last() else { return Ok(Some(Details { report, events: history.events() })) };
        after = last.position;
        piece.iter().flat_map(|it| serde_json::from_str(&it.document)).for_each(|it| history.add(&it));
    }
}

async fn show_fleet(
    State(endpoint): Shared,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let view = View::parse(query);
    match endpoint.access.admit(Role::Operator, &Method::GET, &headers) {
        Err(Problem(StatusCode::UNAUTHORIZED, _)) => return Ok(sign_in::ask(&endpoint, &headers, &view)),
        admitted => admitted?,
    }
    let mut opened = HashMap::new();
    for open in &view.open {
        opened.extend(details(&endpoint.store, &open.machine).await?.map(|it| (open.machine.clone(), it)));
    }
    let overview = Overview {
        view,
        details: opened,
        recent: endpoint.membership.activity.recent(),
        welcome: endpoint.setup.welcome(&headers),
        form_token: endpoint.access.sessions.form_token(&headers),
    };
    let page = endpoint.snapshots.read(&endpoint.store, move |fleet| {
        let body = html! {
            header {
                (brand())
                form role="search" action="./" {
                    input #filter type="search" name="q" value=(overview.view.words) autocomplete="off"
                        placeholder="Filter by name, fault, stage or evidence" aria-label="Filter";
                }
                span #live role="status" {}
                @if overview.form_token.is_some() {
                    form #sign-out method="post" action="sign-out" { button { "Sign out" } }
                }
            }
            p.notice.alarm #complaint role="alert" hidden {}
            main #fleet { (overview.render(fleet)) }
            script type="module" src="fleet.js" {}
        };
        document(&Overview::title(fleet), body)
    });
    Ok(page.await?.into_response())
}

fn field(form: &[u8], name: &str) -> String {
    form_urlencoded::parse(form).find(|it| it.0 == name).map(|it| it.1.into_owned()).unwrap_or_default()
}

async fn forget(
    State(endpoint): Shared,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (form, mut view) = (read_body(body).await?, View::parse(query));
    if !endpoint.access.sessions.is_form_token(&headers, &field(&form, "form-token")) {
        return Ok(sign_in::form(
            StatusCode::FORBIDDEN,
            &view,
            "Nothing was forgotten: that form is not of this sign-in.",
        ));
    }
    let machine = field(&form, "machine");
    endpoint.forget(&machine).await?;
    view.open.retain(|it| it.machine != machine);
    Ok(Redirect::to(&view.link()).into_response())
}
