//! The Qinglong integration, in a default container. The launcher is a stand-in, unless
//! `QINGLONG_SOURCE` names a checkout of the panel.

mod as_before;
mod walls;

use super::with_engine;
use super::within::in_default_container;
use crate::lab::{Ran, as_root};

fn on_a_panel(line: &str, check: impl Fn(&Ran)) {
    with_engine(|| {
        as_root(|lab| {
            let integration = concat!(env!("CARGO_MANIFEST_DIR"), "/../../integrations/qinglong");
            let stand_in = concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/containment/docker/qinglong"
            );
            let source = std::env::var("QINGLONG_SOURCE").unwrap_or(stand_in.into());
            lab.host_with(
                r#"cp -r "$1" integration && cp -r "$2/shell" ."#,
                &[integration, &source],
            )
            .ok();
            check(&in_default_container(
                lab,
                "0:0",
                &format!("{}\n{line}", include_str!("panel.sh")),
            ));
        });
    });
}
