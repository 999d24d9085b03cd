//! One VM that is held just short of the join, so that many faults can be caused in it in turn.

use std::rc::Rc;

use crate::status::{Fault, Status};
use crate::{Lab, Result, Vm, VmSpec, ensure};

const GATE: &str = "hooks: {before_join: [{name: gate, run: test -e /run/open}]}\n";
const DROP_IN: &str = "/etc/joinagent/config.d/50-tour.yaml";

type Find = for<'a> fn(&'a Status, &str) -> Option<&'a Fault>;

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

    /// `cause` leads to this fault, which mentions `text`, and `cure` ends it.
    pub fn fault(&self, code: &str, text: &str, cause: &str, cure: &str) -> Result {
        self.finding(code, text, cause, cure, Status::fault)
    }

    pub fn warning(&self, code: &str, text: &str, cause: &str, cure: &str) -> Result {
        self.finding(code, text, cause, cure, Status::warning)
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

    /// With its repair off, `cause` leads to this fault, and the fault's own commands end it.
    pub fn remedy(&self, code: &str, cause: &str) -> Result {
        self.change(&format!("{}\n{cause}", Self::switching(code, false)))?;
        let fault = self.vm.wait_for_fault(code)?;
        ensure!(!fault.commands.is_empty(), "there is nothing to run: {fault:#?}");
        self.change(&fault.commands.join("\n"))?;
        self.wait_for_end_of(code, Status::fault)?;
        self.change(&Self::switching(code, true))
    }

    fn switch_off_and_on(&self, code: &str, text: &str, cause: &str) -> Result {
        let cause = format!("{}\n{cause}", Self::switching(code, false));
        self.finding(code, text, &cause, &Self::switching(code, true), Status::finding)
    }

    fn finding(&self, code: &str, text: &str, cause: &str, cure: &str, find: Find) -> Result {
        self.change(cause)?;
        let is_named =
            |status: &Status| find(status, code).is_some_and(|it| it.mentions(text) && !it.remedy.is_empty());
        let status = self.vm.wait_for_status(&format!("{code} with `{text}`"), is_named)?;
        self.lab.note(&format!("{code}: {}", find(&status, code).map_or("", |it| &it.summary)));
        self.change(cure)?;
        self.wait_for_end_of(code, find)
    }

    fn wait_for_end_of(&self, code: &str, find: Find) -> Result {
        let is_cured =
            |status: &Status| find(status, code).is_none() && status.fault("hook-failed").is_some();
        self.vm.wait_for_status(&format!("the end of {code}"), is_cured).map(drop)
    }

    /// Lets the join go on.
    pub fn open_gate(&self) -> Result {
        self.change("touch /run/open")
    }
}
