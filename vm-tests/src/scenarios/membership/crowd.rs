//! Two hundred machines ask at once, against the stand-ins for Proxmox and Hetzner. No VM is booted.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use stand_in::hetzner::{self, Hetzner, Server};

use super::made_up::{GROUPS, expect, guest, join_request, new_secret, node, place_proof, uuid};
use super::{bootstrap_tokens, delete_bootstrap_tokens, wait_until_deleted, wait_until_no_token_is_left};
use crate::control::{Endpoint, NODE_TOKEN, answer_to};
use crate::deployed::Deployed;
use crate::process::write;
use crate::proxmox::{Proxmox, WORKERS};
use crate::{Lab, Result, ensure, ensure_eq, wait};

const CROWD: Range<u32> = 1000..1200;
const LIMIT: Duration = Duration::from_secs(30);

/// `meanwhile` runs while they wait. Returns each status; 0 where no answer came.
fn at_once(requests: Vec<Command>, meanwhile: impl FnOnce()) -> Vec<u16> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            requests.into_iter().map(|mut it| scope.spawn(move || answer_to(&mut it).map_or(0, |it| it.0))),
        );
        meanwhile();
        threads.into_iter().map(|it| it.join().unwrap_or_default()).collect()
    })
}

fn all_are_granted(lab: &Lab, requests: Vec<Command>) -> Result {
    let began = Instant::now();
    let (statuses, took) = (at_once(requests, || {}), began.elapsed());
    ensure!(statuses.iter().all(|it| *it == 200) && took < LIMIT, "after {took:?}: {statuses:?}");
    ensure_eq!(bootstrap_tokens(lab)?.len(), CROWD.len());
    lab.note(&format!("{} requests were granted in {took:.1?}", CROWD.len()));
    Ok(())
}

pub fn on_proxmox(lab: &Lab) -> Result {
    let proxmox = Proxmox::start(lab)?;
    CROWD.for_each(|id| proxmox.put(id, guest(id, &format!("w{id}"))));
    let mut deployed = Deployed::prepare(lab, &proxmox, "join")?;
    delete_bootstrap_tokens(lab)?;
    deployed.write_groups(GROUPS)?;
    deployed.set_option("--token-ttl=1m");
    deployed.resume()?;
    let requests = |endpoint: &Endpoint<'_>| {
        CROWD.map(|id| join_request(endpoint, id, "", &place_proof(&proxmox, id))).collect()
    };
    all_are_granted(lab, requests(&deployed.endpoint))?;
    let most = proxmox.api.datacenter().most_at_once;
    ensure!(most <= WORKERS, "Proxmox had {most} requests at once");

    // Each kill finds some requests before, in and after the making of their tokens.
    for delay in [1, 2, 3].map(Duration::from_secs) {
        let statuses = at_once(requests(&deployed.endpoint), || {
            std::thread::sleep(delay);
            deployed.stop();
        });
        ensure!(statuses.contains(&0) && bootstrap_tokens(lab)?.len() <= CROWD.len(), "{statuses:?}");
        deployed.resume()?;
    }
    deployed.stop();
    let killed = Instant::now();
    wait_until_no_token_is_left(lab)?;
    ensure!(killed.elapsed() < Duration::from_secs(90), "a token has outlived its minute");
    lab.note("with the endpoint killed, every token has expired by itself");
    Ok(())
}

fn address(id: u32) -> IpAddr {
    [127, 1, (id / 250) as u8, (id % 250 + 1) as u8].into()
}

fn server(id: u32, name: &str) -> Server {
    Server {
        name: name.to_owned(),
        status: "running",
        labels: [("pool", "workers")].into(),
        network: 7,
        address: address(id),
    }
}

pub fn on_hetzner(lab: &Lab) -> Result {
    let (outsider, stopped, old, new) = (1, 2, 3, 4);
    let cloud = Hetzner::start(SocketAddr::from(([127, 0, 0, 1], 0)))?;
    let put = |id: u32, server| drop(cloud.project().servers.insert(id.into(), server));
    CROWD.for_each(|id| put(id, server(id, &format!("w{id}"))));
    put(outsider, Server { labels: [].into(), ..server(outsider, "outsider") });
    put(stopped, Server { status: "off", ..server(stopped, "stopped") });
    put(old, server(old, "reused"));
    let (token_file, groups) = (lab.scratch.join("hcloud-token"), lab.scratch.join("groups.yaml"));
    write(&token_file, hetzner::TOKEN)?;
    write(&groups, GROUPS.replace("pool: workers", "label: pool=workers"))?;
    delete_bootstrap_tokens(lab)?;
    let mut endpoint = Endpoint::prepare(lab)?;
    endpoint.environment.push(("HCLOUD_ENDPOINT", cloud.url.clone()));
    let paths = [token_file, groups, lab.cluster.kubeconfig()].map(|it| it.display().to_string());
    endpoint.start(&[
        "--hetzner-token-file",
        &paths[0],
        "--groups",
        &paths[1],
        "--kubeconfig",
        &paths[2],
        "--release",
    ])?;

    let from = |mut request: Command, id| {
        request.args(["--interface", &address(id).to_string()]);
        request
    };
    let join =
        |id: u32, sender| from(join_request(&endpoint, id, &format!("?serial={id}"), &new_secret()), sender);
    all_are_granted(lab, CROWD.map(|id| join(id, id)).collect())?;
    let spent = cloud.project().requests;
    ensure!(spent <= CROWD.len() + 15 && cloud.project().refused == 0, "it has spent {spent} requests");
    lab.note(&format!("that took {spent} of Hetzner's {} requests", hetzner::QUOTA));

    expect(&mut join(outsider, outsider), 409, "server 1 is in no group")?;
    for (id, sender) in [(stopped, stopped), (CROWD.start, outsider), (999, 999)] {
        expect(&mut join(id, sender), 403, "could not prove")?;
    }
    let mut impostor =
        from(join_request(&endpoint, CROWD.start, &format!("?serial={old}"), &new_secret()), old);
    expect(&mut impostor, 403, "could not prove")?;

    let as_node = |id: u32, route: &str| from(endpoint.curl(NODE_TOKEN, route), id);
    expect(&mut as_node(old, &format!("/v1/machines/{}/name?serial={old}", uuid(old))), 200, "reused")?;
    let report =
        json!({"machine": uuid(old), "run": "r", "sequence": 1, "state": "ready", "stage": "finish"});
    expect(as_node(old, "/v1/reports").args(["--json", &report.to_string()]), 200, "repeat")?;
    node(lab, "reused", old, false, json!({}))?;
    cloud.project().servers.remove(&old.into());
    put(new, Server { address: address(old), ..server(new, "reused") });
    // The cache still has the old server at this address.
    expect(&mut join(old, old), 403, "could not prove")?;
    let release = || {
        answer_to(
            as_node(old, &format!("/v1/machines/{}/release?serial={new}", uuid(new)))
                .args(["--request", "POST"]),
        )
    };
    wait::until("the release", release, |it| it.0 == 200)?;
    wait_until_deleted(lab, "reused")?;
    lab.note("lookup and release work, for a machine that only ever reported");

    cloud.project().remaining = 0.0;
    let answers =
        (0..5).map(|_| answer_to(&mut join(new, old)).map(|it| it.0)).collect::<Result<Vec<_>>>()?;
    ensure!(
        answers[1..] == [503; 4] && cloud.project().refused <= 1,
        "it goes on asking at the limit: {answers:?}"
    );
    cloud.project().remaining = hetzner::QUOTA;
    let again = || answer_to(&mut join(new, old)).map(|it| it.0);
    wait::until("a grant once the limit has passed", again, |it| *it == 200)?;
    cloud.project().is_down = true;
    expect(&mut join(CROWD.start, CROWD.start), 503, "does not answer").map(drop)
}
