//! The virtual CPU is at least x86-64-v2. The node joins without, but many images do not start.

use crate::checks::prelude::*;

const X86_64_V2: [&str; 6] = ["cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"];

pub async fn observe(facts: &Facts) -> Observation {
    let text = facts.files.peek("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        text.lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(key, _)| key.trim() == name)
            .map(|(_, it)| it.trim())
    };
    let flags = field("flags").ok_or(Trouble::Skipped("this is not an x86 processor"))?;
    let missing: Vec<&str> =
        X86_64_V2.into_iter().filter(|flag| !flags.split(' ').any(|it| it == *flag)).collect();
    let fault = Fault::new(
        Code::CpuUnsupported,
        "the CPU falls short of x86-64-v2, which Calico and other images need",
    )
    .evidence(format!("{} lacks {}", field("model name").unwrap_or("it"), missing.join(", ")));
    Ok((!missing.is_empty()).then(|| Finding::warning(fault)).into_iter().collect())
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn kvm64_is_a_warning() {
        let scratch = Scratch::new();
        for (flags, warnings) in [
            ("fpu cx16 lahf_lm", vec![Code::CpuUnsupported]),
            ("cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3", vec![]),
        ] {
            scratch
                .write("/proc/cpuinfo", &format!("model name\t: Common KVM processor\nflags\t\t: {flags}\n"));
            assert_eq!(seen("cpu", &scratch.facts(K3s, "")).await, (vec![], warnings));
        }
    }
}
