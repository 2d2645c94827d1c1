//! The text of one of git's settings files.

use gix_config::parse::{EventRef, Events};
use gix_config::value::normalize;

/// One `name = value` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// In lower case, as is `name`.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    pub value: Vec<u8>,
    /// The value as it was written, with its quotes and escapes.
    pub written: Vec<u8>,
}

impl Entry {
    pub fn new(key: &str, value: &[u8]) -> Option<Self> {
        let (section, rest) = key.split_once('.')?;
        let (subsection, name) = rest
            .rsplit_once('.')
            .map_or((None, rest), |(middle, name)| (Some(middle.into()), name));
        Some(Self {
            section: section.to_lowercase(),
            subsection,
            name: name.to_lowercase(),
            value: value.into(),
            written: value.into(),
        })
    }

    pub fn key(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("{}.{subsection}.{}", self.section, self.name),
            None => format!("{}.{}", self.section, self.name),
        }
    }

    /// Whether it has one of `keys`, in which `*` stands for any subsection or any name.
    pub fn is_among(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| {
            let Some(rest) = key
                .strip_prefix(&self.section)
                .and_then(|rest| rest.strip_prefix('.'))
            else {
                return false;
            };
            let (has_subsection, name) = rest
                .strip_prefix("*.")
                .map_or((false, rest), |name| (true, name));
            has_subsection == self.subsection.is_some() && (name == "*" || name == self.name)
        })
    }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let events = Events::from_bytes(bytes, None).map_err(|error| error.to_string())?;
    let (mut header, mut entries) = (String::new(), Vec::<Entry>::new());
    let mut has_value = false;
    for event in events.iter() {
        match event {
            EventRef::SectionHeader {
                name,
                separator,
                subsection_name,
            } => {
                header = match subsection_name {
                    // In the old form, `[section.subsection]`, git ignores case.
                    Some(old) if separator.is_some_and(|separator| separator == ".") => {
                        format!("{name}.{old}").to_lowercase()
                    }
                    Some(subsection) => format!("{name}.{subsection}"),
                    None => name.to_string(),
                }
            }
            EventRef::SectionValueName(name) => {
                has_value = false;
                entries.extend(Entry::new(&format!("{header}.{name}"), b""));
            }
            EventRef::KeyValueSeparator => has_value = true,
            EventRef::Value(part) | EventRef::ValueNotDone(part) | EventRef::ValueDone(part) => {
                if let Some(entry) = entries.last_mut() {
                    entry.written.extend(if has_value {
                        &**part
                    } else {
                        b"true".as_slice()
                    });
                }
            }
            _ => {}
        }
    }
    for entry in &mut entries {
        entry.value = normalize(entry.written.as_slice()).to_vec();
    }
    Ok(entries)
}

/// Parses a file that a command wrote. Parsers disagree about rare forms, such as continued lines and
/// control characters, so every line must have one of the forms that git itself writes.
pub fn parse_strictly(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut keys = 0;
    for (line, number) in text.split(|byte| *byte == b'\n').zip(1..) {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let has_control = line
            .iter()
            .any(|byte| byte.is_ascii_control() && *byte != b'\t');
        let is_plain = match line.trim_ascii() {
            [] | [b'#' | b';', ..] => true,
            [b'[', header @ .., b']'] => is_plain_header(header),
            setting => {
                keys += 1;
                is_plain_setting(setting)
            }
        };
        if has_control || !is_plain {
            return Err(format!("line {number} is not in a form that git writes"));
        }
    }
    let entries = parse(text)?;
    if entries.len() != keys {
        return Err("it is not in a form that git writes".into());
    }
    Ok(entries)
}

fn is_name(text: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'-';
    text.first().is_some_and(u8::is_ascii_alphabetic) && text.iter().all(is_allowed)
}

fn is_plain_header(header: &[u8]) -> bool {
    let mut parts = header.splitn(2, |byte| *byte == b' ');
    parts.next().is_some_and(is_name)
        && parts.next().is_none_or(|quoted| match quoted {
            [b'"', name @ .., b'"'] => {
                str::from_utf8(name).is_ok_and(|name| !name.contains(['"', '\\']))
            }
            _ => false,
        })
}

fn is_plain_setting(line: &[u8]) -> bool {
    let mut parts = line.splitn(2, |byte| *byte == b'=');
    let backslashes = line.iter().rev().take_while(|byte| **byte == b'\\');
    parts.next().map(<[u8]>::trim_ascii).is_some_and(is_name) && backslashes.count() % 2 == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(entries: Vec<Entry>) -> Vec<String> {
        let line = |entry: Entry| format!("{}={}", entry.key(), entry.value.escape_ascii());
        entries.into_iter().map(line).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "[Core]\n\thooksPath = \"my hooks\" ; why\n\tbare\n[remote \"A.b\"]\nurl=x\n";
        for text in [
            clean.into(),
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{}", clean.trim_end()),
        ] {
            for parse in [parse, parse_strictly] {
                assert_eq!(
                    listed(parse(text.as_bytes()).unwrap()),
                    [
                        "core.hookspath=my hooks",
                        "core.bare=true",
                        "remote.A.b.url=x"
                    ]
                );
            }
        }
    }

    #[test]
    fn rare_forms_are_read_from_the_user_and_refused_from_a_command() {
        for (text, expected) in [
            ("[core] pager = less\n", "core.pager=less"),
            ("[core]\npager = le\\\nss\n", "core.pager=less"),
            ("[Filter.LFS]\nclean = x\n", "filter.lfs.clean=x"),
            ("[filter \"l\\fs\"]\nclean = x\n", "filter.lfs.clean=x"),
            ("[user][core]\npager = less\n", "core.pager=less"),
        ] {
            assert_eq!(listed(parse(text.as_bytes()).unwrap()), [expected]);
            assert!(parse_strictly(text.as_bytes()).is_err(), "{text}");
        }
        assert!(parse_strictly(b"[user]\nname = a\r[core]\rpager = x\n").is_err());
    }
}
