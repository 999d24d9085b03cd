//! Who may do what.

use reqwest::Method;

use crate::harness::{Site, TLS, ask};
use crate::samples::{machine, report};

#[tokio::test]
async fn each_route_takes_its_own_token_and_no_other() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    let (node, operator, known) = (&endpoint.node, &endpoint.operator, machine(1));
    for (method, path, right, other, granted) in [
        (Method::POST, "/v1/reports".to_owned(), node, operator, 200),
        // It has no inventory, and release is off.
        (Method::GET, format!("/v1/machines/{known}/name"), node, operator, 409),
        (Method::POST, format!("/v1/machines/{known}/release"), node, operator, 409),
        (Method::GET, "/v1/machines".to_owned(), operator, node, 200),
        (Method::GET, format!("/v1/machines/{known}/reports"), operator, node, 200),
        (Method::GET, "/metrics".to_owned(), operator, node, 200),
        (Method::GET, "/".to_owned(), operator, node, 200),
        (Method::DELETE, format!("/v1/machines/{known}"), operator, node, 204),
    ] {
        let request =
            || endpoint.request(method.clone(), &path).body(report(1, 1, "ready", "finish").to_string());
        for (request, status) in [
            (request(), 401),
            (request().bearer_auth(""), 401),
            (request().bearer_auth(&right[1..]), 401),
            (request().bearer_auth(format!("{right}0")), 401),
            (request().basic_auth(right, Some(right)), 401),
            (request().bearer_auth(other), 403),
        ] {
            let answer = ask(request).await;
            assert_eq!(answer.status, status, "{path}: {answer:?}");
            assert!(!answer.text.contains("worker-1"), "{path}: {answer:?}");
            assert!(path == "/" || answer.json()["error"].is_string());
        }
        assert_eq!(
            ask(request().header("authorization", format!("bearer {right}"))).await.status,
            granted,
            "{path}"
        );
    }
    assert_eq!(ask(endpoint.request(Method::GET, "/healthz")).await.status, 200);
    assert!(!site.read("log").contains(node) && !site.read("log").contains(operator));
}

#[tokio::test]
async fn every_refusal_is_json() {
    let site = Site::new();
    let endpoint = site.start(&[]);
    endpoint.get("/v2/machines").await.assert_error(404, "Not Found");
    endpoint.get("/v1/machines/nobody/reports").await.assert_error(404, "no report");
    endpoint.get("/v1/machines/%ff/reports").await.assert_error(400, "UTF-8");
    endpoint.get("/v1/machines?contact=perhaps").await.assert_error(400, "contact");
    endpoint.get("/sign-out").await.assert_error(405, "Not Allowed");
}

#[tokio::test]
async fn a_session_only_reads_and_ends_with_signing_out() {
    let site = Site::new();
    site.issue_certificate();
    let endpoint = site.start(&TLS);
    endpoint.report(&report(1, 1, "ready", "finish")).await;
    let sign_in =
        |token: &str| ask(endpoint.request(Method::POST, "/sign-in").body(format!("token={token}")));
    for (token, status) in [("guess", 401), ("", 401), (&endpoint.node, 403)] {
        let answer = sign_in(token).await;
        assert!(answer.status == status && !answer.headers.contains_key("set-cookie"), "{answer:?}");
    }

    let answer = sign_in(&endpoint.operator).await;
    let cookie = answer.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.ends_with("HttpOnly; SameSite=Lax; Secure") && !cookie.contains(&endpoint.operator));
    let session = format!("other=é; {}", cookie.split(';').next().unwrap());
    let status = async |method, path: &str, cookie: &str| {
        ask(endpoint.request(method, path).header("cookie", cookie.as_bytes())).await.status
    };
    assert_eq!(status(Method::GET, "/", &session).await, 200);
    assert_eq!(status(Method::GET, "/v1/machines", &session).await, 200);
    assert_eq!(status(Method::GET, "/", &format!("{session}0")).await, 401);
    assert_eq!(status(Method::DELETE, &format!("/v1/machines/{}", machine(1)), &session).await, 401);
    assert_eq!(status(Method::GET, "/v1/machines/any/name", &session).await, 401);
    let forged = endpoint
        .request(Method::POST, "/forget")
        .header("cookie", session.as_bytes())
        .body(format!("machine={}&form-token=", machine(1)));
    assert_eq!((ask(forged).await.status, endpoint.list("/v1/machines").await.len()), (403, 1));
    assert_eq!(status(Method::POST, "/sign-out", &session).await, 303);
    assert_eq!(status(Method::GET, "/", &session).await, 401);
    drop(endpoint);
    let restarted = site.start(&TLS);
    assert_eq!(
        ask(restarted.request(Method::GET, "/").header("cookie", session.as_bytes())).await.status,
        401
    );
}
