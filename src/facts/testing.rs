//! Facts for tests.

use super::*;
use crate::host::fake::Scratch;

impl Scratch {
    /// Of the node `worker-1`, before its join.
    pub fn facts(&self, distribution: Distribution, config: &str) -> Facts {
        let facts = Facts::new(&self.host, config::settings(config), distribution);
        let (host_name, node_name) = ("worker-1".to_owned(), "worker-1".to_owned());
        Facts { host_name, node_name, lifecycle: Lifecycle::Joining { has_started: false }, ..facts }
    }
}

impl Facts {
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn seen_through(&self, host: &Host) -> Facts {
        let mut facts = Facts::new(host, self.settings.clone(), self.distribution);
        (facts.host_name, facts.node_name) = (self.host_name.clone(), self.node_name.clone());
        Facts {
            password: self.password.clone(),
            lifecycle: self.lifecycle,
            server: self.server.clone(),
            ..facts
        }
    }

    pub fn failing(self, fault: Fault) -> Facts {
        Facts { server: OnceCell::from(Err(fault)), ..self }
    }

    /// As if the server had answered so.
    pub fn knowing(self, told: ServerFacts) -> Facts {
        Facts { server: OnceCell::from(Ok(told)), ..self }
    }
}
