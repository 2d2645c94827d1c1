//! A port of the sandbox that is offered on the host's loopback.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::units::ValueError;

/// Written as `PORT`, or as `HOST_PORT:PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Published {
    pub host: NonZeroU16,
    pub inside: NonZeroU16,
}

impl From<NonZeroU16> for Published {
    fn from(port: NonZeroU16) -> Self {
        Self {
            host: port,
            inside: port,
        }
    }
}

impl FromStr for Published {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (host, inside) = text.split_once(':').unwrap_or((text, text));
        match (host.trim().parse(), inside.trim().parse()) {
            (Ok(host), Ok(inside)) => Ok(Self { host, inside }),
            _ => Err(ValueError(format!(
                "invalid value {text:?}: write PORT or HOST_PORT:PORT, each from 1 to 65535"
            ))),
        }
    }
}

impl Serialize for Published {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.host == self.inside {
            return self.host.serialize(serializer);
        }
        serializer.collect_str(&format_args!("{}:{}", self.host, self.inside))
    }
}

impl<'de> Deserialize<'de> for Published {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Published;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a port, or text such as \"8080:80\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Published, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, port: i64) -> Result<Published, E> {
                self.visit_str(&port.to_string())
            }

            fn visit_u64<E: de::Error>(self, port: u64) -> Result<Published, E> {
                self.visit_str(&port.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
impl schemars::JsonSchema for Published {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Published".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [
            { "type": "integer", "minimum": 1, "maximum": 65535 },
            { "type": "string", "pattern": "^[0-9]+(:[0-9]+)?$" },
        ] })
    }
}
