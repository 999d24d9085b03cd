//! One VM that is held just short of the join, so that many faults can be caused in it in turn.

use std::rc::Rc;

use crate::status::{Fault, Status};
use crate::{Lab, Result, Vm, VmSpec, ensure, fail, wait};

const GATE: &str = "hooks: {before_join: [{name: gate, run: test -e /run/open}]}\n";
const DROP_IN: &str = "/etc/joinagent/config.d/50-tour.yaml";

pub struct Tour<'lab> {
    pub vm: Rc<Vm>,
    lab: &'lab Lab,
}

impl<'lab> Tour<'lab> {
    pub fn start(lab: &'lab Lab, clone: VmSpec) -> Result<Self> {
        let tour = Self::boot(lab, clone)?;
        tour.wait_at_gate()?;
        Ok(tour)
    }

    /// For a clone that meets a fault before it reaches the gate.
    pub fn boot(lab: &'lab Lab, clone: VmSpec) -> Result<Self> {
        Ok(Self { vm: lab.boot(clone.file("/etc/joinagent/config.d/90-gate.yaml", GATE))?, lab })
    }

    pub fn wait_at_gate(&self) -> Result<Status> {
        self.vm.wait_for_status("the gate", |status| status.fault("hook-failed").is_some())
    }

    /// Runs a script in the guest, and has the agent look again.
    pub fn change(&self, script: &str) -> Result {
        self.vm.run(&format!("{script}\njoinagent retry")).map(drop)
    }

    /// A script that makes this the tour's own layer of the configuration.
    pub fn configuring(yaml: &str) -> String {
        format!("cat >{DROP_IN} <<'END'\n{yaml}\nEND")
    }

    /// `cause` leads to this fault, which mentions `text` and has no commands. `cure` does what its remedy says.
    pub fn fault(&self, code: &str, text: &str, cause: &str, cure: &str) -> Result {
        let fault = self.provoke(code, text, cause)?;
        ensure!(fault.commands.is_empty(), "its commands are to be run: {fault:#?}");
        self.cure(code, cure)
    }

    /// `cause` leads to this fault, and its own commands end it.
    pub fn remedy(&self, code: &str, text: &str, cause: &str) -> Result {
        self.provoke(code, text, cause)?;
        self.lab.follow_remedy(&self.vm, code)?;
        self.wait_for_end_of(code)
    }

    /// This configuration leads to this fault.
    pub fn misconfigured(&self, code: &str, text: &str, yaml: &str) -> Result {
        self.fault(code, text, &Self::configuring(yaml), &Self::configuring(""))
    }

    /// A script that turns a repair on or off.
    pub fn switching(code: &str, on: bool) -> String {
        format!("echo 'repairs: {{{code}: {on}}}' >/etc/joinagent/config.d/60-{code}.yaml")
    }

    /// With its repair off, `cause` is named. With it on, it is cured.
    pub fn repair(&self, code: &str, text: &str, cause: &str) -> Result {
        self.switch_off_and_on(code, text, cause)?;
        self.vm.wait_for_status(&format!("the repair of {code}"), |status| status.repaired(code)).map(drop)
    }

    /// Like [`Tour::repair`], for a cure that is no repair but set-up, in a line that has `told`.
    pub fn set_up(&self, code: &str, text: &str, cause: &str, told: &str) -> Result {
        let before = self.vm.status()?.repairs;
        self.switch_off_and_on(code, text, cause)?;
        let status = self.vm.wait_for_status(&format!("set-up with `{told}`"), |it| it.has_set_up(told))?;
        let mut new = status.repairs.iter().filter(|repair| !before.contains(repair));
        ensure!(new.all(|repair| repair.code != code), "set-up is told as a repair: {:#?}", status.repairs);
        Ok(())
    }

    fn switch_off_and_on(&self, code: &str, text: &str, cause: &str) -> Result {
        self.provoke(code, text, &format!("{}\n{cause}", Self::switching(code, false)))?;
        self.cure(code, &Self::switching(code, true))
    }

    /// Waits until `cause` has led to this fault or warning, with `text` in it.
    pub fn provoke(&self, code: &str, text: &str, cause: &str) -> Result<Fault> {
        self.change(cause)?;
        let named = || Ok(self.vm.status()?.finding(code).cloned());
        let is_named =
            |it: &Option<Fault>| it.as_ref().is_some_and(|it| it.mentions(text) && !it.remedy.is_empty());
        let Some(fault) = wait::until(&format!("{code} with `{text}`"), named, is_named)? else {
            fail!("{code} is gone")
        };
        self.lab.note(&format!("{code}: {}", fault.summary));
        Ok(fault)
    }

    pub fn cure(&self, code: &str, script: &str) -> Result {
        self.change(script)?;
        self.wait_for_end_of(code)
    }

    fn wait_for_end_of(&self, code: &str) -> Result {
        let is_cured =
            |status: &Status| status.finding(code).is_none() && status.fault("hook-failed").is_some();
        self.vm.wait_for_status(&format!("the end of {code}"), is_cured).map(drop)
    }

    /// Lets the join go on.
    pub fn open_gate(&self) -> Result {
        self.change("touch /run/open")
    }
}
