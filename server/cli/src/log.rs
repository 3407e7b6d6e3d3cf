//! Starts the log as the flags direct.

use std::fs::File;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use penstock_process::log::Style;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

use crate::args::LogOptions;

pub fn start(options: &LogOptions) -> Result<()> {
    let prefix = options.prefix.unwrap_or(true);
    let style = Style {
        format: options.format.unwrap_or_default(),
        colors: options.colors.unwrap_or_else(|| io::stderr().is_terminal()),
        time: prefix && options.timestamps.unwrap_or(true),
        level: prefix,
    };
    let create =
        |path| File::create(path).with_context(|| format!("--log-file: cannot write {path:?}"));
    let path = options.file.as_ref().filter(|path| !path.is_empty() && !options.disabled);
    let level = if options.disabled { Some(LevelFilter::OFF) } else { options.level };
    let levels = Targets::new().with_default(level.unwrap_or(LevelFilter::INFO));
    penstock_process::log::start(style, path.map(create).transpose()?, levels);
    Ok(())
}
