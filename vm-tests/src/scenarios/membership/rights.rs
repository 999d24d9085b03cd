//! What the rights for minting and for roles allow and deny on the real API server, together and each alone.

use serde_json::{Value, json};

use super::made_up::node;
use crate::deployed::Deployed;
use crate::proxmox::Proxmox;
use crate::setup::repository;
use crate::{Lab, Result, wait};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

struct Bench<'a> {
    lab: &'a Lab,
    deployed: Deployed<'a>,
}

fn token(id: &str) -> Value {
    let data = json!({
        "token-id": id, "token-secret": "0123456789abcdef", "expiration": "2999-01-01T00:00:00Z",
        "usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:k3s:default-node-token",
    });
    let metadata = json!({"name": format!("bootstrap-token-{id}"), "namespace": "kube-system", "labels": {"joinagent.io/bootstrap-token": "true"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "bootstrap.kubernetes.io/token", "stringData": data})
}

fn token_with(pointer: &str, key: &str, value: Value) -> Value {
    let mut token = token("aaaaaa");
    let part = token.pointer_mut(pointer).and_then(Value::as_object_mut);
    part.map(|it| if value.is_null() { it.remove(key) } else { it.insert(key.to_owned(), value) });
    token
}

pub fn run(lab: &Lab) -> Result {
    let bench = Bench { lab, deployed: Deployed::prepare(lab, &Proxmox::start(lab)?, "join")? };
    node(lab, "worker", 1, true, json!({"zone": "a"}))?;
    node(lab, "server", 2, true, json!({"node-role.kubernetes.io/control-plane": ""}))?;
    lab.cluster.create(&token_with("/metadata", "labels", Value::Null))?;
    for name in ["k3s-serving", "w.node-password.k3s"] {
        lab.cluster.kubectl(&["create", "-n", "kube-system", "secret", "generic", name])?;
    }
    let password = format!("delete --raw {SECRETS}/w.node-password.k3s?dryRun=All");
    bench.minting()?;
    bench.roles()?;
    bench.gives(&password, &Value::Null, "")?;

    ["deletion", "roles", "sweep"].iter().try_for_each(|it| bench.withdraw(it))?;
    bench.gives(&password, &Value::Null, "may delete no Secret")?;
    bench.gives("label node worker node-role.kubernetes.io/a=", &Value::Null, "cannot patch")?;
    bench.gives("get --raw /api/v1/nodes", &Value::Null, "cannot list")?;
    bench.minting()
}

impl Bench<'_> {
    /// An empty denial is success. It waits, since a change of rights takes a moment.
    fn gives(&self, words: &str, input: &Value, denial: &str) -> Result {
        let input = if input.is_null() { String::new() } else { input.to_string() };
        let attempt = || Ok(self.deployed.kubectl_with_input(words, &input).err().map(|it| it.to_string()));
        let is_right = |said: &Option<String>| {
            said.as_ref().map_or(denial.is_empty(), |it| !denial.is_empty() && it.contains(denial))
        };
        wait::until(&format!("`{words}` with {input} to give `{denial}`"), attempt, is_right).map(drop)
    }

    fn withdraw(&self, folder: &str) -> Result {
        let path = repository().join("packaging/kubernetes").join(folder);
        self.lab.cluster.kubectl(&["delete", "-k", &path.to_string_lossy()]).map(drop)
    }

    fn minting(&self) -> Result {
        let try_create = format!("create --raw {SECRETS}?dryRun=All -f -");
        let account =
            json!({"name": "loot", "annotations": {"kubernetes.io/service-account.name": "default"}});
        let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "worker", "uid": "1"}]);
        for (secret, denial) in [
            (
                json!({"metadata": account, "type": "kubernetes.io/service-account-token"}),
                "may make no Secret but",
            ),
            (token_with("", "type", "Opaque".into()), "may make no Secret but"),
            (token_with("/metadata", "name", "other".into()), "may make no Secret but"),
            (token_with("/metadata", "labels", Value::Null), "may make no Secret but"),
            (token_with("/metadata", "finalizers", json!(["example.com/stay"])), "may make no Secret but"),
            (token_with("/metadata", "ownerReferences", owner), "may make no Secret but"),
            (token_with("/stringData", "expiration", Value::Null), "tokens that expire"),
            (token_with("/stringData", "expiration", "".into()), "tokens that expire"),
            (
                token_with("/stringData", "auth-extra-groups", "system:bootstrappers:admins".into()),
                "tokens for nodes",
            ),
            (token_with("/stringData", "usage-other", "true".into()), "tokens for nodes"),
        ] {
            self.gives(&try_create, &secret, denial)?;
        }
        self.gives(&format!("create --raw {SECRETS} -f -"), &token("bbbbbb"), "")?;
        for (words, denial) in [
            (format!("get --raw {SECRETS}/bootstrap-token-bbbbbb"), "cannot get"),
            (format!("delete --raw {SECRETS}/bootstrap-token-aaaaaa?dryRun=All"), "may delete no Secret"),
            (format!("delete --raw {SECRETS}/k3s-serving?dryRun=All"), "may delete no Secret"),
            (format!("delete --raw {SECRETS}/bootstrap-token-bbbbbb"), ""),
            ("create -n default secret generic other".to_owned(), "cannot create"),
        ] {
            self.gives(&words, &Value::Null, denial)?;
        }
        self.lab.note("it can make and delete its own tokens, and no other Secret");
        Ok(())
    }

    fn roles(&self) -> Result {
        let labels = |labels: Value| json!({"metadata": {"labels": labels}});
        let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]);
        for (name, patch, denial) in [
            ("worker", labels(json!({"zone": "b"})), "but its roles"),
            ("worker", labels(json!({"zone": null})), "but its roles"),
            ("worker", labels(json!({"node-restriction.kubernetes.io/a": ""})), "but its roles"),
            ("worker", json!({"metadata": {"annotations": {"a": "b"}}}), "but its roles"),
            ("worker", json!({"metadata": {"ownerReferences": owner}}), "but its roles"),
            ("worker", json!({"spec": {"unschedulable": true}}), "but its roles"),
            ("worker", labels(json!({"node-role.kubernetes.io/etcd": ""})), "the control plane"),
            ("server", labels(json!({"node-role.kubernetes.io/worker": ""})), "the control plane"),
            ("server", labels(json!({"node-role.kubernetes.io/control-plane": null})), "but its roles"),
            ("worker", labels(json!({"node-role.kubernetes.io/worker": ""})), ""),
        ] {
            self.gives(
                &format!("patch node {name} --dry-run=server --type=merge --patch={patch}"),
                &Value::Null,
                denial,
            )?;
        }
        self.lab.note("it can give a worker a role, and change nothing else");
        Ok(())
    }
}
