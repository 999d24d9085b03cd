//! What each kind of answer leads to.

use std::time::Instant;

use super::*;

#[tokio::test]
async fn a_failed_report_is_sent_again_before_the_next() {
    let bench = Bench::paced(QUICK);
    let server = bench.control(|count| status([204, 500, 401, 200, 202][count])).await;
    bench.reach_three_stages();
    bench.beside(until(|| bench.is_delivered())).await;
    assert_eq!((sequences(&server), bench.trouble().as_str()), (vec![1, 2, 2, 2, 3], ""));
    let Request { method, path, authorization, .. } = &server.requests()[0];
    assert_eq!(
        format!("{method} {path} {authorization:?}"),
        format!("POST /v1/reports Some(\"Bearer {TOKEN}\")")
    );
}

#[tokio::test]
async fn a_report_that_is_refused_for_good_holds_up_nothing() {
    let bench = Bench::paced(QUICK);
    let refusal = |code| Reply::Whole(code, r#"{"error": "not like this"}"#.into());
    let server = bench
        .control(move |count| [refusal(413), status(204), refusal(400)].into_iter().nth(count).unwrap())
        .await;
    bench.reach_three_stages();
    bench.beside(until(|| bench.is_delivered())).await;
    assert_eq!(sequences(&server), [1, 2, 3]);
    assert!(
        bench.trouble().contains("dropped: it answered 400 Bad Request: not like this"),
        "{}",
        bench.trouble()
    );
}

#[tokio::test]
async fn retry_after_is_obeyed_up_to_its_bound_even_by_a_new_stage() {
    let bound = Duration::from_secs(1);
    for value in ["999999999999", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let bench = Bench::paced(Pace { longest_retry_after: bound, ..QUICK });
        let busy = move |count| {
            if count == 0 { Reply::Header(429, format!("retry-after: {value}")) } else { status(204) }
        };
        let (server, began) = (bench.control(busy).await, Instant::now());
        bench.reach(Stage::Config);
        let steps = async {
            until(|| bench.trouble().contains("429")).await;
            bench.reach(Stage::Network);
            until(|| bench.is_delivered()).await;
        };
        bench.beside(steps).await;
        assert!(began.elapsed() >= bound && sequences(&server) == [1, 1, 2]);
    }
}

#[tokio::test]
async fn a_new_stage_and_a_drain_each_cut_a_back_off_short() {
    let bench = Bench::paced(Pace { first_pause: HOUR, ..QUICK });
    let server = bench.control(|count| status(if count < 3 { 503 } else { 204 })).await;
    bench.reach(Stage::Config);
    let steps = async {
        until(|| bench.trouble().contains("503")).await;
        bench.reach(Stage::Network);
        until(|| server.requests().len() == 2).await;
        // It ends at the next failure, not at its limit.
        bench.outbox().drain(HOUR).await;
        assert_eq!(sequences(&server), [1, 1, 1]);
        bench.outbox().drain(HOUR).await;
    };
    bench.beside(steps).await;
    assert_eq!(sequences(&server), [1, 1, 1, 1, 2]);
}

#[tokio::test]
async fn a_stalling_server_holds_up_neither_another_nor_a_drain() {
    let bench = Bench::paced(QUICK);
    let (stalling, control) = bench.server("", |_| Reply::Stall).await;
    let (healthy, webhook) = bench.server("/hook/", |_| status(204)).await;
    bench.configure(&format!("control: {control}\nreport: {{webhooks: [{webhook}, {webhook}]}}"));
    bench.reach_three_stages();
    let steps = async {
        until(|| healthy.requests().len() == 3 && stalling.requests().len() == 1).await;
        bench.outbox().drain(Duration::from_millis(100)).await;
    };
    bench.beside(steps).await;
    assert_eq!((sequences(&healthy), healthy.requests()[0].path.as_str()), (vec![1, 2, 3], "/hook/"));
}

#[tokio::test]
async fn a_stall_ends_in_a_warning() {
    let bench = Bench::paced(Pace { request_limit: Duration::from_millis(300), ..QUICK });
    let _server = bench.control(|_| Reply::Stall).await;
    bench.reach(Stage::Config);
    bench.beside(until(|| bench.trouble().contains("the control endpoint: the connection timed out"))).await;
}

#[tokio::test]
async fn an_endless_answer_is_not_read_to_its_end() {
    let bench = Bench::paced(QUICK);
    let server = bench.control(|count| Reply::Endless([500, 200][count])).await;
    bench.reach(Stage::Config);
    bench.beside(until(|| bench.is_delivered())).await;
    assert_eq!(sequences(&server), [1, 1]);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let bench = Bench::paced(QUICK);
    let server = bench.control(|_| Reply::Header(307, "location: /elsewhere".to_owned())).await;
    bench.reach(Stage::Config);
    bench.beside(until(|| bench.trouble().contains("redirects are not followed"))).await;
    assert!(!bench.is_delivered() && server.requests().iter().all(|it| it.path == "/v1/reports"));
}

#[tokio::test]
async fn only_the_control_endpoint_gets_the_last_report_again_as_a_heartbeat() {
    let bench = Bench::paced(Pace { heartbeat: Duration::from_millis(30), ..QUICK });
    let (endpoint, control) = bench.server("", |_| status(204)).await;
    let (hook, webhook) = bench.server("/hook", |_| status(204)).await;
    bench.configure(&format!("control: {control}\nreport: {{webhooks: [{webhook}]}}"));
    bench.reach_three_stages();
    bench.beside(until(|| endpoint.requests().len() >= 6 && bench.is_delivered())).await;
    assert_eq!(
        (&sequences(&endpoint)[..6], &sequences(&hook)[..]),
        (&[1, 2, 3, 3, 3, 3][..], &[1, 2, 3][..])
    );
}
