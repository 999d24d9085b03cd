//! The path to the server, and the server's state.

use super::phrases::{
    AGENT_REQUEST, CONFIG_FETCH, DISCOVERY, NO_ANSWER, NODE_REQUEST, POD_NETWORK, STALLED, TUNNEL,
};
use super::{Rule, Sign, cause, hint, symptom};
use crate::faults::Code::*;

const NOT_READY: &[&str] = &[
    "500 Internal Server Error",
    "502 Bad Gateway",
    "503 Service Unavailable",
    "504 Gateway Time",
    ".crt: 50",
    "apiserver not ready",
    "runtime core not ready",
    "currently unable to handle the request",
    "an error on the server",
    "etcdserver: ",
    "apiserver disabled",
    "unable to return a response in the time allotted",
    "/cacerts: 50",
    "/config: 50",
    "/readyz: 50",
    "from server: starting",
    "apiserver is shutting down",
    "has not been ready yet",
    "poststarthook/",
    "is not yet ready",
    "server is starting",
    "not yet ready to handle",
    "caches not synchronized",
    "storage is (re)initializing",
    "before all known HTTP paths have been installed",
];

const NOT_TLS: &[&str] = &[
    "server gave HTTP response to HTTPS client",
    "first record does not look like a TLS handshake",
    "oversized record received",
    "malformed HTTP response",
    "remote error: tls: unrecognized name",
    "invalid character <",
    "unsupported protocol scheme",
];

const NO_PATH: &[&str] = &["dial tcp", "i/o timeout", "connection timed out", "no route to host"];

pub const SIGNS: &[Rule<Sign>] = rules! {
    cause(ServerEndpointWrong) => ["/cacerts", "failed to get CA certs"]
        and ["401 Unauthorized", "403 Forbidden", "404 Not Found", "400 Bad Request", "404 page not found",
            ": not authorized", ": Unauthorized", "/cacerts: 40", "/cacerts: 30"];
    cause(ServerEndpointWrong) => ["/v1-k3s/config", "/v1-rke2/config", "/server-bootstrap"]
        and ["404 Not Found", "/config: 404"];
    cause(ServerEndpointWrong) => NOT_TLS and AGENT_REQUEST;
    cause(ServerEndpointWrong) => NOT_TLS and DISCOVERY;
    cause(ServerEndpointWrong) => NOT_TLS and NODE_REQUEST;
    cause(ServerEndpointWrong) => ["only https:// URLs are supported",
        "Invalid server url, failed to parse", "apiServerEndpoint: Invalid value",
        "first path segment in URL cannot contain colon"];
    cause(ServerEndpointWrong) => [": invalid port", "missing port in address", "too many colons in address"]
        and ["https://", "discovery"];
    symptom(ServerEndpointWrong) => DISCOVERY and ["cluster-info not found", "cluster-info is forbidden",
        "could not find the requested resource", ": Unauthorized"];

    // A starting server says this of itself while its API comes up.
    cause(ServerNotReady).early() => NOT_READY and ["kube-proxy configuration"];
    cause(ServerNotReady).repeating() => NOT_READY and AGENT_REQUEST;
    cause(ServerNotReady).repeating() => NOT_READY and ["server is not ready"];
    cause(ServerNotReady) => NOT_READY and DISCOVERY;
    cause(ServerNotReady) => NOT_READY and CONFIG_FETCH;
    symptom(ServerNotReady).repeating() => NOT_READY and NODE_REQUEST;
    symptom(ServerNotReady) => NOT_READY and ["error execution phase"];
    symptom(ServerNotReady).repeating() => TUNNEL and NOT_READY;
    symptom(ServerNotReady).early() => ["runtime core not ready", "apiserver not ready"] unless ["Failed to retrieve node info"];
    hint(ServerNotReady).early() => ["not yet ready to handle request"];
    symptom(ServerNotReady).early() => ["Error from server (ServiceUnavailable): starting", "(ServiceUnavailable): apiserver not ready",
        "failed to get CA certs: starting", "config: starting", "server is not ready: starting", "failed to validate token: starting"];
    hint(ServerNotReady).early() => ["[-]poststarthook/", "[-]etcd failed", "[-]informer-sync failed", "readyz check failed"];
    symptom(ServerNotReady).lasting() => ["Waiting for supervisor to provide apiserver addresses",
        "Waiting for API server to become available", "Waiting for apiserver addresses"];

    // Diagnosis turns these into `server-unreachable` when the address is the one first given.
    cause(AdvertisedAddressUnreachable).repeating() => TUNNEL and NO_PATH unless ["dial tcp 127.0.0.1:"];
    cause(AdvertisedAddressUnreachable) => CONFIG_FETCH and NO_ANSWER;
    cause(AdvertisedAddressUnreachable) => CONFIG_FETCH and ["dial tcp"];
    hint(AdvertisedAddressUnreachable).repeating() => ["failed to connect to proxy"]
        unless ["bad handshake", "127.0.0.1:", "context canceled"];

    cause(MtuBlackhole).repeating() => ["while reading body"] and AGENT_REQUEST;
    symptom(MtuBlackhole) => STALLED and AGENT_REQUEST;
    symptom(MtuBlackhole) => STALLED and DISCOVERY;
    symptom(MtuBlackhole) => STALLED and CONFIG_FETCH;
    hint(MtuBlackhole).repeating() => STALLED and NODE_REQUEST;
    hint(MtuBlackhole).repeating() => STALLED
        and [":6443", ":6444", ":9345", "Unable to connect to the server", "create SubnetManager"];

    symptom(ServerUnreachable) => NO_ANSWER and AGENT_REQUEST;
    symptom(ServerUnreachable) => NO_ANSWER and DISCOVERY;
    symptom(ServerUnreachable).repeating() => NO_ANSWER and NODE_REQUEST;
    symptom(ServerUnreachable) => ["Failed to connect to", "connect to "] and ["port 6443", "port 9345"]
        and ["failed", "refused", "timed out"];
    hint(CniNotReady).early() => NO_ANSWER and POD_NETWORK;
    hint(ServerUnreachable).repeating() => NO_ANSWER and [":6443", ":6444", ":9345"] unless TUNNEL;
    hint(ServerUnreachable).repeating() => ["The connection to the server"] and [":6443 was refused"];
    hint(ServerUnreachable).repeating() => ["Dial error from load balancer",
        "failed to wait for apiserver ready"];
    hint(ServerUnreachable).repeating() => ["->FAILED from failed dial"];
    // What is left of these lines when a pager has cut off the reason.
    hint(ServerUnreachable) => ["failed to get CA certs", "failed to validate connection to cluster",
        "failed to request cluster info", "failed to request cluster-info",
        "failed to request the cluster-info"];
    hint(ServerUnreachable) => AGENT_REQUEST and ["Get https://", "Post https://"];
    hint(ServerUnreachable) => DISCOVERY and ["Server: Get https://", "cluster-info?timeout=10s: ",
        "timed out waiting for the condition"];
    hint(AdvertisedAddressUnreachable) => CONFIG_FETCH and ["config map: Get https://"];
    hint(ServerNotReady).repeating() => ["server is not ready"] and ["kubelet.crt: https://"];
    hint(ServerUnreachable).repeating() => ["unable to register node"] and ["Post https://"];
};
