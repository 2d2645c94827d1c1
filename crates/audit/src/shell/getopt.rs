//! A program's options, in the spellings that getopt takes: `-Eu node`, `-unode` and `--user node`.

use crate::model::Value;
use crate::syntax::words::is_listed;

/// No more of one word's flags are read.
const MAX_FLAGS: usize = 16;

/// Takes the option at the start of `words`, and adds each of its flags and its value to `options` as a
/// word. `valued` names the options that take a value. Returns the rest, or `None` if no option is there.
pub fn take_option<'a>(
    words: &'a [Value],
    valued: &str,
    options: &mut Vec<Value>,
) -> Option<&'a [Value]> {
    let (first, rest) = words.split_first()?;
    let flags = first.text.strip_prefix('-')?;
    let is_valued = |name: &str| is_listed(name, valued);
    let with_the_next = |options: &mut Vec<Value>| {
        options.extend(rest.first().cloned());
        rest.get(1..).unwrap_or_default()
    };
    if flags.is_empty() || flags.starts_with('-') {
        options.push(first.clone());
        return Some(match is_valued(&first.text) {
            true => with_the_next(options),
            false => rest,
        });
    }
    for (place, flag) in flags.char_indices().take(MAX_FLAGS) {
        let name = format!("-{flag}");
        options.push(first.with_text(&name));
        match flags.get(place + flag.len_utf8()..) {
            Some("") if is_valued(&name) => return Some(with_the_next(options)),
            Some(value) if is_valued(&name) => {
                options.push(first.slice(value));
                break;
            }
            _ => {}
        }
    }
    Some(rest)
}

/// The options and the operands of a program that takes them in any order.
pub fn permuted(mut words: &[Value], valued: &str) -> (Vec<Value>, Vec<Value>) {
    let (mut options, mut operands) = (Vec::new(), Vec::new());
    while let Some((first, after)) = words.split_first() {
        words = take_option(words, valued, &mut options).unwrap_or_else(|| {
            operands.push(first.clone());
            after
        });
    }
    (options, operands)
}
