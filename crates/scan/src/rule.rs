//! What is worth a look, whatever the language.

use tree_sitter::Node;

use crate::MAX_SUBJECT_CHARACTERS;

pub struct Rule {
    pub name: &'static str,
    /// Follows the subject in a sentence.
    pub reason: &'static str,
    pub suggestion: &'static str,
}

pub const PROCESS: &Rule = &Rule {
    name: "process",
    reason: "starts another program, which this scan does not see",
    suggestion: "check what it starts, and where its arguments come from",
};
pub const DYNAMIC_CODE: &Rule = &Rule {
    name: "dynamic-code",
    reason: "runs code that is known only at run time",
    suggestion: "check where that code comes from; for data, use a parser such as JSON's",
};
pub const DYNAMIC_IMPORT: &Rule = &Rule {
    name: "dynamic-import",
    reason: "loads a module or file that is chosen at run time",
    suggestion: "check what it can load, and scan that too",
};
pub const NATIVE_CODE: &Rule = &Rule {
    name: "native-code",
    reason: "reaches native code, which can make any system call",
    suggestion: "check which library it loads, and why",
};
pub const NETWORK: &Rule = &Rule {
    name: "network",
    reason: "uses the network",
    suggestion: "check what it sends, and allow only the hosts that it needs with --allow-host",
};
pub const DESTRUCTIVE: &Rule = &Rule {
    name: "destructive",
    reason: "removes or overwrites files",
    suggestion: "check its paths, and grant with --write only what may be lost",
};
pub const CREDENTIAL_PATH: &Rule = &Rule {
    name: "credential-path",
    reason: "is where credentials are kept",
    suggestion: "do not grant that path unless the code may have them",
};
pub const SYSTEM_PATH: &Rule = &Rule {
    name: "system-path",
    reason: "belongs to the system, and not to a project",
    suggestion: "check why the code needs it, and grant it only if it must have it",
};
pub const DOWNLOAD_AND_RUN: &Rule = &Rule {
    name: "download-and-run",
    reason: "runs whatever a server sends",
    suggestion: "download it to a file, read or scan that, and then run it",
};

/// Names under each rule, apart by white space. A final `*` matches any ending.
pub type Table = &'static [(&'static Rule, &'static str)];

pub fn is_listed(names: &str, name: &str) -> bool {
    names
        .split_whitespace()
        .any(|listed| match listed.strip_suffix('*') {
            // What a listed call returns is not itself listed.
            Some(start) => name
                .strip_prefix(start)
                .is_some_and(|rest| !rest.contains("()")),
            None => listed == name,
        })
}

pub fn look_up(table: Table, name: &str) -> Option<&'static Rule> {
    table
        .iter()
        .find(|(_, names)| is_listed(names, name))
        .map(|(rule, _)| *rule)
}

pub struct Hit {
    pub rule: &'static Rule,
    /// In bytes.
    pub start: usize,
    pub subject: String,
}

impl Rule {
    pub fn at(&'static self, node: Node<'_>, subject: &str) -> Hit {
        Hit {
            rule: self,
            start: node.start_byte(),
            subject: subject.chars().take(MAX_SUBJECT_CHARACTERS).collect(),
        }
    }
}
