//! The flags that shape the log.

use anyhow::{Result, bail};
use tracing::level_filters::LevelFilter;

use super::Options;
use super::flag::{Empty, Flag, parsed, whole};
use super::tables::store;
use super::variables::truth;

/// By llama-server's verbosity. It has more levels, which all show everything.
const LEVELS: [LevelFilter; 5] = [
    LevelFilter::OFF,
    LevelFilter::ERROR,
    LevelFilter::WARN,
    LevelFilter::INFO,
    LevelFilter::DEBUG,
];
/// From this verbosity on, replies have `__verbose`.
const VERBOSE_REPLIES: usize = 10;

#[derive(Default)]
pub struct LogOptions {
    pub disabled: bool,
    pub format: Option<penstock_process::log::Format>,
    pub file: Option<String>,
    pub colors: Option<bool>,
    pub level: Option<LevelFilter>,
    pub prefix: Option<bool>,
    pub timestamps: Option<bool>,
}

#[rustfmt::skip]
pub const LOGGING: &[Flag] = &[
    Flag::value(&["-lv", "--verbosity", "--log-verbosity"], "N",
        "What to log: 0 nothing, 1 errors, 2 warnings, 3 progress, 4 each request, 5 everything. \
         Default: 3.",
        set_verbosity).env("LLAMA_ARG_LOG_VERBOSITY"),
    Flag::switch(&["-v", "--verbose", "--log-verbose"],
        "Log everything, and add __verbose to OpenAI's replies.",
        |o| (o.log.level, o.extras.verbose) = (Some(LevelFilter::TRACE), true)),
    Flag::switch(&["--log-disable"],
        "Log nothing. A fatal error is still printed.", |o| o.log.disabled = true),
    Flag::value(&["--log-file"], "FILE",
        "Write the log to this file too, in place of what it held.",
        |o, path| parsed(&mut o.log.file, path)).env("LLAMA_ARG_LOG_FILE").empty(Empty::Unset),
    Flag::value(&["--log-format"], "FORMAT",
        "text, or json for one object a line. Default: text.",
        |o, text| parsed(&mut o.log.format, text)).env("PENSTOCK_LOG_FORMAT"),
    Flag::value(&["--log-colors"], "WHEN",
        "Color standard error: on, off or auto. Default: auto, which is on for a terminal.",
        set_colors).env("LLAMA_ARG_LOG_COLORS"),
    Flag::toggle(&["--log-prefix"], &["--no-log-prefix"],
        "Start each line with its time and level. Default: on.",
        |o, on| store(&mut o.log.prefix, on)).env("LLAMA_ARG_LOG_PREFIX"),
    Flag::toggle(&["--log-timestamps"], &["--no-log-timestamps"],
        "Put the time in that prefix. Default: on.",
        |o, on| store(&mut o.log.timestamps, on)).env("LLAMA_ARG_LOG_TIMESTAMPS"),
];

fn set_verbosity(options: &mut Options, text: &str) -> Result<()> {
    let verbosity = whole(text, 0, i32::MAX as usize)?;
    options.extras.verbose = verbosity >= VERBOSE_REPLIES;
    store(&mut options.log.level, *LEVELS.get(verbosity).unwrap_or(&LevelFilter::TRACE))
}

fn set_colors(options: &mut Options, text: &str) -> Result<()> {
    options.log.colors = match truth(text) {
        None if text != "auto" => bail!("expected on, off or auto, but got {text:?}"),
        choice => choice,
    };
    Ok(())
}
