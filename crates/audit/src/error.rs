//! Why an audit could not be made.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {path}: {source}")]
    Open {
        path: String,
        source: std::io::Error,
    },
    #[error("nothing to audit in {0}: no devcontainer.json, Compose file or Dockerfile")]
    NothingToAudit(String),
    #[error("cannot fix {path}, and left it as it was: {reason}")]
    Fix { path: String, reason: String },
}
