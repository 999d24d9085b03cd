//! The routes that machines use.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response, Result};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Role, bearer};
use super::claim::Claim;
use super::connections::Peer;
use super::intake::{Receipt, Report};
use super::problem::Problem;
use super::routes::{Endpoint, Shared, read_body};
use super::time::Time;
use crate::control::Refusal;
use crate::control::inventory::Guest;
use crate::control::membership::join::Refused;
use crate::faults::{Code, Fault, Stage, printable};
use crate::lifecycle::identity::SystemUuid;

/// The run of the reports that the endpoint writes for a machine that has no token to report with.
const OWN_RUN: &str = "control-endpoint";
const REFUSAL_HEARTBEAT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Token {
    Shared,
    Own(SystemUuid),
}

pub fn router(endpoint: &Arc<Endpoint>) -> Router<Arc<Endpoint>> {
    Router::new()
        .route("/v1/reports", post(add_report))
        .route("/v1/machines/{machine}/name", get(look_up))
        .route("/v1/machines/{machine}/release", post(release))
        .route("/v1/machines/{machine}/leave", post(leave))
        .route_layer(middleware::from_fn_with_state(Arc::clone(endpoint), guard))
        .route("/v1/machines/{machine}/join", post(join))
}

async fn guard(State(endpoint): Shared, request: Request, next: Next) -> Result<Response, Problem> {
    let (mut head, body) = request.into_parts();
    let body = read_body(body).await;
    let token = match bearer(&head.headers).and_then(|it| endpoint.membership.machine_of(it)) {
        Some(machine) => Token::Own(machine),
        None => endpoint.access.admit(Role::Node, &head.method, &head.headers).map(|()| Token::Shared)?,
    };
    head.extensions.insert(token);
    Ok(next.run(Request::from_parts(head, body?.into())).await)
}

impl Token {
    fn speaks_for(self, endpoint: &Endpoint, machine: &str) -> Result<(), Problem> {
        let refuse = |reason| Err(Problem::new(StatusCode::FORBIDDEN, reason));
        match (self, SystemUuid::parse(machine)) {
            (Token::Own(own), named) if named != Some(own) => refuse("this token is another machine's"),
            (Token::Shared, Some(named)) if endpoint.membership.has_own_token(named) => {
                refuse("this machine has a token of its own")
            }
            _ => Ok(()),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Guest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Guest, Response> {
        #[derive(Deserialize)]
        struct Firmware {
            serial: Option<u64>,
        }
        let Path(machine) =
            Path::from_request_parts(parts, state).await.map_err(IntoResponse::into_response)?;
        let Query(Firmware { serial }) =
            Query::from_request_parts(parts, state).await.map_err(IntoResponse::into_response)?;
        let Extension(Peer(address)) =
            Extension::from_request_parts(parts, state).await.map_err(IntoResponse::into_response)?;
        Ok(Guest { machine, serial, address })
    }
}

/// Goes on if the client hangs up, so that nothing is left half done.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(work).await.map_err(|_| Refusal::unavailable("the endpoint is stopping"))?
}

async fn add_report(
    State(endpoint): Shared,
    Extension(token): Extension<Token>,
    Extension(Peer(address)): Extension<Peer>,
    body: Bytes,
) -> Result<Response, Problem> {
    let document = str::from_utf8(&body)
        .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the report is not UTF-8"))?;
    let document = document.trim_start_matches('\u{feff}').trim();
    let claim = Claim::parse(document)?;
    token.speaks_for(&endpoint, &claim.machine)?;
    note_origin(&endpoint, &claim, address);
    Ok(match endpoint.store.add(Report { claim: claim.into(), document: document.to_owned() }).await? {
        Receipt::NoRoom => {
            let reason =
                "the endpoint has no room for another machine within --max-machines and --max-data-mib";
            ([(header::RETRY_AFTER, "60")], Problem::new(StatusCode::SERVICE_UNAVAILABLE, reason))
                .into_response()
        }
        receipt => Json(json!({"repeat": receipt == Receipt::Repeat})).into_response(),
    })
}

/// From the join on, a machine may hold a name.
fn note_origin(endpoint: &Endpoint, claim: &Claim, address: IpAddr) {
    if Stage::ALL.iter().any(|it| it.name() == claim.stage && *it >= Stage::Join) {
        endpoint.membership.note_report(&Guest { machine: claim.machine.clone(), serial: None, address });
    }
}

async fn look_up(
    State(endpoint): Shared,
    Extension(token): Extension<Token>,
    guest: Guest,
) -> Result<Json<Value>> {
    token.speaks_for(&endpoint, &guest.machine)?;
    Ok(Json(json!({"name": endpoint.membership.look_up(&guest).await?})))
}

async fn release(
    State(endpoint): Shared,
    Extension(token): Extension<Token>,
    guest: Guest,
) -> Result<Json<Value>> {
    token.speaks_for(&endpoint, &guest.machine)?;
    let known = endpoint.store.fleet().status(&guest.machine, Time::now());
    let reported = known.map(|it| it.claim.node.clone()).filter(|node| !node.is_empty());
    let name =
        to_the_end(async move { endpoint.membership.release(&guest, reported.as_deref()).await }).await?;
    Ok(Json(json!({"name": name})))
}

async fn leave(
    State(endpoint): Shared,
    Extension(token): Extension<Token>,
    guest: Guest,
) -> Result<Json<Value>> {
    let Token::Own(machine) = token else {
        return Err(Problem::new(StatusCode::FORBIDDEN, "this route needs the machine's own token").into());
    };
    token.speaks_for(&endpoint, &guest.machine)?;
    Ok(Json(json!({"name": to_the_end(async move { endpoint.membership.leave(machine).await }).await?})))
}

async fn join(State(endpoint): Shared, guest: Guest, body: Body) -> Result<Json<Value>> {
    // What is not understood has no secret in it, and is refused like any other stranger's.
    let request = serde_json::from_slice(&read_body(body).await?).unwrap_or_default();
    let answer = to_the_end(async move {
        match endpoint.membership.join(&guest, &request).await {
            Ok(answer) => Ok(answer),
            Err(refused) => {
                record_refusal(&endpoint, &guest, &refused).await;
                Err(refused.answer)
            }
        }
    });
    Ok(Json(answer.await?))
}

/// Stores the status that the machine cannot send. A stranger's request never replaces a machine's own report.
async fn record_refusal(endpoint: &Endpoint, guest: &Guest, refused: &Refused) {
    let (Some(name), Ok(uuid)) = (&refused.vm_name, guest.uuid()) else { return };
    // Each other spelling of a UUID would be one more machine.
    if uuid::Uuid::try_parse(&guest.machine).is_ok_and(|it| it.to_string() != guest.machine) {
        return;
    }
    let (now, summary) = (Time::now(), printable(&refused.reason, 600));
    let known = endpoint.store.fleet().status(&guest.machine, now);
    let is_own = known.as_ref().is_none_or(|it| it.claim.run == OWN_RUN);
    if endpoint.membership.has_own_token(uuid) || !(is_own || refused.is_proven) {
        return;
    }
    let fault =
        Fault::new(Code::JoinRefused, summary).evidence(format!("the request came from {}", guest.address));
    let mut report = json!({
        "machine": guest.machine, "run": OWN_RUN, "sequence": now.0, "updated": now.to_string(),
        "node": name, "state": "waiting", "stage": Stage::Identity, "faults": [fault],
    });
    let headline = Claim::of(&report).map(|it| it.headline).unwrap_or_default();
    match known.filter(|it| is_own && it.claim.headline == headline) {
        Some(same) if same.unheard_for < REFUSAL_HEARTBEAT => return,
        Some(same) => {
            (report["sequence"], report["updated"]) =
                (same.claim.sequence.into(), same.claim.updated.clone().into())
        }
        None => {}
    }
    if let Ok(claim) = Claim::of(&report) {
        // The store logs its own failures.
        let _ = endpoint.store.add(Report { claim: claim.into(), document: report.to_string() }).await;
    }
}
