//! The site's resolver is down at boot. The fallback helps out, hides nothing once it is back, and goes.

use crate::cluster::{API_SERVER, API_SERVER_NAME};
use crate::network::HOST;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const SITE: &str = "192.0.2.52";
const FALLBACK: &str = "192.0.2.53";
const PUBLIC_NAME: &str = "public.lab.test";

pub fn run(lab: &Lab) -> Result {
    lab.network.add_dnsmasq_option(&format!("--dhcp-option=option:dns-server,{SITE}"))?;
    let _fallback = lab.network.other_resolver(FALLBACK, PUBLIC_NAME, HOST)?;
    let config = lab.cluster.token()?.config().replace(API_SERVER, &format!("{API_SERVER_NAME}:6443"))
        + &format!("network: {{must_resolve: {PUBLIC_NAME}, fallback_dns: {FALLBACK}}}\n");
    let vm = lab.boot(VmSpec::new("worker-2").config(&config))?;

    vm.wait_for_status("the fallback", |status| status.repaired("dns-unresolved"))?;
    crate::wait::until("the public name", || vm.resolves(PUBLIC_NAME), |&resolves| resolves)?;
    ensure!(!vm.resolves(API_SERVER_NAME)?, "only the site knows {API_SERVER_NAME}");
    lab.note("the fallback is in use");

    let _site = lab.network.other_resolver(SITE, &format!("{PUBLIC_NAME},{API_SERVER_NAME}"), HOST)?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.has_set_up("took back") && vm.resolves(API_SERVER_NAME)?, "{status:#?}");
    ensure_eq!(vm.traces_of(FALLBACK)?, [""; 0]);
    ensure!(!vm.changes()?.has_code("dns-unresolved"), "{:#?}", vm.changes()?);
    Ok(())
}
