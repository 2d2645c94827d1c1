//! Java ties a file's name to its public class, and is started by the name of a class.

pub struct Classes {
    /// What the file must be named after.
    pub public: Option<String>,
    /// The one with a `main`, with its package.
    pub main: Option<String>,
}

pub fn classes(code: &str) -> Classes {
    let (mut public, mut main, mut package) = (None, None, String::new());
    let (mut open, mut declared) = (Vec::<Option<&str>>::new(), None);
    let (mut is_public, mut is_in_package, mut before) = (false, false, [""; 3]);
    let mut best = (false, false);
    // No class file could have a longer name, and no program nests so deep.
    for token in tokens(code).filter(|it| it.len() <= 255) {
        if open.len() > 10_000 {
            break;
        }
        match (before, token) {
            (_, "{") => open.push(declared.take()),
            (_, "}") => drop(open.pop()),
            (_, ";") => is_in_package = false,
            _ if is_in_package => package += token,
            (_, "package") => is_in_package = open.is_empty(),
            (_, "public") => is_public |= open.is_empty(),
            ([_, first, "class" | "interface" | "enum" | "record"], name)
                if first != "." && name.starts_with(is_of_a_name) =>
            {
                declared = Some(name);
                if std::mem::take(&mut is_public) {
                    public.get_or_insert(name);
                }
            }
            (["void", "main", "("], next) if open.len() < 9 => {
                let path = open.iter().copied().collect::<Option<Vec<_>>>();
                let path = path.filter(|it| !it.is_empty()).map(|it| it.join("$"));
                // A helper class may have a `main()` of its own, which only a new Java would start.
                let is_usual = |it: &str| Some(it) == public || it == "Main";
                let rank = (next != ")", path.as_deref().is_some_and(is_usual));
                if path.is_some() && (main.is_none() || rank > best) {
                    (main, best) = (path, rank);
                }
            }
            _ => {}
        }
        let [_, earlier, last] = before;
        before = [earlier, last, token];
    }
    let dot = if package.is_empty() { "" } else { "." };
    let main = main.or(public.map(String::from));
    Classes {
        public: public.map(String::from),
        main: main.map(|name| format!("{package}{dot}{name}")),
    }
}

fn is_of_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || "_$".contains(letter)
}

/// Names and single signs, without comments and literals.
fn tokens(mut code: &str) -> impl Iterator<Item = &str> {
    const SKIPPED: [(&str, &str); 5] = [
        ("//", "\n"),
        ("/*", "*/"),
        ("\"\"\"", "\"\"\""),
        ("\"", "\""),
        ("'", "'"),
    ];
    std::iter::from_fn(move || {
        loop {
            code = code.trim_start();
            let Some((start, end)) = SKIPPED.iter().find(|(start, _)| code.starts_with(start))
            else {
                let name = code.find(|it| !is_of_a_name(it)).unwrap_or(code.len());
                let token;
                (token, code) = code.split_at(name.max(code.chars().next()?.len_utf8()));
                return Some(token);
            };
            let mut rest = code.strip_prefix(start)?.chars();
            while !rest.as_str().starts_with(end) {
                if rest.next()? == '\\' && !start.starts_with('/') {
                    rest.next();
                }
            }
            code = rest.as_str().strip_prefix(end)?;
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_file_and_the_class_to_start_are_found() {
        for (code, public, main) in [
            ("class A { MAIN }", None, "A"),
            (
                "  public final\nclass B<T> { public class C {} MAIN }",
                Some("B"),
                "B",
            ),
            ("package a . b; public class C { MAIN }", Some("C"), "a.b.C"),
            (
                "// public class X {\n/* class Y { */ class D { char c = '{'; String s = \"\\\"{\"; MAIN }",
                None,
                "D",
            ),
            (
                "class Reader { MAIN } public class E { MAIN }",
                Some("E"),
                "E",
            ),
            (
                "public class F { static class G { MAIN } }",
                Some("F"),
                "F$G",
            ),
            (
                "@A(B.class) public record H(int a) { MAIN }",
                Some("H"),
                "H",
            ),
            ("class S { void main() {} } class J { MAIN }", None, "J"),
            (
                "class K { static class T { void main() {} } MAIN }",
                None,
                "K",
            ),
            ("class L { void main() {} }", None, "L"),
            ("public class I extends Base {}", Some("I"), "I"),
        ] {
            let found =
                super::classes(&code.replace("MAIN", "public static void main(String[] v) {}"));
            assert_eq!(
                (found.public.as_deref(), found.main.as_deref()),
                (public, Some(main)),
                "{code}"
            );
        }
    }
}
