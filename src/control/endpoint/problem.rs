//! An answer that is not a success.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::claim::Malformed;
use super::store::StoreError;
use crate::control::names::Refusal;

#[derive(Debug)]
pub struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn new(status: StatusCode, reason: impl ToString) -> Problem {
        Problem(status, reason.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(json!({"error": self.1}))).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Malformed> for Problem {
    fn from(error: Malformed) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, error)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Problem {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Problem {
        match refusal {
            Refusal::Unknown(reason) => Problem(StatusCode::NOT_FOUND, reason),
            Refusal::Denied(reason) => Problem(StatusCode::CONFLICT, reason),
            Refusal::Unavailable(reason) => Problem(StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }
}
