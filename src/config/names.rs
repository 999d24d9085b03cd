//! Names as Kubernetes and DNS restrict them: nodes, hosts, labels and taints.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::Server;
use super::values::{Invalid, text_value};

pub const ROLE_PREFIX: &str = "node-role.kubernetes.io/";

fn is_word(text: &str, inner: &str) -> bool {
    let edges = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edges)
        && text.ends_with(edges)
        && text.chars().all(|c| edges(c) || inner.contains(c))
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, "-"))
}

/// Also the value of the `kubernetes.io/hostname` label, hence the 63 characters.
pub fn is_node_name(name: &str) -> bool {
    name.len() <= 63 && is_subdomain(name) && name == name.to_ascii_lowercase()
}

macro_rules! checked_text {
    ($name:ident, $types:tt, $expected:literal, |$text:ident| $accepted:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub String);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str($text: &str) -> Result<Self, Invalid> {
                let accepted: Option<String> = $accepted;
                accepted.map($name).ok_or(Invalid($expected))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        text_value!($name, {"type": $types});
    };
}

checked_text!(NodeName, "string", "a node name has at most 63 letters, digits, dashes and dots", |text| {
    Some(text.to_ascii_lowercase()).filter(|name| is_node_name(name))
});

checked_text!(HostName, "string", "expected a host name", |text| {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    (name.len() <= 253 && name.split('.').all(|label| is_word(label, "-_"))).then_some(name)
});

checked_text!(RegistryName, "string", "expected a registry such as docker.io or HOST:PORT, or *", |text| {
    let is_host =
        |server: Server| server.host.parse::<HostName>().is_ok() || server.host.parse::<IpAddr>().is_ok();
    (text == "*" || (!text.contains('/') && text.parse().is_ok_and(is_host)))
        .then(|| text.to_ascii_lowercase())
});

checked_text!(LabelKey, "string", "expected a key such as zone or example.com/zone", |text| {
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    (is_subdomain(prefix) && prefix == prefix.to_ascii_lowercase() && is_word(name, "-_."))
        .then(|| text.to_owned())
});

checked_text!(
    LabelValue,
    ["string", "number", "boolean"],
    "a label's value has at most 63 letters, digits, dashes, underscores and dots",
    |text| (text.is_empty() || is_word(text, "-_.")).then(|| text.to_owned())
);

checked_text!(Word, "string", "expected one word, without quotes or spaces", |text| {
    let is_plain = |c: char| c.is_ascii_graphic() && !"\"'`\\$%".contains(c);
    (!text.is_empty() && text.chars().all(is_plain)).then(|| text.to_owned())
});

checked_text!(ReleaseName, "string", "expected a release such as v1.33.4+k3s1, or `server`", |text| {
    let version =
        semver::Version::parse(text.trim_start_matches('v')).ok().filter(|version| !version.build.is_empty());
    version.map(|version| format!("v{version}")).or((text == ReleaseName::SERVERS).then(|| text.to_owned()))
});

impl ReleaseName {
    pub const SERVERS: &str = "server";
}

impl LabelKey {
    /// Whether the kubelet refuses to give its own Node this label.
    pub fn is_reserved(&self) -> bool {
        const ALLOWED: [&str; 10] = [
            "kubernetes.io/hostname",
            "kubernetes.io/os",
            "kubernetes.io/arch",
            "beta.kubernetes.io/os",
            "beta.kubernetes.io/arch",
            "beta.kubernetes.io/instance-type",
            "failure-domain.beta.kubernetes.io/zone",
            "failure-domain.beta.kubernetes.io/region",
            "topology.kubernetes.io/zone",
            "topology.kubernetes.io/region",
        ];
        let prefix = self.0.split_once('/').map_or("", |(prefix, _)| prefix);
        let under = |domain: &str| {
            prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        (under("kubernetes.io") || under("k8s.io"))
            && !(under("kubelet.kubernetes.io")
                || under("node.kubernetes.io")
                || ALLOWED.contains(&self.0.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: LabelKey,
    pub value: LabelValue,
    pub effect: String,
}

impl FromStr for Taint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (pair, effect) = text
            .rsplit_once(':')
            .filter(|(_, effect)| matches!(*effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute"))
            .ok_or(Invalid(
                "expected KEY=VALUE:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute",
            ))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Taint { key: key.parse()?, value: value.parse()?, effect: effect.to_owned() })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.0.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}
text_value!(Taint, {"type": "string"});
