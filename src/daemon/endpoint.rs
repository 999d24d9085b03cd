//! What a machine asks of the control endpoint: its name, and the release of that name.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use reqwest::Method;

use crate::facts::Facts;
use crate::faults::{Code, Fault, fault};
use crate::host::{Host, kernel};
use crate::lifecycle::naming::Candidate;
use crate::report::web::{Answer, Client, Destination, WebError};

/// The endpoint may have to ask the hypervisor and the cluster first.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Passes come every other second, and need not each ask again.
const FRESH: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("control.url is not set")]
    NotConfigured,
    #[error(transparent)]
    Web(#[from] WebError),
}

#[derive(Debug, PartialEq)]
pub enum Release {
    Granted,
    /// With the reason, as a line of evidence.
    Withheld(String),
}

/// What the endpoint has said in this run, and when.
#[derive(Default)]
pub struct Endpoint {
    name: RefCell<Option<(Duration, String)>>,
    released: Cell<Option<Duration>>,
    /// With the refusal, if it was one.
    pub(super) last_join_request: RefCell<Option<(Duration, Option<Fault>)>>,
}

/// Hetzner's API knows a server by the serial in its firmware, and not by its UUID.
pub(super) fn route(host: &Host, machine: &str, what: &str) -> String {
    let serial = kernel::dmi(&host.files, "product_serial").and_then(|it| it.parse::<u64>().ok());
    format!("/v1/machines/{machine}/{what}{}", serial.map(|it| format!("?serial={it}")).unwrap_or_default())
}

pub(super) async fn ask(
    host: &Host,
    facts: &Facts,
    method: Method,
    machine: &str,
    what: &str,
) -> Result<Answer, AskError> {
    let destination = Destination::control(&facts.settings).ok_or(AskError::NotConfigured)?;
    let client = Client::new(host, &destination, TIMEOUT)?;
    Ok(client.send(method, &route(host, machine, what), None).await?)
}

impl Endpoint {
    pub fn forget(&self) {
        self.name.take();
        self.released.take();
        self.last_join_request.take();
    }

    /// `None` where the endpoint has no say. While it cannot answer, no other source takes its place.
    pub async fn name(&self, host: &Host, facts: &Facts, machine: &str) -> Result<Option<Candidate>, Fault> {
        if !facts.settings.control.name_lookup.0 || facts.settings.node.name.is_some() {
            return Ok(None);
        }
        let known = self.name.borrow().clone();
        let name = match known {
            Some((when, name)) if kernel::uptime() < when + FRESH => name,
            known => {
                // An endpoint that goes away after it has answered does not stop the join.
                let name = look_up(host, facts, machine)
                    .await
                    .or_else(|fault| known.map(|(_, name)| name).ok_or(fault))?;
                self.name.replace(Some((kernel::uptime(), name.clone())));
                name
            }
        };
        Ok(Some(Candidate { source: "the control endpoint", name }))
    }

    /// No guest may delete a Node or a Secret; the control endpoint decides.
    pub async fn release(&self, host: &Host, facts: &Facts, machine: &str) -> Release {
        // A grant that has not helped must not be followed by attempt upon attempt.
        if self.released.get().is_some_and(|when| kernel::uptime() < when + FRESH) {
            return Release::Withheld("the control endpoint has just released the name".to_owned());
        }
        match ask(host, facts, Method::POST, machine, "release").await {
            Ok(answer) if answer.status.is_success() => {
                self.released.set(Some(kernel::uptime()));
                Release::Granted
            }
            Ok(answer) => {
                Release::Withheld(format!("the control endpoint does not release the name: {answer}"))
            }
            Err(error) => Release::Withheld(format!("the control endpoint cannot be asked: {error}")),
        }
    }
}

async fn look_up(host: &Host, facts: &Facts, machine: &str) -> Result<String, Fault> {
    let (trouble, cause, advice) = match ask(host, facts, Method::GET, machine, "name").await {
        Err(error) => (
            "cannot be asked for",
            error.to_string(),
            "Start the endpoint, or correct the keys under control",
        ),
        Ok(answer) => match (answer.status.as_u16(), answer.body["name"].as_str()) {
            (200, Some(name)) if !name.is_empty() => return Ok(name.to_owned()),
            (200, _) => ("does not tell", "its answer holds no name".to_owned(), "Correct control.url"),
            (401 | 403, _) => (
                "does not tell",
                answer.to_string(),
                "Put its node token in the file that control.token_file names",
            ),
            (404, _) => (
                "does not yet know",
                answer.to_string(),
                "See that its inventory has a VM with this SMBIOS UUID",
            ),
            _ => ("does not tell", answer.to_string(), "Read the endpoint's log"),
        },
    };
    Err(fault!(Code::HostnameDrift, "the control endpoint {trouble} this VM's name")
        .evidence(cause)
        .evidence(format!("control.name_lookup is on, and this machine is {machine}"))
        .remedy(format!("{advice}. Or name the node here"))
        .see("echo 'node: {name: NAME}' > /etc/joinagent/config.d/zz-name.yaml")
        .retryable(true))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;
    use crate::kube::fake::{Authority, Reply, Server};

    async fn endpoint(reply: impl Fn() -> Reply + Send + Sync + 'static) -> (Scratch, Server, Facts) {
        let (scratch, authority) = (Scratch::new(), Authority::new("control", None));
        let server = Server::replying(&authority.issue("127.0.0.1"), move |_| reply()).await;
        scratch.write("/ca.pem", &authority.pem());
        scratch.write("/token", "the-node-token\n");
        let keys = "token_file: /token, ca_file: /ca.pem, name_lookup: true";
        let config = format!("control: {{url: 'https://{}/', {keys}}}", server.address);
        let facts = scratch.facts(Distribution::K3s, &config);
        (scratch, server, facts)
    }

    fn asked(server: &Server) -> Vec<String> {
        let requests = server.requests().into_iter();
        requests.map(|it| format!("{} {} {}", it.method, it.path, it.authorization.unwrap())).collect()
    }

    #[tokio::test]
    async fn a_name_is_asked_for_once_and_outlives_the_endpoint() {
        let (scratch, server, facts) = endpoint(|| Reply::Whole(200, r#"{"name": "Worker-7"}"#.into())).await;
        let endpoint = Endpoint::default();
        for _ in 0..2 {
            assert_eq!(endpoint.name(facts.host(), &facts, "m-1").await.unwrap().unwrap().name, "Worker-7");
        }
        assert_eq!(asked(&server), ["GET /v1/machines/m-1/name Bearer the-node-token"]);
        scratch.write("/token", "");
        endpoint.name.borrow_mut().as_mut().unwrap().0 = Duration::ZERO;
        assert_eq!(endpoint.name(facts.host(), &facts, "m-1").await.unwrap().unwrap().name, "Worker-7");
        endpoint.forget();
        assert_eq!(
            endpoint.name(facts.host(), &facts, "m-1").await.unwrap_err().evidence[0],
            "/token is empty"
        );
    }

    #[tokio::test]
    async fn every_other_answer_is_a_fault_to_wait_out() {
        type Answering = fn() -> Reply;
        let cases: [(Answering, &str); 5] = [
            (|| Reply::Whole(404, r#"{"error": "no such VM"}"#.into()), "404 Not Found: no such VM"),
            (|| Reply::Whole(409, r#"{"error": "two VMs", "name": "a"}"#.into()), "409 Conflict: two VMs"),
            (|| Reply::Whole(200, "<html>".into()), "holds no name"),
            (|| Reply::Endless(200), "holds no name"),
            (|| Reply::Header(307, "location: /elsewhere".to_owned()), "redirects are not followed"),
        ];
        for (reply, evidence) in cases {
            let (_scratch, server, facts) = endpoint(reply).await;
            let fault = Endpoint::default().name(facts.host(), &facts, "m-1").await.unwrap_err();
            assert_eq!(
                (fault.code, fault.retryable, server.requests().len()),
                (Code::HostnameDrift, true, 1)
            );
            assert!(fault.evidence[0].ends_with(evidence), "{fault:?}");
        }
    }

    #[tokio::test]
    async fn a_release_is_asked_for_by_machine_and_a_refusal_is_passed_on() {
        let (_scratch, server, facts) =
            endpoint(|| Reply::Whole(409, r#"{"error": "the holder still runs"}"#.into())).await;
        let answer = Endpoint::default().release(facts.host(), &facts, "m-1").await;
        assert!(
            matches!(&answer, Release::Withheld(why) if why.ends_with("409 Conflict: the holder still runs")),
            "{answer:?}"
        );
        assert_eq!(asked(&server), ["POST /v1/machines/m-1/release Bearer the-node-token"]);
    }

    #[tokio::test]
    async fn a_grant_that_did_not_help_is_not_asked_for_again_at_once() {
        let (_scratch, server, facts) = endpoint(|| Reply::Whole(200, "{}".into())).await;
        let endpoint = Endpoint::default();
        assert_eq!(endpoint.release(facts.host(), &facts, "m-1").await, Release::Granted);
        assert_ne!(endpoint.release(facts.host(), &facts, "m-1").await, Release::Granted);
        assert_eq!(server.requests().len(), 1);
    }
}
