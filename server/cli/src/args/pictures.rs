//! The flags for pictures: the projector, its tower, and where pictures may come from.

use anyhow::{Context, Result, anyhow, bail, ensure};
use penstock_http::MediaConfig;

use super::device::choice;
use super::flag::{Empty, Flag, comma_separated, parsed};
use super::sources::url;
use super::tables::store;
use super::variables::{Environment, truth};
use super::{Command, Options};
use crate::device::Choice;

#[derive(Default)]
pub struct PictureOptions {
    /// Its path or URI.
    pub projector: Option<String>,
    pub are_off: bool,
    /// The flag that makes a model that takes no pictures an error.
    pub demanded_by: Option<&'static str>,
    /// A download has looked for the model's own projector already, and its finding stands.
    pub is_settled: bool,
    pub min_tokens: Option<usize>,
    pub max_tokens: Option<usize>,
    pub batch_tokens: Option<usize>,
    stays_on_cpu: bool,
    device: Option<Choice>,
    pub media: MediaConfig,
    /// The pictures of a prompt in the terminal.
    pub files: Vec<String>,
}

#[rustfmt::skip]
pub const PROJECTOR: &[Flag] = &[
    Flag::value(&["-mm", "--mmproj"], "PROJECTOR",
        "The GGUF file with the model's vision tower, as a path or any URI that -m takes. Default: \
         a folder's own tower, or the projector in the model's repository or artifact.",
        |o, text| parsed(&mut o.pictures.projector, text)).env("LLAMA_ARG_MMPROJ").empty(Empty::Unset),
    Flag::value(&["-mmu", "--mmproj-url"], "URL",
        "The URL of such a file, to fetch into the cache.",
        |o, text| parsed(&mut o.pictures.projector, url(text)?))
        .env("LLAMA_ARG_MMPROJ_URL").empty(Empty::Unset),
    Flag::toggle(&["--mmproj-auto"], &["--no-mmproj", "--no-mmproj-auto"],
        "Take pictures if the model can. When off, no projector is fetched and no tower is loaded. \
         Default: on.",
        |o, on| { o.pictures.are_off = !on; Ok(()) }).env("LLAMA_ARG_MMPROJ_AUTO"),
];

#[rustfmt::skip]
pub const PICTURE_SIZE: &[Flag] = &[
    Flag::value(&["--image-min-tokens"], "N",
        "Enlarge a picture until it takes this many tokens. Default: -1, the model's bound.",
        |o, text| bound(&mut o.pictures.min_tokens, text))
        .env("LLAMA_ARG_IMAGE_MIN_TOKENS").empty(Empty::Unset),
    Flag::value(&["--image-max-tokens"], "N",
        "Shrink a picture until it takes no more tokens than this. Default: -1, the model's bound.",
        |o, text| bound(&mut o.pictures.max_tokens, text))
        .env("LLAMA_ARG_IMAGE_MAX_TOKENS").empty(Empty::Unset),
];

#[rustfmt::skip]
pub const TOWER: &[Flag] = &[
    Flag::toggle(&["--mmproj-offload"], &["--no-mmproj-offload"],
        "Let the vision tower run on a GPU. When off, it runs on the CPU. Default: on.",
        |o, on| { o.pictures.stays_on_cpu = !on; Ok(()) }).env("LLAMA_ARG_MMPROJ_OFFLOAD"),
    Flag::value(&["-mmdev", "--mmproj-device"], "DEVICE",
        "Where the vision tower runs: cpu (also none), or one GPU such as CUDA1. Default: auto, \
         where the model does.",
        set_device).env("MTMD_BACKEND_DEVICE").empty(Empty::Unset),
    Flag::value(&["--mtmd-batch-max-tokens"], "N",
        "The most tokens' worth of the tower's work in one step. Default: -1, as --ubatch-size allows.",
        |o, text| bound(&mut o.pictures.batch_tokens, text))
        .env("LLAMA_ARG_MTMD_BATCH_MAX_TOKENS").empty(Empty::Unset),
];

#[rustfmt::skip]
pub const MEDIA: &[Flag] = &[
    Flag::switch(&["--require-pictures"],
        "Refuse to start unless the model takes pictures.",
        |o| o.pictures.demanded_by = Some("--require-pictures")),
    Flag::value(&["--media-path"], "FOLDER",
        "Let requests name pictures in this folder, as file://NAME. Default: none.",
        set_folder).empty(Empty::Unset),
    Flag::value(&["--media-hosts"], "HOST[:PORT],...",
        "Let requests name pictures by URL on these hosts. Repeatable. Default: none.",
        add_hosts).env("PENSTOCK_MEDIA_HOSTS").empty(Empty::Unset),
];

#[rustfmt::skip]
pub const IMAGE: &[Flag] = &[
    Flag::value(&["--image"], "FILES",
        "Pictures to put before the first prompt, separated by commas. Repeatable.",
        add_files).empty(Empty::Unset),
];

impl PictureOptions {
    /// Whether the model's repository or artifact is to be searched for a projector.
    pub fn seeks_projector(&self) -> bool {
        self.projector.is_none() && !self.are_off && !self.is_settled
    }

    /// Where the tower runs, unless that is with the model.
    pub fn device(&self) -> Option<&Choice> {
        if self.stays_on_cpu { Some(&Choice::Cpu) } else { self.device.as_ref() }
    }

    /// The flags that were given, and that mean nothing to a model that takes no pictures.
    pub fn needing_a_tower(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("--image-min-tokens", self.min_tokens.is_some()),
            ("--image-max-tokens", self.max_tokens.is_some()),
            ("--mtmd-batch-max-tokens", self.batch_tokens.is_some()),
            ("--no-mmproj-offload", self.stays_on_cpu),
            ("--mmproj-device", self.device.is_some()),
            ("--media-path", self.media.folder.is_some()),
            ("--media-hosts", !self.media.hosts.is_empty()),
        ];
        given.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

/// What remains once every flag has been read.
pub fn finish(command: Command, options: &mut Options, environment: Environment) -> Result<()> {
    let pictures = &mut options.pictures;
    if let Some(marker) = environment("LLAMA_MEDIA_MARKER").filter(|it| !it.is_empty()) {
        pictures.media.marker = marker;
    }
    // Earlier builds of llama-server read this for --no-mmproj.
    let is_off = environment("LLAMA_ARG_NO_MMPROJ").is_some_and(|it| truth(&it) == Some(true));
    pictures.are_off |= is_off && pictures.projector.is_none();
    if let Some(flag) = pictures.demanded_by.filter(|_| pictures.are_off) {
        bail!("{flag} and --no-mmproj contradict each other; give one of them");
    }
    // In the terminal no picture comes later, so no tower is needed without one.
    let is_idle = command.is_in_terminal() && pictures.files.is_empty();
    pictures.are_off |= is_idle;
    if pictures.are_off && pictures.projector.take().is_some() {
        let reason = if is_idle { "without --image" } else { "with --no-mmproj" };
        options.remarks.push(format!("--mmproj has no effect {reason}"));
    }
    Ok(())
}

/// As in llama-server, 0 or less is no bound.
fn bound(place: &mut Option<usize>, text: &str) -> Result<()> {
    let count: Option<i32> = text.trim().parse().ok();
    let count = count.with_context(|| format!("expected a whole number, but got {text:?}"))?;
    *place = usize::try_from(count).ok().filter(|&count| count > 0);
    Ok(())
}

fn set_device(options: &mut Options, text: &str) -> Result<()> {
    let device = (text != "auto").then(|| choice(text)).transpose()?;
    let are_several = matches!(&device, Some(Choice::Cuda(Some(gpus))) if gpus.len() > 1);
    ensure!(!are_several, "a tower runs on one device, but {text:?} names several");
    options.pictures.device = device;
    Ok(())
}

fn set_folder(options: &mut Options, path: &str) -> Result<()> {
    let folder = std::fs::canonicalize(path).ok().filter(|folder| folder.is_dir());
    let folder = folder.with_context(|| format!("{path:?} is not a folder"))?;
    store(&mut options.pictures.media.folder, folder)
}

#[expect(clippy::unnecessary_wraps, reason = "every setter has the same type")]
fn add_files(options: &mut Options, text: &str) -> Result<()> {
    options.pictures.files.extend(comma_separated(text));
    options.pictures.demanded_by = Some("--image");
    Ok(())
}

fn add_hosts(options: &mut Options, text: &str) -> Result<()> {
    for host in comma_separated(text) {
        options.pictures.media.hosts.push(host.trim().parse().map_err(|cause| anyhow!("{cause}"))?);
    }
    Ok(())
}
