//! A user of the world's server that takes keys, with a decoy key of their own in `$KEY`.

use serde_json::Value;

use super::internet::{Internet, connected};
use crate::lab::{Lab, Ran, as_everyone, as_ordinary, eventually};

pub const API: &str = "https://api.site.test:9443";
pub const SECRET: &str = "--secret KEY@api.site.test:9443";
/// Starts a line, so that `get URL` sends the key.
pub const GET: &str = r#"get() { curl -sS -H "Authorization: Bearer $KEY" "$@"; };"#;

pub struct User<'a> {
    pub lab: &'a Lab,
    pub internet: &'a Internet,
    pub key: String,
}

impl<'a> User<'a> {
    fn new(lab: &'a Lab, internet: &'a Internet) -> Self {
        eventually("a server that takes keys", || {
            internet.log("api").contains("listening")
        });
        let key = String::from_iter(lab.name().chars().rev());
        Self {
            lab,
            internet,
            key: format!("decoy-{key}-Key"),
        }
    }

    /// Runs a line on the host, where `$1` is `argument`.
    pub fn host(&self, line: &str, argument: &str) -> Ran {
        let start = format!("{} export KEY={}; {GET}", self.internet.trust(), self.key);
        self.lab.host_with(&format!("{start} {line}"), &[argument])
    }

    pub fn inside(&self, options: &str, line: &str) -> Ran {
        let run = format!(r#"fumehood run --receipt $RECEIPT {options} -c "$1""#);
        self.host(&run, &format!("{GET} {line}"))
    }

    /// The requests that have `mark` anywhere in them.
    pub fn requests_with(&self, mark: &str) -> Vec<Value> {
        let log = self.internet.log("api");
        let lines = log.lines().filter(|line| line.contains(mark));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

pub fn as_a_user(test: impl Fn(&User) + Sync) {
    connected(|internet| as_ordinary(|lab| test(&User::new(lab, internet))));
}

pub fn as_each_user(test: impl Fn(&User) + Sync) {
    connected(|internet| as_everyone(|lab| test(&User::new(lab, internet))));
}
