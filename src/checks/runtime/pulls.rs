//! The mirrors answer. The image that every pod starts from is on the machine, or its registry answers.
//!
//! The node becomes Ready either way, and a proxy that only the runtime knows may lead out,
//! so this is never more than a warning.

use std::time::Duration;

use futures_util::future::join_all;

use super::registry_files::{DOCKER_HUB, has_foreign_hosts};
use crate::checks::prelude::*;
use crate::host::download::DownloadError;
use crate::host::kernel;
use crate::host::programs::Program;
use crate::runtime::config::{Config, Part};
use crate::runtime::{CONTAINERD, uses_containerd};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(3);

/// A registry is not asked again at every retry. This is shorter than the guard's pause.
const REST: Duration = Duration::from_secs(45);
/// A whole fleet's guards ask.
const REST_WHILE_WELL: Duration = Duration::from_secs(600);

fn registry_of(image: &str) -> &str {
    image
        .split_once('/')
        .map(|(host, _)| host)
        .filter(|host| host.contains(['.', ':']) || *host == "localhost")
        .unwrap_or("docker.io")
}

/// Why the registry's API at `base` does not answer. Asking for a login is an answer.
async fn silence(facts: &Facts, base: &str, authority: &str) -> Option<String> {
    let own_ca = facts.settings.registry(authority).and_then(|it| it.ca_file.as_ref());
    let ask = async {
        facts.downloader(own_ca.map(|it| it.0.as_str()).as_slice())?.text(&format!("{base}/v2/")).await
    };
    match tokio::time::timeout(REGISTRY_TIMEOUT, ask).await {
        Ok(Ok(_)) => None,
        Ok(Err(DownloadError::Status(status))) if status.as_u16() < 429 => None,
        Ok(Err(error)) => Some(format!("{base}: {error}")),
        Err(_) => Some(format!("{base} does not answer")),
    }
}

/// The faults of `look` as warnings, and the same again for a while.
async fn rested(
    facts: &Facts,
    name: &'static str,
    look: impl Future<Output = Result<Vec<Fault>, Trouble>>,
) -> Observation {
    let rest = |faults: &[Fault]| {
        if faults.is_empty() && facts.lifecycle.is_member() { REST_WHILE_WELL } else { REST }
    };
    let recent = facts
        .cache
        .pulls
        .borrow()
        .get(name)
        .filter(|(when, it)| kernel::uptime() < *when + rest(it))
        .cloned();
    let (when, faults) = match recent {
        Some(recent) => recent,
        None => (kernel::uptime(), look.await?),
    };
    facts.cache.pulls.borrow_mut().insert(name, (when, faults.clone()));
    Ok(faults.into_iter().map(Finding::warning).collect())
}

async fn has_foreign_proxy(facts: &Facts) -> bool {
    let unit = if facts.features.embeds_runtime { &facts.layout.unit } else { CONTAINERD };
    let mut variables = facts.unit(unit).await.unwrap_or_default().environment;
    variables.extend(facts.files.peek(&format!("/etc/systemd/system/{unit}.env")));
    !facts.settings.network.proxy.is_set()
        && variables.iter().any(|it| it.to_uppercase().contains("HTTPS_PROXY="))
}

pub async fn mirrors(facts: &Facts) -> Observation {
    let mirrors = Vec::from_iter(
        facts
            .settings
            .registries
            .iter()
            .flat_map(|(name, it)| it.mirrors.iter().map(move |mirror| (name, mirror))),
    );
    if !mirrors.is_empty() && has_foreign_proxy(facts).await {
        return Err(Trouble::Skipped("the runtime has a proxy that joinagent did not set"));
    }
    let proxy = if facts.settings.network.proxy.is_set() { " or network.proxy" } else { "" };
    let asked = mirrors.iter().map(async |(name, mirror)| {
        let reason = silence(facts, mirror.expose(), mirror.authority()).await?;
        let fault = fault!(
            Code::ImagePullFailed,
            "the mirror {} of {} does not answer, so pulls go on to the next source",
            mirror.authority(),
            name.0
        );
        Some(
            fault
                .evidence(reason)
                .remedy(format!("Start it, or correct the mirrors under registries{proxy}.")),
        )
    });
    rested(facts, "mirrors", async { Ok(join_all(asked).await.into_iter().flatten().collect()) }).await
}

pub async fn sandbox_image(facts: &Facts) -> Observation {
    rested(facts, "sandbox image", async { trouble(facts).await.map(Vec::from_iter) }).await
}

async fn trouble(facts: &Facts) -> Result<Option<Fault>, Trouble> {
    let unknown = || Trouble::Skipped("it needs the machine's own containerd, running");
    let config = if uses_containerd(facts) {
        Config::load(facts).await.map_err(|_| unknown())?
    } else {
        return Err(unknown());
    };
    let image = [&["sandbox_image"][..], &["pinned_images", "sandbox"]]
        .iter()
        .map(|keys| config.text(Part::Images, keys))
        .find(|it| !it.is_empty())
        .ok_or_else(unknown)?;
    let listing = Program::new(
        &facts.files,
        "ctr",
        &["--namespace", "k8s.io", "--connect-timeout", "1s", "images", "list", "--quiet"],
    );
    let present = listing.map_err(|_| unknown())?.stdout().await.map_err(|_| unknown())?;
    if present.lines().any(|line| line.ends_with(image)) {
        return Ok(None);
    }
    let registry = registry_of(image);
    let configured = facts.settings.registry(registry).or(facts.settings.registry("*"));
    let mut dirs = config.text(Part::Images, &["registry", "config_path"]).split(':');
    if dirs.any(|dir| !dir.is_empty() && has_foreign_hosts(&facts.files, dir, registry))
        || has_foreign_proxy(facts).await
    {
        return Err(Trouble::Skipped("containerd has mirrors or a proxy that joinagent did not set"));
    }
    let mirrors = configured.iter().flat_map(|it| it.mirrors.iter());
    let mirrors = mirrors.map(|it| (it.expose().to_owned(), it.authority()));
    let own = format!("https://{}", if registry == "docker.io" { DOCKER_HUB } else { registry });
    let ways: Vec<(String, &str)> = mirrors.chain([(own, registry)]).collect();
    // The registry itself is asked only when no mirror answers.
    let (mirrors, own) = ways.split_at(ways.len() - 1);
    let mut reasons = Vec::new();
    for group in [mirrors, own] {
        let silences = join_all(group.iter().map(|(base, authority)| silence(facts, base, authority))).await;
        let Some(silences) = Option::<Vec<_>>::from_iter(silences) else { return Ok(None) };
        reasons.extend(silences);
    }
    let fault = fault!(
        Code::ImagePullFailed,
        "the sandbox image {image} is not here, and its registry does not answer"
    )
    .evidence_lines(reasons)
    .remedy("Preload it in the template, or name a mirror")
    .see(format!(
        "echo 'registries: {{{registry}: {{mirrors: [URL]}}}}' > /etc/joinagent/config.d/zz-mirror.yaml"
    ));
    let suspects = [
        ("network.proxy", facts.settings.network.proxy.is_set()),
        ("the mirrors under registries", !mirrors.is_empty()),
    ];
    let suspects = Vec::from_iter(suspects.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)));
    Ok(Some(match suspects.is_empty() {
        true => fault,
        false => {
            fault.remedy(format!("Correct {}, or preload the image in the template.", suspects.join(" or ")))
        }
    }))
}
