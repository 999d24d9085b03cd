//! What the manifests let the endpoint do to the real API server, and what they do not. No VM is booted.

use std::time::Duration;

use serde_json::{Value, json};

use crate::deployed::Deployed;
use crate::proxmox::{Guest, NODES, Proxmox};
use crate::{Lab, Result, ensure, ensure_eq, wait};

const OLD: &str = "01d00000-1111-4222-8333-444455556666";
const NEW: &str = "0e300000-1111-4222-8333-444455556666";
const ROLE: &str = "joinagent-release";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

struct Bench<'a> {
    lab: &'a Lab,
    proxmox: &'a Proxmox,
    deployed: Deployed<'a>,
}

pub fn run(lab: &Lab) -> Result {
    let proxmox = Proxmox::start(lab)?;
    proxmox.put(100, Guest { node: NODES[1], ..Guest::running("w", OLD) });
    let bench = Bench { lab, proxmox: &proxmox, deployed: Deployed::start(lab, &proxmox)? };
    bench.node("w", "worker", "Unknown")?;
    ["w.node-password.k3s", "w.node-password.rke2", "k3s-serving"]
        .iter()
        .try_for_each(|it| bench.secret(it))?;
    bench.all_else_is_denied()?;
    bench.an_unseen_holder_is_not_gone()?;
    bench.each_verb_is_needed()?;
    bench.a_lone_secret_must_predate_the_start()
}

impl Bench<'_> {
    fn node(&self, name: &str, role: &str, ready: &str) -> Result {
        let metadata = json!({"name": name, "labels": {format!("node-role.kubernetes.io/{role}"): "true"}});
        let status =
            json!({"conditions": [{"type": "Ready", "status": ready}], "nodeInfo": {"systemUUID": OLD}});
        self.lab
            .cluster
            .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}))
    }

    fn secret(&self, name: &str) -> Result {
        let metadata = json!({"name": name, "namespace": "kube-system"});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": true, "stringData": {"hash": "x"}});
        self.lab.cluster.create(&secret)
    }

    fn passwords(&self) -> Result<usize> {
        Ok(self
            .lab
            .cluster
            .kubectl(&["get", "-n", "kube-system", "secrets", "-o", "name"])?
            .matches("node-password")
            .count())
    }

    /// Waits, since a change of rights takes a moment to reach the authoriser.
    fn release_gives(&self, code: u16, text: &str) -> Result {
        let ask = || self.deployed.endpoint.ask_as_node("POST", &format!("/v1/machines/{NEW}/release"));
        let is_expected = |(status, body): &(u16, Value)| *status == code && body.to_string().contains(text);
        wait::until(&format!("{code} with `{text}`"), ask, is_expected).map(drop)
    }

    fn all_else_is_denied(&self) -> Result {
        self.node("live", "worker", "True")?;
        self.node("server", "etcd", "Unknown")?;
        let trial = format!("delete --raw {SECRETS}/k3s-serving?dryRun=All&propagationPolicy=Orphan");
        let attempt =
            |words: &str| self.deployed.kubectl(words).err().map(|it| it.to_string()).unwrap_or_default();
        wait::until(
            "the policy to be in force",
            || Ok(attempt(&trial)),
            |it| it.contains("but a node password"),
        )?;
        for (words, denial) in [
            (&*format!("delete --raw {SECRETS}/k3s-serving"), "but a node password"),
            ("delete --raw /api/v1/nodes/live", "that is Ready"),
            ("delete --raw /api/v1/nodes/server", "of the control plane"),
            (&format!("get --raw {SECRETS}/w.node-password.k3s"), "cannot get"),
            (&format!("get --raw {SECRETS}"), "cannot list"),
            (&format!("delete --raw {SECRETS}"), "cannot deletecollection"),
            ("delete --raw /api/v1/namespaces/default/secrets/w.node-password.k3s", "cannot delete"),
            ("get --raw /api/v1/nodes", "cannot list"),
            ("label node server node-role.kubernetes.io/etcd-", "cannot patch"),
            (&format!("delete validatingadmissionpolicybinding {ROLE}"), "cannot delete"),
        ] {
            let said = attempt(words);
            ensure!(said.contains(denial), "`{words}` is not denied with `{denial}`: {said}");
        }
        self.lab.note("the token can do nothing else");
        Ok(())
    }

    fn an_unseen_holder_is_not_gone(&self) -> Result {
        self.proxmox.put(101, Guest::running("w", NEW));
        self.release_gives(409, "still exists")?;
        self.proxmox.api.datacenter().offline_node = Some(NODES[1]);
        self.release_gives(409, "still exists")?;
        self.proxmox.change(100, |guest| guest.is_hidden = true);
        self.release_gives(409, "hidden")?;
        ensure_eq!(self.passwords()?, 2);
        Ok(())
    }

    fn each_verb_is_needed(&self) -> Result {
        let mut grants = Vec::new();
        for kind in ["clusterrole", "role"] {
            let role = self.lab.cluster.kubectl(&["get", "-n", "kube-system", kind, ROLE, "-o", "json"])?;
            let rules = serde_json::from_str::<Value>(&role)?["rules"].take();
            ensure_eq!(rules.as_array().map(Vec::len), Some(1));
            let verbs: Vec<String> = serde_json::from_value(rules[0]["verbs"].clone())?;
            grants.extend(verbs.into_iter().map(|verb| (kind, verb, rules.clone())));
        }
        for (kind, verb, rules) in grants {
            let set = |rules: &Value| {
                let patch = format!("--patch={}", json!({"rules": rules}));
                self.lab.cluster.kubectl(&["patch", "-n", "kube-system", kind, ROLE, "--type=merge", &patch])
            };
            let resource = rules[0]["resources"][0].as_str().unwrap_or_default();
            set(&serde_json::from_str(&rules.to_string().replace(&format!("\"{verb}\""), "\"nothing\""))?)?;
            let question = format!("auth can-i -n kube-system {verb} {resource}");
            wait::until(
                "the right to go",
                || Ok(self.deployed.kubectl(&question).is_err()),
                |&is_gone| is_gone,
            )?;
            self.proxmox.destroy(100);
            self.release_gives(503, &format!("cannot {verb} resource \\\"{resource}\\\""))?;
            set(&rules)?;
        }
        ensure_eq!((self.passwords()?, self.lab.cluster.node("w").is_ok()), (2, true));
        self.release_gives(200, "\"w\"")?;
        ensure_eq!(self.passwords()?, 0);
        ensure_eq!(self.lab.cluster.node_names()?, ["live", "server"]);
        self.lab.note("each granted verb is needed, and together they are enough");
        Ok(())
    }

    /// Also under a new token, the old one having lapsed with its account.
    fn a_lone_secret_must_predate_the_start(&self) -> Result {
        self.secret("w.node-password.k3s")?;
        self.release_gives(409, "after VM 101 started")?;
        for verb in ["delete", "create"] {
            self.lab.cluster.kubectl(&[verb, "-n", "joinagent", "serviceaccount", "joinagent-control"])?;
        }
        self.release_gives(503, "401")?;
        self.deployed.issue_token()?;
        // The start has to be clearly later than the Secret, in whole seconds.
        std::thread::sleep(Duration::from_secs(5));
        ensure_eq!(self.passwords()?, 1);
        self.proxmox.put(101, Guest::running("w", NEW));
        self.release_gives(200, "\"w\"")?;
        ensure_eq!(self.passwords()?, 0);
        self.lab.cluster.kubectl(&["get", "-n", "kube-system", "secret", "k3s-serving"]).map(drop)
    }
}
