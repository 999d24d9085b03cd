use proptest::prelude::*;

use super::super::{mask_secrets, message};
use crate::faults::Code;

#[test]
fn secrets_are_masked_by_shape() {
    let cases = [
        ("got abcdef.0123456789abcdef, sorry", "got abcdef.***, sorry"),
        ("with K10ab12::server:hunter2 now", "with K10ab12::*** now"),
        ("agent --token hunter --server x", "agent --token *** --server x"),
        ("k3s agent --token hunter failed", "k3s agent --token *** failed"),
        ("using token: hunter", "using token: ***"),
        ("--agent-token=hunter2", "--agent-token=***"),
        ("k3s agent -t hunter2", "k3s agent -t ***"),
        (r#"["--token", "hunter2"]"#, r#"["--token", "***"]"#),
        ("token: hunter\nserver: x", "token: ***\nserver: x"),
        ("token: 'two words'", "token: '***'"),
        (r#"{"password":"a\"b","user":"u"}"#, r#"{"password":"***","user":"u"}"#),
        (r#"msg="RKE2_TOKEN=\"hunter2\" set""#, r#"msg="RKE2_TOKEN=\"***\" set""#),
        ("K3S_TOKEN=is sh -", "K3S_TOKEN=*** sh -"),
        ("password = \"hunter2\"", "password = \"***\""),
        ("Authorization: Bearer hunter", "Authorization: Bearer ***"),
        ("sent Basic dTpodW50ZXIy", "sent Basic ***"),
        ("via http://u:p@ss@proxy:3128/a@b", "via http://u:***@proxy:3128/a@b"),
        (
            "-----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY----- end",
            "-----BEGIN EC PRIVATE KEY-----***-----END EC PRIVATE KEY----- end",
        ),
        ("-----BEGIN PRIVATE KEY-----\nAAAA", "-----BEGIN PRIVATE KEY-----***"),
    ];
    for (text, expected) in cases {
        assert_eq!(mask_secrets(text), expected);
        assert_eq!(mask_secrets(expected), expected);
    }
}

#[test]
fn prose_is_left_alone() {
    let sentences = [
        "the token has expired",
        "token-rejected: The server does not accept the token",
        "cluster.token: is missing",
        "cluster.token: holds a space",
        "--token is required",
        "--token holds a placeholder",
        "cannot join: --token takes one value",
        "invalid token: signature mismatch",
        "failed to fetch oauth token: giving up after 3 tries",
        "Node password rejected",
        "open /etc/rancher/node/password: permission denied",
        "failed to read token: no such file",
        "--token-file /run/t --discovery-token-ca-cert-hash sha256:ab12",
        "a bearer token or basic authentication",
        "journalctl -t k3s https://203.0.113.5:6443/a@b",
    ];
    let catalogue = Code::ALL.iter().flat_map(|code| [code.entry().title, code.entry().remedy]);
    for text in sentences.into_iter().chain(catalogue) {
        assert_eq!(mask_secrets(text), text);
    }
}

proptest! {
    #![proptest_config(crate::properties::seeded())]

    #[test]
    fn a_bootstrap_token_is_masked_whatever_surrounds_it(
        debris in r#"(token|--|K10|::|://|@|=|:|'|"|\\| |é|İ|basic |-----|PRIVATE KEY|\.|msg=|\x1b\[|\\u00){0,30}"#,
    ) {
        let text = format!("{debris} abcdef.0123456789abcdef {debris}");
        prop_assert!(!mask_secrets(&text).contains("0123456789abcdef"));
        prop_assert!(!mask_secrets(&message(&text)).contains("0123456789abcdef"));
    }
}
