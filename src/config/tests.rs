use serde_json::{Value, json};

use super::*;

fn merged(texts: &[&str]) -> Result<Merged, ConfigError> {
    let layer = |(index, text): (usize, &&str)| Layer::decode(&format!("{index}.yaml"), text.as_bytes());
    merge(&texts.iter().enumerate().map(layer).collect::<Result<Vec<_>, _>>()?)
}

fn shown(texts: &[&str]) -> Value {
    merged(texts).unwrap().settings.shown()
}

fn error(text: &str) -> String {
    merged(&[text]).err().unwrap_or_else(|| panic!("{text:?} is accepted")).to_string()
}

#[test]
fn maps_merge_lists_replace_and_one_token_source_displaces_another() {
    let first =
        "cluster: {server: a, token: first-layer}\nnode: {labels: {a: '1'}, taints: ['x:NoSchedule']}";
    let both = shown(&[
        first,
        "# only a comment",
        "cluster: {token_file: /t}\nnode: {labels: {b: '2'}, taints: ['y:NoExecute']}",
    ]);
    assert_eq!(both["cluster"], json!({"server": "https://a:6443", "token_file": "/t"}));
    assert_eq!(
        (&both["node"]["labels"], &both["node"]["taints"]),
        (&json!({"a": "1", "b": "2"}), &json!(["y:NoExecute"]))
    );
}

#[test]
fn a_join_command_is_expanded_within_its_layer() {
    let line =
        "cluster: {join_command: 'k3s agent --server https://a:6443 --token from-the-line --node-label a=1'}";
    let all = shown(&["cluster: {server: early, token_file: /t}", line, "cluster: {server: late}"]);
    assert_eq!(
        all["cluster"],
        json!({"distribution": "k3s", "server": "https://late:6443", "token": "********"})
    );
    assert_eq!(all["node"]["labels"], json!({"a": "1"}));
}

#[test]
fn scalars_keep_their_text_except_where_they_are_passed_on() {
    let text = "node:\n  labels: {v: 1.10, n: 007, gpu: true, empty: }\n  kubelet: {maxPods: 200, x: {y: false}}\nguard: off";
    let all = shown(&[text]);
    assert_eq!(all["node"]["labels"], json!({"v": "1.10", "n": "007", "gpu": "true", "empty": ""}));
    assert_eq!(
        (&all["node"]["kubelet"], &all["guard"]),
        (&json!({"maxPods": 200, "x": {"y": false}}), &json!("off"))
    );
    assert_eq!(
        settings("cluster: {token: 012345.0123456789012340}").cluster.token.unwrap().expose(),
        "012345.0123456789012340"
    );
}

#[test]
fn files_as_people_save_them_give_the_same_settings() {
    let clean = "cluster:\n  distribution: k3s\n  server: https://a:6443\n  token: same-token\nnode:\n  taints: ['x:NoSchedule']\ndeadline: 90s\n";
    let utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(to_bytes).collect();
    let mut variants: Vec<Vec<u8>> =
        vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), [b"# caf\xe9\n", clean.as_bytes()].concat()];
    let edits = [
        ("\n", "\r\n"),
        ("cluster:", "\u{feff}---\ncluster:"),
        ("\n", "\r"),
        ("90s\n", "90s\n...\n"),
        ("token: same-token", "token: &anchor same-token"),
        ("same-token", "\"same-token\\r\\n\""),
        ("k3s", "K3S"),
        ("https://a:6443", "a:6443"),
        (":6443", ":6443/"),
        ("same-token", "'\"same-token\"'"),
        ("same-token", "|\n    same-token"),
        ("['x:NoSchedule']", "x:NoSchedule"),
        ("90s", "90"),
        ("90s", "1m 30s"),
        ("  distribution: k3s", "  <<: &base {distribution: k3s, token: displaced}"),
    ];
    let as_json = json!({"cluster": {"distribution": "k3s", "server": "a", "token": "same-token"}, "node": {"taints": ["x:NoSchedule"]}, "deadline": 90});
    variants
        .extend([as_json.to_string(), format!("{as_json:#}").replace("  ", "\t")].map(String::into_bytes));
    variants.extend(edits.map(|(from, to)| clean.replace(from, to).into_bytes()));
    for bytes in variants {
        let found = merge(&[Layer::decode("f", &bytes).unwrap()]).unwrap().settings;
        assert_eq!(found, settings(clean), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn an_alias_repeats_its_anchor_and_an_empty_drop_in_changes_nothing() {
    let spelt_out = "registries: {a.test: {mirrors: ['https://m']}, b.test: {mirrors: ['https://m']}}";
    let aliased = "registries: {a.test: &same {mirrors: 'https://m'}, b.test: *same}";
    for empty in ["", "\n", "\u{feff}", "---\n", "# a comment\r\n", "{}", "cluster:\n"] {
        assert_eq!(shown(&[aliased, empty]), shown(&[spelt_out]), "{empty:?}");
    }
}

#[test]
fn a_server_shows_as_a_url() {
    for (given, expected) in [
        ("server: '2001:db8::1'", "https://[2001:db8::1]:6443"),
        ("server: '[2001:db8::1]:1'", "https://[2001:db8::1]:1"),
        ("server: 'https://lb.example.com'", "https://lb.example.com:443"),
        ("server: 'lb:443'", "https://lb:443"),
        ("server: lb, distribution: rke2", "https://lb:9345"),
    ] {
        assert_eq!(shown(&[&format!("cluster: {{{given}}}")])["cluster"]["server"], expected);
    }
}

#[test]
fn an_error_names_file_line_and_cause() {
    for (text, expected) in [
        (
            "node:\n  name: a\n  lables: {}",
            "0.yaml:3: node.lables - unknown key; the nearest valid key is `labels`",
        ),
        (
            "repairs:\n  swap-enable: false",
            "0.yaml:2: repairs.swap-enable - unknown key; the nearest valid key is `swap-enabled`",
        ),
        (
            "hooks:\n  prepare:\n    - run: x\n      timout: 1",
            "0.yaml:4: hooks.prepare.0.timout - unknown key; the nearest valid key is `timeout`",
        ),
        ("guard: warn\nguard: off", "0.yaml:2: the key `guard` is a duplicate"),
        ("cluster:\n\tserver: a", "0.yaml:2: YAML is indented with spaces"),
        ("cluster:\n  token: ${token}", "0.yaml:2: cluster.token - holds a placeholder"),
        ("cluster:\n  token: {{ token }}", "unfilled {{ placeholder }}"),
        ("cluster:\n  token: {{ token }}", "0.yaml:2: "),
        ("cluster:\n  token: '{{ token }}'", "0.yaml:2: cluster.token - holds a placeholder"),
        ("cluster:\n  server: a\n  tok", "0.yaml:3: the file ends early"),
        ("{\"cluster\": {\n  \"server\": \"a\",", "0.yaml:2: the file ends early"),
        ("cluster:\n  token: \"K10abc", "the file ends early"),
        (
            "cluster:\n  server: http://a",
            "0.yaml:2: cluster.server - the server must be reached over https://",
        ),
        ("cluster:\n  token: a-token\n  token_file: /t", "0.yaml:3: cluster.token_file - give only one of"),
        ("cluster:\n  server:\u{a0}a\n  token: b", "0.yaml:2: this line has a no-break space"),
        ("```yaml\nguard: off\n```", "0.yaml:1: this is a Markdown fence"),
        ("cluster:\n  tok:", "0.yaml:2: cluster.tok - unknown key"),
        (
            "registries:\n  '*': {username: u, password: p}",
            "0.yaml:2: registries.* - a login here would go to every",
        ),
        ("deadline: soon", "0.yaml:1: deadline - expected a time"),
        ("node: [a]", "0.yaml:1: node - found a list"),
        ("install:\n  url: http://mirror", "0.yaml:2: install.url - plain http needs install.sha256"),
    ] {
        assert!(error(text).contains(expected), "{text:?} gave {:?}", error(text));
    }
}

#[test]
fn a_huge_file_and_an_alias_bomb_are_refused() {
    assert!(error(&"#".repeat(LARGEST_FILE + 1)).contains("larger than 1 MiB"));
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), ["*a"; 90].join(","));
    assert!(error(&wide).contains("expands to more than"), "{}", error(&wide));
    assert!(error(&"[".repeat(LARGEST_FILE)).contains("brackets are open"));
    let deep: String =
        (1..30).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1)).collect();
    assert!(merged(&[&format!("l0: &l0 x\n{deep}")]).is_err());
}

#[test]
fn show_masks_every_kind_of_secret() {
    let text = "
cluster: {token: marked-1, extra_config: {agent-token: marked-2, discovery: {tlsBootstrapToken: marked-3}}}
network: {proxy: {https: 'http://user:marked-4@proxy:3128'}}
registries: {a.test: {username: u, password: marked-5}}
hooks: {prepare: {run: 'login marked-1'}}
";
    assert!(!shown(&[text]).to_string().contains("marked-"), "{}", shown(&[text]));
}

#[test]
fn show_masks_a_secret_that_yaml_reads_as_a_number() {
    let all = shown(&["cluster: {extra_config: {agent-token: 20240917, lb-server-port: 6444}}"]);
    assert_eq!(all["cluster"]["extra_config"], json!({"agent-token": "********", "lb-server-port": 6444}));
}

#[test]
fn after_the_join_only_some_edits_apply() {
    let joined = without_token(
        merged(&["cluster: {server: a, token: old-token}\nnode: {labels: {a: b}}"]).unwrap().tree,
    );
    let after = |text| {
        in_force(&joined, &merged(&[text]).unwrap(), LiveSettings::AfterReady { with_hooks: false }).unwrap()
    };
    let (in_force, changed) =
        after("cluster: {server: a, token_file: /t}\nnode: {labels: {a: c}}\nguard: repair");
    assert_eq!(
        (in_force.settings.guard, &in_force.settings.shown()["node"]["labels"]),
        (Guard::Repair, &json!({"a": "b"}))
    );
    assert_eq!((changed, after("").1), Default::default());
    let (_, changed) = after("cluster: {server: b}\nnode: {kubelet: {maxPods: 5}}");
    assert_eq!((changed.applicable, changed.fixed), (vec!["node"], vec!["cluster.server".to_owned()]));
}

#[test]
fn apply_takes_up_all_but_what_the_node_and_its_pods_rest_on() {
    let proxy = |password| format!("network: {{proxy: {{https: 'http://u:{password}@p:3128'}}}}");
    let joined = merged(&["cluster: {server: a, extra_config: {data-dir: /a}}", &proxy("old")]).unwrap().tree;
    let edited =
        merged(&["cluster: {server: a, extra_config: {selinux: true}}\nnode: {name: b}", &proxy("new")])
            .unwrap();
    let (_, before) = in_force(&joined, &edited, LiveSettings::AfterReady { with_hooks: false }).unwrap();
    assert_eq!(before.applicable, ["cluster", "network"]);
    let (applied, after) = in_force(&joined, &edited, LiveSettings::Applicable).unwrap();
    assert_eq!(applied.tree["cluster"]["extra_config"], json!({"data-dir": "/a", "selinux": true}));
    assert_eq!((applied.settings.node.name, after.applicable.len()), (None, 0));
    assert_eq!(after.fixed, ["cluster.extra_config.data-dir", "node.name"]);
}

#[test]
fn the_schema_has_every_section_and_refuses_other_keys() {
    let schema = schema();
    assert_eq!(schema["additionalProperties"], false);
    assert!(schema["$defs"]["Cluster"]["properties"]["join_command"]["description"].is_string());
    assert_eq!(schema["properties"]["deadline"]["default"], "10m");
}

#[test]
fn a_key_without_effect_is_valid_and_is_pointed_out() {
    let settings = settings("repairs: {token-rejected: true, swap-enabled: true}");
    assert_eq!(settings.unsupported().collect::<Vec<_>>(), ["repairs.token-rejected"]);
}

#[test]
fn removing_the_files_after_the_join_turns_no_repair_back_on() {
    let joined = merged(&["cluster: {server: a}\nguard: off\nrepairs: {swap-enabled: false}"]).unwrap();
    assert_eq!(
        in_force(&joined.tree, &merged(&[]).unwrap(), LiveSettings::AfterReady { with_hooks: false })
            .unwrap()
            .0
            .settings,
        joined.settings
    );
}
