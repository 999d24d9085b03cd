//! Who gets no token, and what a token and a machine's own token are good for. No VM is booted.

use serde_json::{Value, json};

use super::made_up::{self, GROUPS, expect, guest, join_request, new_secret, node, place_proof, uuid};
use super::{bootstrap_tokens, delete_bootstrap_tokens, wait_for_role, wait_until_no_token_is_left};
use crate::control::{NODE_TOKEN, answer_to};
use crate::deployed::Deployed;
use crate::proxmox::{Guest, Proxmox};
use crate::{Lab, Result, ensure, ensure_eq, wait};

const GOOD: u32 = 100;
const OUTSIDER: u32 = 101;
const STOPPED: u32 = 102;
const READY: u32 = 103;
const SERVERS_NAME: u32 = 104;
const ANOTHERS_NAME: u32 = 105;
const STRANGER: u32 = 999;
const UNPROVEN: &str = "could not prove itself";

struct Bench<'a> {
    lab: &'a Lab,
    proxmox: &'a Proxmox,
    deployed: Deployed<'a>,
}

pub fn run(lab: &Lab) -> Result {
    let proxmox = Proxmox::start(lab)?;
    for (id, name) in [(GOOD, "good"), (READY, "ready"), (SERVERS_NAME, "server"), (ANOTHERS_NAME, "taken")] {
        proxmox.put(id, guest(id, name));
    }
    proxmox.put(OUTSIDER, Guest { pool: None, tags: vec!["gpu"], ..guest(OUTSIDER, "outsider") });
    proxmox.put(STOPPED, Guest { started: None, ..guest(STOPPED, "stopped") });
    let mut bench = Bench { lab, proxmox: &proxmox, deployed: Deployed::prepare(lab, &proxmox, "join")? };
    delete_bootstrap_tokens(lab)?;
    bench.deployed.write_groups(GROUPS)?;
    bench.deployed.resume()?;

    bench.each_is_refused()?;
    bench.a_stranger_costs_nothing()?;
    let grant = bench.a_proof_counts_once_also_over_a_kill()?;
    bench.the_token_goes_and_the_roles_come()?;
    bench.its_own_token_is_for_itself(grant["machine_token"].as_str().unwrap_or_default())?;
    bench.groups_are_read_again()?;
    bench.no_inventory_no_token()
}

impl Bench<'_> {
    fn ask(&self, id: u32, secret: &str, status: u16, text: &str) -> Result<Value> {
        expect(&mut join_request(&self.deployed.endpoint, id, "", secret), status, text)
    }

    fn prove_and_ask(&self, id: u32, status: u16, text: &str) -> Result<Value> {
        self.ask(id, &place_proof(self.proxmox, id), status, text)
    }

    fn each_is_refused(&self) -> Result {
        node(self.lab, "ready", READY, true, json!({}))?;
        node(self.lab, "server", SERVERS_NAME, false, json!({"node-role.kubernetes.io/control-plane": ""}))?;
        node(self.lab, "taken", STRANGER, true, json!({}))?;
        self.prove_and_ask(OUTSIDER, 409, "VM 101 is in no group")?;
        self.prove_and_ask(READY, 409, "node-ready")?;
        self.prove_and_ask(SERVERS_NAME, 409, "control plane")?;
        self.prove_and_ask(ANOTHERS_NAME, 409, "another machine's")?;
        made_up::set_ready(self.lab, "taken", false)?;
        self.prove_and_ask(ANOTHERS_NAME, 409, "never seen in the inventory")?;

        let stale = place_proof(self.proxmox, GOOD);
        place_proof(self.proxmox, GOOD);
        let unproven = [
            (STOPPED, place_proof(self.proxmox, STOPPED)),
            (GOOD, new_secret()),
            (GOOD, stale),
            (GOOD, String::new()),
            (GOOD, place_proof(self.proxmox, OUTSIDER)),
        ];
        let strangers = self.ask(STRANGER, &new_secret(), 403, UNPROVEN)?;
        for (id, secret) in unproven {
            ensure_eq!(self.ask(id, &secret, 403, UNPROVEN)?, strangers);
        }
        ensure_eq!(bootstrap_tokens(self.lab)?, [""; 0]);
        let page = self.deployed.endpoint.get("/")?;
        for text in ["VM 101 is in no group", "the VM is not running", "Proxmox has no VM with this UUID"] {
            ensure!(page.contains(text), "the page lacks `{text}`");
        }
        self.lab.note("each is refused, and only a proven machine is told why");
        Ok(())
    }

    fn a_stranger_costs_nothing(&self) -> Result {
        let reads =
            || self.proxmox.api.datacenter().requests.iter().filter(|it| it.ends_with("file-read")).count();
        let before = reads();
        let ask = |_| {
            answer_to(&mut join_request(&self.deployed.endpoint, STRANGER, "", &new_secret())).map(|it| it.0)
        };
        let statuses = (0..30).map(ask).collect::<Result<Vec<_>>>()?;
        ensure!(statuses.contains(&429) && statuses.iter().all(|it| [403, 429].contains(it)), "{statuses:?}");
        ensure_eq!(reads(), before);
        Ok(())
    }

    fn a_proof_counts_once_also_over_a_kill(&mut self) -> Result<Value> {
        let secret = place_proof(self.proxmox, GOOD);
        let first = self.ask(GOOD, &secret, 200, "\"good\"")?;
        self.ask(GOOD, &secret, 403, UNPROVEN)?;
        self.deployed.resume()?;
        self.ask(GOOD, &secret, 403, UNPROVEN)?;

        let second = self.prove_and_ask(GOOD, 200, "sha256:")?;
        ensure!(first["token"] != second["token"], "the token is the same");
        ensure_eq!(bootstrap_tokens(self.lab)?.len(), 1);
        let log = self.deployed.endpoint.log()?;
        for key in ["token", "machine_token"] {
            ensure!(second[key].as_str().is_some_and(|it| !log.contains(it)), "the log has the {key}");
        }
        Ok(second)
    }

    /// The Node comes while the endpoint is down.
    fn the_token_goes_and_the_roles_come(&mut self) -> Result {
        self.deployed.stop();
        node(self.lab, "good", GOOD, false, json!({}))?;
        self.deployed.resume()?;
        wait_for_role(self.lab, "good", "worker")?;
        ensure_eq!(bootstrap_tokens(self.lab)?.len(), 1);
        made_up::set_ready(self.lab, "good", true)?;
        wait_until_no_token_is_left(self.lab)
    }

    fn its_own_token_is_for_itself(&self, own: &str) -> Result {
        let endpoint = &self.deployed.endpoint;
        let report = |token, id, status, text| {
            let report =
                json!({"machine": uuid(id).to_uppercase(), "run": "r", "sequence": 1, "state": "ready"});
            expect(endpoint.curl(token, "/v1/reports").args(["--json", &report.to_string()]), status, text)
        };
        let leave = |token, id, status, text| {
            expect(
                endpoint.curl(token, &format!("/v1/machines/{}/leave", uuid(id))).args(["--request", "POST"]),
                status,
                text,
            )
        };
        report(own, GOOD, 200, "repeat")?;
        report(own, READY, 403, "another machine's")?;
        report(NODE_TOKEN, GOOD, 403, "a token of its own")?;
        report(NODE_TOKEN, READY, 200, "repeat")?;
        expect(&mut endpoint.curl(own, "/v1/machines"), 401, "wrong")?;

        leave(NODE_TOKEN, READY, 403, "own token")?;
        leave(own, READY, 403, "another machine's")?;
        leave(own, GOOD, 409, "node-ready")?;
        made_up::set_ready(self.lab, "good", false)?;
        for _ in 0..2 {
            leave(own, GOOD, 200, "\"good\"")?;
        }
        ensure_eq!(self.lab.cluster.node_names()?, ["ready", "server", "taken"]);
        endpoint.wait_until_shown("/metrics", "joinagent_node_deletions_total{reason=\"leave\"} 1")
    }

    fn groups_are_read_again(&self) -> Result {
        self.deployed.write_groups(&format!("{GROUPS}- match: {{tags: gpu}}\n"))?;
        self.deployed.endpoint.wait_until_shown("/", "groups.yaml:4: group 2: unknown key")?;
        self.prove_and_ask(GOOD, 200, "token")?;
        self.deployed.write_groups(&format!("{GROUPS}- match: {{tag: gpu}}\n"))?;
        wait::until(
            "the notice to go",
            || self.deployed.endpoint.get("/"),
            |it| !it.contains("groups.yaml"),
        )?;
        self.prove_and_ask(OUTSIDER, 200, "\"outsider\"").map(drop)
    }

    fn no_inventory_no_token(&self) -> Result {
        delete_bootstrap_tokens(self.lab)?;
        self.proxmox.api.datacenter().is_down = true;
        self.prove_and_ask(GOOD, 503, "the inventory does not answer")?;
        ensure_eq!(bootstrap_tokens(self.lab)?, [""; 0]);
        Ok(())
    }
}
