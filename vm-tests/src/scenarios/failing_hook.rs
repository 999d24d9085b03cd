//! A hook that hangs is timed out, tried again, and named with its last output. Nothing joins until it is fixed.
//! A hook may itself call `joinagent doctor --repair`.

use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const HOOK: &str = "/usr/local/bin/mount-data";
const HOOKS: &str = "
hooks:
  prepare: [{name: mount-data, run: /usr/local/bin/mount-data, timeout: 5s, attempts: 2}]
  before_join: [{name: doctor, run: /usr/local/bin/call-doctor}]
";
const CALL_DOCTOR: &str = "code=0; joinagent doctor --repair >/run/doctor-said 2>&1 || code=$?
echo $code >/run/doctor-exit";

pub fn run(lab: &Lab) -> Result {
    let config = lab.cluster.token()?.config() + HOOKS;
    let hangs = "echo attempt >>/run/attempts\necho 'no data disk yet'\nsleep 3600";
    let clone = VmSpec::new("worker-7").config(&config).script(HOOK, hangs);
    let vm = lab.boot(clone.script("/usr/local/bin/call-doctor", CALL_DOCTOR))?;

    vm.wait_for_state("failed")?;
    let fault = vm.wait_for_fault("hook-failed")?;
    for text in ["mount-data", "no data disk yet", "5s"] {
        ensure!(fault.mentions(text), "{text:?} is not in {fault:#?}");
    }
    let attempts = vm.read("/run/attempts")?.lines().count();
    ensure!(attempts >= 2, "the agent gave up after {attempts} of 2 attempts");
    // A recheck may be under way, but no attempt that timed out is left running.
    let sleepers = vm.exec("pgrep --full --exact 'sleep 3600'")?.stdout;
    ensure!(sleepers.lines().count() <= 1, "hooks are still running: {sleepers}");
    ensure_eq!(vm.exec("joinagent status")?.code, 1);
    ensure_eq!(lab.cluster.node_names()?, [""; 0]);
    vm.run("test ! -e /etc/kubernetes/pki/ca.crt")?;

    vm.write(HOOK, "#!/bin/sh\necho mounted >/run/data\n")?;
    lab.follow_remedy(&vm, "hook-failed")?;
    lab.wait_until_joined(&vm)?;
    ensure_eq!(vm.read("/run/data")?, "mounted\n");
    let (code, said) = (vm.read("/run/doctor-exit")?, vm.read("/run/doctor-said")?);
    ensure!(code == "0\n", "in a hook, doctor --repair exits with {}: {said}", code.trim());
    Ok(())
}
