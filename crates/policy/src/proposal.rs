//! Turns a run's denials into a policy for a person to review.

use std::collections::BTreeMap;

use crate::policy::Policy;
use crate::receipt::Denial;
use crate::remedy::Remedy;
use crate::text::printable;

/// `policy` as a file, with a commented item for each denial. The command chose what was denied,
/// so an item that would expose a credential or lift a rule is itself commented out.
pub fn propose(policy: &Policy, denials: &[Denial]) -> Result<String, toml::ser::Error> {
    let mut text = String::from(
        "# A proposal: it grants nothing until it is given to --policy. The command chose what it\n# asked for, so read each line first.\n",
    );
    let mut additions: BTreeMap<&str, BTreeMap<String, &Denial>> = BTreeMap::new();
    for denial in denials {
        match denial.remedy.as_ref().map(Remedy::item) {
            Some((key, item)) => drop(
                additions
                    .entry(key)
                    .or_default()
                    .entry(item)
                    .or_insert(denial),
            ),
            None => text += &comment("", &format!("{}: {}", account(denial), denial.fix)),
        }
    }
    let mut table = String::new();
    // The compact form has each list on one line, to be opened up where it grows.
    for line in policy.to_toml()?.lines() {
        if let Some(name) = line.strip_prefix('[') {
            table = name.trim_end_matches(']').into();
        }
        let list = line.split_once(" = [").and_then(|(key, items)| {
            Some((
                key,
                items.strip_suffix(']')?,
                additions.remove(format!("{table}.{key}").as_str())?,
            ))
        });
        let Some((key, present, added)) = list else {
            text += &format!("{line}\n");
            continue;
        };
        text += &format!("{key} = [\n");
        if !present.is_empty() {
            text += &format!("  {present},\n");
        }
        for (item, denial) in added {
            text += &comment("  ", &account(denial));
            // Such a name cannot be shown faithfully, so nobody could review it.
            let is_plain = printable(&item) == item && !item.contains('\u{fffd}');
            let quoted = match denial.remedy {
                Some(Remedy::HostPort(port)) => format!("{port},"),
                _ => format!("{},", toml::Value::from(printable(&item))),
            };
            text += &match &denial.why {
                None if is_plain => format!("  {quoted}\n"),
                why => {
                    comment(
                        "  ",
                        &format!(
                            "Left off, because {}:",
                            why.as_deref().unwrap_or("its name is not plain text")
                        ),
                    ) + &comment("  ", &quoted)
                }
            };
        }
        text += "]\n";
    }
    Ok(text)
}

fn account(denial: &Denial) -> String {
    format!(
        "Denied {} of {} ({})",
        denial.operation, denial.target, denial.rule
    )
}

fn comment(indent: &str, text: &str) -> String {
    format!("{indent}# {}\n", printable(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denial(target: &str, remedy: Remedy, why: Option<&str>) -> Denial {
        Denial {
            remedy: Some(remedy),
            why: why.map(Into::into),
            ..Denial::new("read", target, "a rule", "a fix")
        }
    }

    #[test]
    fn a_proposal_loads_and_holds_only_the_harmless_items() {
        let forged = "/a\",\n]\nwrite = [\"/\"]\n#";
        let denials = [
            denial(
                "/data/it's \"here\"",
                Remedy::Read("/data/it's \"here\"".into()),
                None,
            ),
            denial(
                "/key",
                Remedy::Read("/key".into()),
                Some("it is a credential"),
            ),
            denial(forged, Remedy::Read(forged.into()), None),
            denial(
                ".envrc",
                Remedy::Protect("!./.envrc".into()),
                Some("a shell would run it"),
            ),
        ];
        let policy = Policy {
            read: vec!["/old".into()],
            ..Policy::agent()
        };
        let text = propose(&policy, &denials).unwrap();
        let loaded = Policy::from_toml(&text, &|path| Ok(path.into())).unwrap();
        let read = vec!["/old".into(), "/data/it's \"here\"".into()];
        assert_eq!(loaded, Policy { read, ..policy }, "{text}");
        assert!(
            text.contains("# \"!./.envrc\",") && text.contains("it is a credential"),
            "{text}"
        );
    }
}
