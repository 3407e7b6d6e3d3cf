//! What a server offers besides its API: the playground, static files, Vertex AI's routes and
//! aids to debugging.

use std::path::PathBuf;

use crate::prompt_log::PromptLog;

#[derive(Debug, Clone, Default)]
pub struct Extras {
    pub hides_playground: bool,
    /// A canonical path. Its files take the playground's place.
    pub static_folder: Option<PathBuf>,
    pub vertex: Option<VertexRoutes>,
    pub prompt_log: PromptLog,
    /// The `verbose` of a request that does not say.
    pub verbose: bool,
}

#[derive(Debug, Clone)]
pub struct VertexRoutes {
    pub health: Option<String>,
    pub predict: String,
}

impl Extras {
    pub(crate) fn has_playground(&self) -> bool {
        !self.hides_playground && self.static_folder.is_none()
    }
}
