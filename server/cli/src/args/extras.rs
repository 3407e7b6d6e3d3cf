//! Flags for downloads, for what the server says of itself, and for listings.

use anyhow::{Context, Result, ensure};
use penstock_http::VertexRoutes;

use super::flag::{Empty, Flag, mebibytes, number_unless, parsed};
use super::network::set_port;
use super::variables::Environment;
use super::{Options, Printout};

#[rustfmt::skip]
pub const HUB: &[Flag] = &[
    Flag::value(&["-hft", "--hf-token"], "TOKEN",
        "The token for a private repository. Default: HF_TOKEN.",
        |o, text| parsed(&mut o.hub.token, text)),
    Flag::switch(&["--offline"],
        "Use only the cache, and never the network.",
        |o| o.hub.offline = true).env("LLAMA_ARG_OFFLINE"),
];

#[rustfmt::skip]
pub const HUB_DRAFT: &[Flag] = &[
    Flag::value(&["--spec-draft-hf", "-hfd", "-hfrd", "--hf-repo-draft"], "OWNER/REPO[:QUANT]",
        "A Hugging Face repository to fetch the draft model from.",
        |o, repo| {
            o.speculation.draft_is_repository = true;
            parsed(&mut o.speculation.draft_model, &format!("hf://{repo}"))
        })
        .env("LLAMA_ARG_SPEC_DRAFT_HF_REPO").empty(Empty::Unset),
];

#[rustfmt::skip]
pub const SERVICE: &[Flag] = &[
    Flag::value(&["--tags"], "TAGS",
        "Tags to show in /v1/models, separated by commas.",
        |o, text| {
            o.tags.extend(text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into));
            Ok(())
        }).env("LLAMA_ARG_TAGS"),
    Flag::switch(&["--props"],
        "Answer POST /props, which changes nothing, as in llama-server.",
        |o| o.accept_props = true).env("LLAMA_ARG_ENDPOINT_PROPS"),
    Flag::switch(&["--spm-infill"],
        "Put the suffix before the prefix in /infill.",
        |o| o.infill_suffix_first = true),
    Flag::value(&["--sleep-idle-seconds"], "SECONDS",
        "Free the weights and the KV cache after this long without a request; the next loads them \
         again. Default: -1, never.",
        |o, text| number_unless(&["-1"], &mut o.sleep_seconds, text, 1, i32::MAX as usize)),
    Flag::toggle(&["--ui", "--webui"], &["--no-ui", "--no-webui"],
        "Serve the playground at /. Default: on.",
        |o, on| {
            o.extras.hides_playground = !on;
            Ok(())
        }).env("LLAMA_ARG_UI"),
    Flag::value(&["--path"], "FOLDER",
        "Serve this folder's files wherever there is no route, in place of the playground.",
        set_static_folder).env("LLAMA_ARG_STATIC_PATH"),
    Flag::value(&["--log-prompts-dir"], "FOLDER",
        "Write each prompt to a file in this folder, which is made if need be.",
        set_prompt_folder).empty(Empty::Unset),
    Flag::value(&["--log-prompts-limit"], "MIB",
        "The most that the prompts in that folder may take; past it, none is logged. Default: 1024.",
        |o, text| mebibytes(&mut o.extras.prompt_log.limit, text)),
];

#[rustfmt::skip]
pub const LISTINGS: &[Flag] = &[
    Flag::switch(&["-cl", "--cache-list"],
        "Print the models in the cache.", |o| o.printout = Some(Printout::CachedModels)),
    Flag::switch(&["--list-devices"],
        "Print the devices besides the CPU.", |o| o.printout = Some(Printout::Devices)),
    Flag::switch(&["--completion-bash"],
        "Print a bash completion script to source.", |o| o.printout = Some(Printout::Completion)),
];

fn set_static_folder(options: &mut Options, path: &str) -> Result<()> {
    let folder = std::fs::canonicalize(path).ok().filter(|folder| folder.is_dir());
    ensure!(folder.is_some() || path.is_empty(), "{path:?} is not a folder");
    options.extras.static_folder = folder;
    Ok(())
}

fn set_prompt_folder(options: &mut Options, path: &str) -> Result<()> {
    std::fs::create_dir_all(path).with_context(|| format!("cannot make {path:?}"))?;
    options.extras.prompt_log.folder = Some(path.into());
    Ok(())
}

/// Vertex AI tells its containers their port and routes through variables.
pub fn read_vertex_variables(options: &mut Options, environment: Environment) -> Result<()> {
    if environment("AIP_MODE").as_deref() != Some("PREDICTION") {
        return Ok(());
    }
    let given = |name| environment(name).filter(|value| !value.is_empty());
    set_port(options, given("AIP_HTTP_PORT").as_deref().unwrap_or("8080"))
        .context("AIP_HTTP_PORT")?;
    let route = |name| given(name).map(|path| format!("/{}", path.trim_start_matches('/')));
    let predict = route("AIP_PREDICT_ROUTE").unwrap_or_else(|| "/predict".into());
    let is_free = penstock_http::routed_paths().all(|path| path != predict);
    ensure!(is_free, "AIP_PREDICT_ROUTE: {predict} is another route's path");
    options.extras.vertex = Some(VertexRoutes { health: route("AIP_HEALTH_ROUTE"), predict });
    Ok(())
}
