//! One host and port whose requests the gate reads.

use std::fmt;

use super::host::{Host, HostRule, Name, Pattern};
use crate::units::ValueError;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Every spelling of a host gives the same one, and every name for loopback gives `localhost`.
    pub fn parse(text: &str, usual_port: u16) -> Result<Self, ValueError> {
        let rule: HostRule = text.parse()?;
        let host = match rule.pattern {
            Pattern::Exact(name) => Host::Name(name),
            Pattern::Range(one) if one.prefix_len() == one.max_prefix_len() => {
                Host::Address(one.addr())
            }
            _ => {
                return Err(ValueError(format!(
                    "{text:?} stands for many hosts: name one"
                )));
            }
        };
        let port = rule.port.unwrap_or(usual_port);
        Ok(match host {
            Host::Address(address) if address.is_loopback() => Self::of_host_port(port),
            host => Self { host, port },
        })
    }

    pub fn of_host_port(port: u16) -> Self {
        Self {
            host: Host::Name(Name::localhost()),
            port,
        }
    }

    pub fn is_host_port(&self) -> bool {
        self.host == Host::Name(Name::localhost())
    }

    pub(super) fn rule(&self) -> HostRule {
        let pattern = match &self.host {
            Host::Name(name) => Pattern::Exact(name.clone()),
            Host::Address(address) => Pattern::Range((*address).into()),
        };
        HostRule {
            pattern,
            port: Some(self.port),
        }
    }

    /// Without the port, if that is the usual one.
    pub fn text(&self, usual_port: u16) -> String {
        let whole = self.to_string();
        whole
            .strip_suffix(&format!(":{usual_port}"))
            .map_or(whole.clone(), Into::into)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.host.with_port(self.port))
    }
}
