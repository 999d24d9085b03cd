//! The routes, and what every request passes on its way to one.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use super::access::{Access, Role};

use super::connections::READ_TIMEOUT;
use super::database::{Database, Stored};
use super::snapshot::Snapshots;
use super::time::Time;

use super::problem::Problem;
use super::store::{Store, StoreError};
use super::{machine_routes, metrics, page};
use crate::control::membership::Membership;
use crate::faults::printable;
use crate::lifecycle::identity::SystemUuid;

/// On the list of machines, while reports are refused.
pub const TROUBLE: HeaderName = HeaderName::from_static("joinagent-trouble");
const LARGEST_BODY: usize = 64 << 10;
/// A body that is too large is still read this far: closing on unread bytes would lose the answer.
const MOST_DISCARDED: usize = 16 << 20;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Endpoint {
    pub access: Access,
    pub store: Store,
    pub membership: Arc<Membership>,
    pub snapshots: Snapshots,
    pub setup: page::Setup,
}

impl Endpoint {
    /// Says whether the machine was known.
    pub async fn forget(&self, machine: &str) -> Result<bool, Problem> {
        if let Some(uuid) = SystemUuid::parse(machine) {
            self.membership
                .disown(uuid)
                .await
                .map_err(|it| Problem::new(StatusCode::SERVICE_UNAVAILABLE, it))?;
        }
        let was_known = self.store.forget(machine.to_owned()).await?;
        if was_known {
            tracing::info!("forgot the machine {}", printable(machine, 128));
        }
        Ok(was_known)
    }
}

pub type Shared = State<Arc<Endpoint>>;

pub fn router(endpoint: Endpoint) -> Router {
    let endpoint = Arc::new(endpoint);

    let for_operators = Router::new()
        .route("/v1/machines", get(list_machines))
        .route("/v1/machines/{machine}", delete(forget))
        .route("/v1/machines/{machine}/reports", get(list_history))
        .route("/metrics", get(show_metrics));
    Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/healthz", get(show_health))
        .merge(page::router())
        .merge(machine_routes::router(&endpoint))
        .merge(for_operators.route_layer(middleware::from_fn_with_state(Arc::clone(&endpoint), guard)))
        .layer(middleware::map_response(finish))
        .with_state(endpoint)
}

async fn guard(State(endpoint): Shared, request: Request, next: Next) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let body = read_body(body).await;
    endpoint.access.admit(Role::Operator, &head.method, &head.headers)?;
    Ok(next.run(Request::from_parts(head, body?.into())).await)
}

pub async fn read_body(body: Body) -> Result<Vec<u8>, Problem> {
    let (mut chunks, mut kept, mut length) = (body.into_data_stream(), Vec::new(), 0);
    let reading = async {
        while length <= MOST_DISCARDED
            && let Some(chunk) = chunks.next().await.transpose()?
        {
            length += chunk.len();
            if length <= LARGEST_BODY {
                kept.extend_from_slice(&chunk);
            }
        }
        Ok::<(), axum::Error>(())
    };
    let outcome = tokio::time::timeout(READ_TIMEOUT, reading).await;
    match outcome {
        _ if length > LARGEST_BODY => {
            Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB"))
        }
        Ok(Ok(())) => Ok(kept),
        Ok(Err(error)) => Err(Problem(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    }
}

/// Gives axum's own refusals the shape of ours, and tells browsers to trust nothing in an answer.
async fn finish(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    let is_bare = kind.is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    let mut response = match response.status() {
        status if status.is_client_error() && is_bare => {
            let reason = axum::body::to_bytes(response.into_body(), LARGEST_BODY).await.unwrap_or_default();
            let reason =
                str::from_utf8(&reason).ok().filter(|it| !it.is_empty()).or(status.canonical_reason());
            Problem::new(status, reason.unwrap_or_default()).into_response()
        }
        _ => response,
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Anybody may ask, so the cause is left to the other views.
async fn show_health(State(endpoint): Shared) -> Result<&'static str, Problem> {
    let fleet = endpoint.store.fleet();
    if fleet.storage_error.is_some() || fleet.is_out_of_space {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the endpoint cannot store reports"));
    }
    Ok("ok\n")
}

fn no_such_machine() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "no report of that machine is stored")
}

async fn forget(State(endpoint): Shared, Path(machine): Path<String>) -> Result<StatusCode, Problem> {
    endpoint.forget(&machine).await?.then_some(StatusCode::NO_CONTENT).ok_or_else(no_such_machine)
}

#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    contact: bool,
}

async fn list_machines(State(endpoint): Shared, Query(listing): Query<Listing>) -> Response {
    let trouble = endpoint.store.fleet().trouble(Time::now()).and_then(|it| HeaderValue::try_from(it).ok());
    let mut response = json_array(endpoint.store.clone(), Database::latest_of_all, move |stored| {
        let Some(fields) = stored.document.strip_suffix('}').filter(|_| listing.contact) else {
            return stored.document;
        };
        let now = Time::now();
        let is_silent = endpoint.store.fleet().status(&stored.machine, now).is_none_or(|it| it.is_silent);
        let seconds_ago = now.since(stored.heard).as_secs();
        let contact =
            json!({"heard": stored.heard.to_string(), "seconds_ago": seconds_ago, "silent": is_silent});
        // Last, so that readers take it over a field of that name in the report.
        format!("{fields},\"contact\":{contact}}}")
    });
    response.headers_mut().extend(trouble.map(|it| (TROUBLE, it)));
    response
}

async fn list_history(State(endpoint): Shared, Path(machine): Path<String>) -> Result<Response, Problem> {
    endpoint.store.fleet().status(&machine, Time::now()).ok_or_else(no_such_machine)?;
    let piece = move |database: &Database, after| database.history(&machine, after);
    Ok(json_array(endpoint.store.clone(), piece, |stored| stored.document))
}

/// Streams a listing piece by piece. If the database fails midway, the answer breaks off unfinished.
fn json_array(
    store: Store,
    piece: impl Fn(&Database, i64) -> rusqlite::Result<Vec<Stored>> + Clone + Send + 'static,
    show: impl Fn(Stored) -> String + Clone + Send + 'static,
) -> Response {
    let pieces = stream::try_unfold(Some(0), move |position| {
        let (store, piece, show) = (store.clone(), piece.clone(), show.clone());
        async move {
            let Some(after) = position else { return Ok::<_, StoreError>(None) };
            let reports = store.read(move |database| piece(database, after)).await?;
            let next = reports.last().map(|last| last.position);
            let documents = reports.into_iter().map(show).collect::<Vec<_>>().join(",\n");
            let text = match (after, next) {
                (0, None) => "[]\n".to_owned(),
                (0, Some(_)) => format!("[{documents}"),
                (_, Some(_)) => format!(",\n{documents}"),
                (_, None) => "]\n".to_owned(),
            };
            Ok(Some((text, next)))
        }
    });
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response()
}

async fn show_metrics(State(endpoint): Shared) -> Result<Response, Problem> {
    let shared = Arc::clone(&endpoint);
    let text = endpoint
        .snapshots
        .read(&endpoint.store, move |it| metrics::render(it, &shared.store, &shared.membership.activity))
        .await?;
    let text = text.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
