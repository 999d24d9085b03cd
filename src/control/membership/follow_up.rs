//! What follows a grant: the Node gets its roles, and the bootstrap token is deleted.

use std::time::Duration;

use super::activity::Trouble;
use super::grants::seconds_from_now;
use super::join::Joins;
use super::{Membership, SystemUuid};
use crate::control::Refusal;
use crate::control::cluster::{NodeName, bootstrap_tokens, holders};
use crate::kube::Client;

const PAUSE: Duration = Duration::from_secs(1);
/// A kubelet that got its certificate at the last moment registers a little later.
const LATE_REGISTRATION: Duration = Duration::from_secs(120);

impl Membership {
    /// Also takes up edits of the groups. It never returns.
    pub(super) async fn keep_following_up(&self, joins: &Joins) {
        let reloading = async {
            loop {
                let error =
                    joins.groups.reload().err().map(|it| format!("the earlier groups stay in force: {it}"));
                self.activity.set_trouble(Trouble::Groups, error);
                joins.forget_old_callers();
                tokio::time::sleep(PAUSE).await;
            }
        };
        let following = async {
            loop {
                let unfinished = self.grants.unfinished();
                let error = self.follow_up_all(joins, &unfinished).await.err();
                self.activity.set_trouble(
                    Trouble::FollowUp,
                    error.map(|it| format!("a new Node cannot get its roles, or lose its token: {it}")),
                );
                // At most fifty requests a second, however many machines are joining.
                tokio::time::sleep(PAUSE + PAUSE * unfinished.len() as u32 / 50).await;
            }
        };
        tokio::join!(reloading, following);
    }

    async fn follow_up_all(&self, joins: &Joins, machines: &[SystemUuid]) -> Result<(), Refusal> {
        if machines.is_empty() {
            return Ok(());
        }
        let (client, mut result, mut has_news) = (joins.access.client()?, Ok(()), false);
        for &machine in machines {
            let before = self.grants.get(machine);
            result = result.and(self.follow_up(joins, &client, machine).await);
            has_news |= self.grants.get(machine) != before;
        }
        if has_news { result.and(self.grants.save().await) } else { result }
    }

    async fn follow_up(&self, joins: &Joins, client: &Client, machine: SystemUuid) -> Result<(), Refusal> {
        let _lock = joins.lock(machine).await?;
        let grant = self.grants.get(machine).unwrap_or_default();
        let (name, expires) = (NodeName::new(&grant.name)?, grant.token_expires.unwrap_or_default());
        let node = holders::node(client, &name).await?.filter(|it| it.uuid == Some(machine));
        let mut labelled = Ok(());
        if node.is_some() && !grant.roles.is_empty() {
            labelled = holders::add_roles(client, &name, &grant.roles).await;
            labelled.iter().for_each(|()| self.grants.update(machine, |it| it.roles.clear()));
        }
        let is_late = seconds_from_now(Duration::ZERO) > expires + LATE_REGISTRATION.as_secs();
        if is_late || !grant.has_own_token || node.is_some_and(|it| it.not_ready_for.is_none()) {
            bootstrap_tokens::delete(client, &self.grants.bootstrap_token_id(machine)).await?;
            // The roles are tried again for as long as the Node lacks them.
            labelled?;
            tracing::info!("the bootstrap token of {name} is gone");
            self.grants.update(machine, |it| it.token_expires = None);
            return Ok(());
        }
        labelled
    }
}
