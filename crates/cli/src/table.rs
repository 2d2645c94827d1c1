//! Columns for a terminal.

use std::time::Duration;

pub fn age(age: Duration) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (seconds, unit) = units
        .into_iter()
        .find(|(it, _)| age.as_secs() >= *it)
        .unwrap_or((1, "s"));
    format!("{}{unit}", age.as_secs() / seconds)
}

pub fn of<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let lines = Vec::from_iter([heads.map(String::from)].into_iter().chain(rows));
    let width = |column: usize| {
        lines
            .iter()
            .filter_map(|it| it.get(column))
            .map(String::len)
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |cells: &[String; N]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(padded).trim_end().to_owned() + "\n"
    };
    lines.iter().map(line).collect()
}
