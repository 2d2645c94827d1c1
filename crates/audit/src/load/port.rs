//! Published ports, written `[[address:]host:]container[/protocol]`.

use crate::loader::Loader;
use crate::model::Port;
use crate::source::Text;
use crate::syntax::interpolate::is_symbolic;

pub fn is_loopback(address: &str) -> bool {
    address.starts_with("127.") || matches!(address, "::1" | "[::1]" | "localhost")
}

pub fn parse(loader: &mut Loader, written: &Text) -> Port {
    let mut parts = written.value.rsplitn(3, ':');
    let (target, host, address) = (parts.next().unwrap_or(""), parts.next(), parts.next());
    let unknown = address.map_or(host.is_none() && is_symbolic(target), is_symbolic);
    if unknown {
        loader.gap(
            4,
            written.span,
            "the address of this port comes from the host's environment",
        );
    }
    // Only text that stands in the file as it is used can be rewritten safely.
    let source = loader.sources.text(written.span);
    let is_plain =
        source.trim_matches(['"', '\'']).ends_with(&written.value) && !source.contains('$');
    let replacement = match (address, host) {
        (None | Some("0.0.0.0"), Some(host)) => Some(format!("127.0.0.1:{host}:{target}")),
        (None, None) => Some(format!("127.0.0.1::{target}")),
        _ => None,
    };
    let place = source
        .rfind(&written.value)
        .map(|at| written.span.part(at..at + written.value.len()));
    Port {
        target: target.split('/').next().unwrap_or(target).to_owned(),
        // In `127.0.0.1:$PORTS`, the variable holds both ports.
        public: !unknown && !address.or(host).is_some_and(is_loopback),
        span: written.span,
        to_loopback: replacement
            .zip(place)
            .filter(|_| is_plain)
            .map(|(replacement, place)| Text::new(replacement, place)),
    }
}
