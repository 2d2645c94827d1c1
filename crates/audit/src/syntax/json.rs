//! JSON with comments and trailing commas.

use jsonc_parser::ast::{ObjectPropName, Value};
use jsonc_parser::common::{Range, Ranged};
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions};

use super::error::SyntaxError;
use super::tree::{Kind, Node};
use crate::limits;
use crate::source::{File, Span, Text};

pub fn parse(file: &File) -> Result<Node, SyntaxError> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(&file.text, &CollectOptions::default(), &options)
        .map_err(|error| match error.kind() {
            ParseErrorKind::NestingDepthExceeded => {
                SyntaxError::too_deep(span(file, error.range()))
            }
            kind => SyntaxError::new(span(file, error.range()), format!("invalid JSON: {kind}")),
        })?;
    match parsed.value {
        Some(value @ Value::Object(_)) => convert(file, &value, 0),
        _ => Err(SyntaxError::new(
            file.span.part(0..0),
            "expected a JSON object",
        )),
    }
}

fn span(file: &File, range: Range) -> Span {
    file.span.part(range.start..range.end)
}

fn convert(file: &File, value: &Value<'_>, depth: usize) -> Result<Node, SyntaxError> {
    let at = span(file, value.range());
    if depth > limits::NESTING {
        return Err(SyntaxError::too_deep(at));
    }
    let kind = match value {
        Value::NullKeyword(_) => Kind::Null,
        Value::StringLit(text) => Kind::Scalar {
            value: text.value.to_string(),
            quoted: true,
        },
        Value::NumberLit(number) => Kind::Scalar {
            value: number.value.to_owned(),
            quoted: false,
        },
        Value::BooleanLit(flag) => Kind::Scalar {
            value: flag.value.to_string(),
            quoted: false,
        },
        Value::Array(array) => Kind::List(
            array
                .elements
                .iter()
                .map(|item| convert(file, item, depth + 1))
                .collect::<Result<_, _>>()?,
        ),
        Value::Object(object) => {
            let key =
                |name: &ObjectPropName<'_>| Text::new(name.as_str(), span(file, name.range()));
            let entries = object
                .properties
                .iter()
                .map(|entry| Ok((key(&entry.name), convert(file, &entry.value, depth + 1)?)));
            Kind::Map(entries.collect::<Result<_, _>>()?)
        }
    };
    Ok(Node::new(kind, at))
}
