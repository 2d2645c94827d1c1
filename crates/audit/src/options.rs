//! What the caller chooses.

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub production: bool,
    pub pedantic: bool,
    /// Report findings even where the project ignores them.
    pub no_ignores: bool,
    /// Patterns for files and folders that the search skips. A reference still leads into them.
    pub exclude: Vec<String>,
    /// The OSV server to ask about locked packages. Without one, nothing uses the network.
    pub osv_url: Option<String>,
}
