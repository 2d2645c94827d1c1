//! What a policy with network reaches, and what it still does not.

mod api;
pub mod clients;
pub mod connections;
mod internet;
pub mod ports;
pub mod proxy;
mod pulls;
pub mod requests;
pub mod rules;
pub mod secrets;
mod stored;
pub mod whereabouts;

use serde_json::Value;

use crate::lab::{Lab, Ran};
use internet::Internet;

impl Internet {
    /// Runs a shell line in a sandbox, on a host that trusts the world and has run `before`.
    fn inside_after(&self, before: &str, lab: &Lab, options: &str, line: &str) -> Ran {
        let run = format!(
            r#"{} {before} fumehood run --receipt $RECEIPT {options} -c "$1""#,
            self.trust()
        );
        lab.host_with(&run, &[line])
    }

    fn inside(&self, lab: &Lab, options: &str, line: &str) -> Ran {
        self.inside_after("", lab, options, line)
    }
}

impl Ran {
    #[track_caller]
    fn network_denial(&self, operation: &str, target: &str) -> &Value {
        let mut denials = self.receipt["denials"].as_array().unwrap().iter();
        let found =
            denials.find(|denial| denial["operation"] == operation && denial["target"] == target);
        found.unwrap_or_else(|| panic!("no denied {operation} of {target}: {self:#?}"))
    }

    fn hosts_reached(&self) -> Vec<String> {
        let rows = self.receipt["hosts"].as_array().into_iter().flatten();
        Vec::from_iter(rows.map(|row| format!("{}:{}", row["host"].as_str().unwrap(), row["port"])))
    }
}

/// A shell line that runs a Python program, which must hold no single quote.
fn python(program: &str) -> String {
    format!("python3 -c 'import os, socket, ssl, sys, time\n{program}'")
}
