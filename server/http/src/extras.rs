//! What a server offers besides its API: the playground, static files, Vertex AI's routes and a
//! log of prompts.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use penstock_chat::random_id;

#[derive(Debug, Clone, Default)]
pub struct Extras {
    /// Whether llama-server's harmless oddities are copied, for clients that count on them.
    pub copies_quirks: bool,
    pub hides_playground: bool,
    /// A canonical path. Its files take the playground's place.
    pub static_folder: Option<PathBuf>,
    pub vertex: Option<VertexRoutes>,
    pub prompt_folder: Option<PathBuf>,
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

    /// Writes a prompt to a file of its own, which only the server's user may read.
    pub(crate) fn log_prompt(&self, text: impl FnOnce() -> String) {
        let Some(folder) = &self.prompt_folder else { return };
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let path = folder.join(format!("{time}-{}.txt", random_id(8)));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        if let Err(cause) = file.and_then(|mut file| file.write_all(text().as_bytes())) {
            tracing::warn!("--log-prompts-dir: cannot write {}: {cause}", path.display());
        }
    }
}
