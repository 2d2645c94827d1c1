//! Why an audit could not be made.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {path}: {source}")]
    Open {
        path: String,
        source: std::io::Error,
    },
    #[error(
        "nothing to audit in {0}: no devcontainer.json, Compose file, Dockerfile or `docker run`"
    )]
    NothingToAudit(String),
    #[error("cannot fix {path}, and left it as it was: {reason}")]
    Fix { path: String, reason: String },
    #[error("cannot use {path} as a baseline: {reason}")]
    Baseline { path: String, reason: String },
    #[error("the engine's description was not understood: {0}")]
    Description(String),
    #[error("{0}")]
    Import(String),
}
