//! E2B's API: its control routes, and those that its clients expect inside each sandbox.

mod access;
mod connect;
mod control;
mod filesystem;
mod home;
mod input;
mod interpreter;
mod labels;
mod listing;
mod options;
mod process;
mod relayed;
mod surface;
mod transfer;
mod upload;

use axum::Router;
use axum::routing::{any, delete, get, post};

pub use relayed::pass_on;
pub use surface::{Surface, missing_route};

/// They need a `Local` and a `Record` among the request's extensions.
pub fn routes() -> Router {
    let of_processes = |name| format!("/process.Process/{name}");
    let of_files = |name| format!("/filesystem.Filesystem/{name}");
    Router::new()
        .route("/v2/sandboxes", get(listing::list).post(control::create))
        .route("/v2/sandboxes/{id}/connect", post(control::connect))
        .route(
            "/sandboxes/{id}",
            get(control::describe).delete(control::kill),
        )
        .route("/sandboxes/{id}/timeout", post(control::set_timeout))
        .route("/sandboxes/{id}/fork", post(control::fork))
        .route("/health", get(access::health))
        .route("/files", get(transfer::download).post(transfer::upload))
        .route("/execute", post(interpreter::execute))
        .route(
            "/contexts",
            get(interpreter::list).post(interpreter::create),
        )
        .route("/contexts/{name}", delete(interpreter::remove))
        .route("/contexts/{name}/restart", post(interpreter::restart))
        .route(&of_processes("Start"), post(process::start))
        .route(&of_processes("Connect"), post(process::attach))
        .route(&of_processes("List"), post(process::list))
        .route(&of_processes("Update"), post(process::resize))
        .route(&of_processes("SendSignal"), post(process::signal))
        .route(&of_processes("SendInput"), post(input::send))
        .route(&of_processes("StreamInput"), post(input::stream))
        .route(&of_processes("CloseStdin"), post(input::close))
        .route(&of_files("Stat"), post(filesystem::stat))
        .route(&of_files("ListDir"), post(filesystem::list))
        .route(&of_files("MakeDir"), post(filesystem::make_folder))
        .route(&of_files("Move"), post(filesystem::rename))
        .route(&of_files("Remove"), post(filesystem::remove))
        .route(&of_files("WatchDir"), post(filesystem::watch))
        .route(&of_files("CreateWatcher"), post(filesystem::add_watcher))
        .route(
            &of_files("GetWatcherEvents"),
            post(filesystem::poll_watcher),
        )
        .route(&of_files("RemoveWatcher"), post(filesystem::remove_watcher))
}

/// With the questions that only a front end may ask.
pub fn routes_of_a_worker() -> Router {
    routes().route(relayed::SANDBOXES, get(listing::all)).route(
        &format!("{}/{{*rest}}", relayed::OWNER),
        any(relayed::owner),
    )
}
