//! A program of the project's own that filters requests to the host's container engine.

use crate::catalog::host_paths;
use crate::limits;
use crate::load::code_lines::is_message;
use crate::loader::Loader;
use crate::model::{Container, Content, EngineFilter};
use crate::syntax::words::contains_any;

const CREATE: &str = "containers/create";
/// Ways to the host, each with what a filter that knows of it would name.
const ROUTES: &[(&str, &str)] = &[
    ("Binds", "a mount of the host's folders"),
    ("/exec", "`exec` in another container"),
    ("/volumes", "a volume that is a folder of the host"),
    ("/archive", "a copy into another container"),
];

pub fn find(loader: &mut Loader, container: &Container) -> Option<EngineFilter> {
    let mut mounts = container.mounts.iter();
    let socket =
        mounts.find(|mount| mount.host_path().is_some_and(host_paths::is_engine_socket))?;
    let copied = container
        .machine
        .files
        .entries()
        .filter_map(|(_, content)| match content {
            Content::Project(path) if !path.ends_with(".md") => Some(path),
            _ => None,
        });
    copied.take(limits::PROGRAMS).find_map(|path| {
        // A client of the engine names the same request, but checks nothing.
        let is_filter = |text: &str| {
            text.contains(CREATE) && contains_any(&text.to_ascii_lowercase(), "proxy filter")
        };
        let file = loader.read_if(path, is_filter)?;

        let (_, span) = file
            .lines()
            .find(|(line, _)| line.contains(CREATE) && !is_message(line.trim_start()))?;
        let unnamed = ROUTES
            .iter()
            .filter(|(route, _)| !file.text.contains(route))
            .map(|(_, what)| *what);
        loader.gap(
            6,
            span,
            "what this filter for the container engine lets through was not followed",
        );
        Some(EngineFilter {
            span,
            socket: socket.span,
            unnamed: unnamed.collect(),
        })
    })
}
