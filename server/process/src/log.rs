//! The log, as text or as one JSON object a line.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::str::FromStr;
use std::sync::OnceLock;

use tracing::{Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{self, FmtContext, FormatEvent, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry};

type Output = Box<dyn Layer<Registry> + Send + Sync>;

/// The target of the last line, which no level turns off.
const FATAL: &str = "fatal";

static STARTED: OnceLock<(Style, Option<File>)> = OnceLock::new();

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(format!("expected text or json, but got {text:?}")),
        }
    }
}

/// What each line holds besides its message.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    /// JSON never has any.
    pub colors: bool,
    pub time: bool,
    pub level: bool,
}

impl Style {
    fn output(self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Output {
        let layer = fmt::layer().with_writer(writer).log_internal_errors(false);
        let layer = layer.with_ansi(self.colors);
        let text = fmt::format().with_target(false).with_level(self.level);
        let json = text.clone().json().flatten_event(true);
        let json = json.with_current_span(false).with_span_list(false);
        match (self.format, self.time) {
            (Format::Text, true) => layer.event_format(text).boxed(),
            (Format::Text, false) => layer.event_format(text.without_time()).boxed(),
            (Format::Json, true) => layer.event_format(RenameTimestamp(json)).boxed(),
            (Format::Json, false) => layer.event_format(json.without_time()).boxed(),
        }
    }
}

/// Our documented field is `time`, and the library has no setting for its name.
struct RenameTimestamp<Json>(Json);

impl<Json: FormatEvent<Registry, DefaultFields>> FormatEvent<Registry, DefaultFields>
    for RenameTimestamp<Json>
{
    fn format_event(
        &self,
        context: &FmtContext<Registry, DefaultFields>,
        mut writer: Writer,
        event: &Event,
    ) -> std::fmt::Result {
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        writer.write_str(&line.replacen(r#"{"timestamp":"#, r#"{"time":"#, 1))
    }
}

/// Starts the process's log, on standard error and perhaps in a file.
pub fn start(style: Style, file: Option<File>, levels: Targets) {
    let (_, file) = STARTED.get_or_init(|| (style, file));
    let mut outputs = vec![style.output(io::stderr)];
    outputs.extend(file.as_ref().map(|file| Style { colors: false, ..style }.output(move || file)));
    Registry::default().with(outputs).with(levels.with_target(FATAL, Level::ERROR)).init();
}

/// Starts it on standard error alone, with whole lines.
pub fn start_plain(format: Format, levels: Targets) {
    let style = Style { format, colors: io::stderr().is_terminal(), time: true, level: true };
    start(style, None, levels);
}

/// Writes why the program ends, whatever the levels. It is one line, since a pod's status shows the
/// last, and errors quote text that users wrote.
pub fn fatal(error: &impl Display) {
    let text = format!("{error:#}");
    let parts: Vec<_> = text.split(char::is_control).filter(|part| !part.is_empty()).collect();
    if STARTED.get().is_some_and(|(style, _)| style.format == Format::Json) {
        return tracing::error!(target: FATAL, fatal = true, "{}", parts.join(" "));
    }
    let line = format!("error: {}", parts.join(" "));
    let _ = writeln!(io::stderr(), "{line}");
    if let Some(mut file) = STARTED.get().and_then(|(_, file)| file.as_ref()) {
        let _ = writeln!(file, "{line}");
    }
}
