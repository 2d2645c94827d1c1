//! Passwords that a command line gives away by their position rather than by a name.

use super::secrets;
use crate::paths;
use crate::source::range_in;

/// Clients, and the short option that takes their password.
const OPTIONS: &[(&[&str], &str)] = &[
    (
        &[
            "mysql",
            "mysqladmin",
            "mysqldump",
            "mariadb",
            "mariadb-admin",
            "mongo",
            "mongosh",
            "sshpass",
            "login",
        ],
        "-p",
    ),
    (&["redis-cli", "valkey-cli"], "-a"),
    (&["sqlcmd"], "-P"),
];

/// Whether a command takes a password, or SQL that may hold one.
pub fn is_client(program: &str, first_argument: Option<&str>) -> bool {
    program == "psql"
        || first_argument == Some("login")
        || OPTIONS.iter().any(|(names, _)| names.contains(&program))
}

/// The passwords in a line of code, as slices of it.
pub fn find(line: &str) -> Vec<&str> {
    let (mut found, mut client) = (Vec::new(), None);
    let is_gap = |c: char| c.is_whitespace() || "\"'\\,[]".contains(c);
    let mut words = line
        .split(is_gap)
        .filter(|word| !word.is_empty())
        .peekable();
    let (mut previous, mut names_account) = ("", false);
    while let Some(word) = words.next() {
        let is = |wanted: &str| word.eq_ignore_ascii_case(wanted);
        let program = paths::name(word);
        names_account |= is("user") || is("role");
        if let Some((_, option)) = OPTIONS.iter().find(|(names, _)| names.contains(&program)) {
            client = Some((program, *option));
        } else if let Some((program, option)) = client
            && let Some(attached) = word.strip_prefix(option)
        {
            // After a lone `-p`, MySQL's clients prompt, and the next word is a database.
            let prompts = program.starts_with("my") || program.starts_with("maria");
            found.extend(match attached {
                "" => words.next_if(|next| !prompts && !next.starts_with('-')),
                _ => Some(attached),
            });
            client = None;
        } else if names_account
            && (is("password") || is("by") && previous.eq_ignore_ascii_case("identified"))
        {
            // SQL quotes it, which prose does not.
            let is_quoted = |next: &&str| {
                line.get(..range_in(line, next).start)
                    .is_some_and(|before| before.ends_with('\''))
            };
            found.extend(words.next_if(is_quoted));
        } else if word.ends_with([';', '&', '|']) {
            client = None;
        }
        previous = word;
    }
    found.retain(|password| secrets::is_literal(password));
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_password_is_told_from_other_uses_of_its_option() {
        for (line, expected) in [
            ("mysql -uroot -pone app", &["one"][..]),
            (r#"["redis-cli", "-a", "two", "ping"]"#, &["two"]),
            ("docker login -u me -p three && mkdir -p out", &["three"]),
            (r#"psql -c "ALTER USER a PASSWORD 'four';""#, &["four"]),
            ("CREATE USER a IDENTIFIED BY 'five'", &["five"]),
            ("mysql -p app", &[]),
            ("mysql -p$PASSWORD", &[]),
            ("mysql --version && mkdir -p out", &[]),
            ("echo the user password is unset", &[]),
        ] {
            assert_eq!(super::find(line), expected, "{line}");
        }
    }
}
