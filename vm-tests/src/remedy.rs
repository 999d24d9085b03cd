//! Runs the commands of a remedy as they are printed: those for a server on the lab's control plane, the others in the guest.

use std::os::unix::fs::PermissionsExt;

use crate::error::Doing;
use crate::process::{command, run, write};
use crate::{Lab, Result, Vm, ensure};

const FOR_A_SERVER: [&str; 4] = ["kubectl ", "kubeadm token ", "k3s token ", "rke2 token "];

impl Lab {
    /// Waits for a fault or warning, runs its commands, and gives what the last one printed.
    /// `docs/reference/faults.md` takes each call as the proof of that code, so the caller has to see the fault end.
    pub fn follow_remedy(&self, vm: &Vm, code: &str) -> Result<String> {
        let status = vm.wait_for_status(code, |status| status.finding(code).is_some())?;
        let commands = status.finding(code).map(|it| it.commands.clone()).unwrap_or_default();
        ensure!(!commands.is_empty(), "{code} has nothing to run: {status:#?}");
        let mut output = String::new();
        for line in commands {
            self.note(&format!("{code}: running `{line}`"));
            let is_for_a_server = FOR_A_SERVER.iter().any(|start| line.starts_with(start));
            output = if is_for_a_server { self.run_on_server(&line)? } else { vm.run(&line)? };
        }
        Ok(output.trim().to_owned())
    }

    /// Puts a script on the control plane's `PATH`.
    pub(crate) fn add_server_command(&self, name: &str, script: &str) -> Result {
        let path = self.scratch.join("bin").join(name);
        std::fs::create_dir_all(self.scratch.join("bin")).doing(path.display())?;
        write(&path, format!("#!/bin/sh -e\n{script}\n"))?;
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).doing(path.display())
    }

    fn run_on_server(&self, line: &str) -> Result<String> {
        let kubernetes = self.assets.kubernetes.program("kubectl").with_file_name("");
        let path = format!("{}:{}:/usr/bin:/bin", self.scratch.join("bin").display(), kubernetes.display());
        run(command("/bin/sh")
            .args(["-ec", line])
            .env("PATH", path)
            .env("KUBECONFIG", self.cluster.kubeconfig()))
    }
}
