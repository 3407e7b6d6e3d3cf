//! llama-server's grammar: `-np` is one flag, the next word is always the value, underscores equal
//! dashes after `--`, and variables apply before arguments.

use anyhow::{Context, Result, anyhow, bail, ensure};
use penstock_policy::FlagInput;

use super::config_file::Setting;
use super::flag::{Action, Empty, Flag};
use super::variables::{Environment, OFF, ON, negated, truth};
use super::{Command, Options, extras, pictures, unimplemented};
use crate::text_file;

/// `configured` holds the settings of `config.ini`, when the binary is linked as `llama-server`.
pub fn parse(
    command: Command,
    words: &[String],
    environment: Environment,
    configured: Option<&[Setting]>,
) -> Result<Options> {
    let flags: Vec<_> = command.groups().into_iter().flat_map(|group| group.flags).collect();
    let mut options = Options { is_linked: configured.is_some(), ..Options::default() };
    options.hub.reads_llama_variables = options.is_linked;
    for setting in configured.unwrap_or_default() {
        apply_setting(&flags, setting, &mut options).with_context(|| setting.place.clone())?;
    }
    for flag in &flags {
        apply_variable(flag, environment, &mut options)?;
    }

    let mut words = words.iter();
    let mut model_named = false;
    while let Some(word) = words.next() {
        let name = if word.starts_with("--") { word.replace('_', "-") } else { word.clone() };
        let Some(flag) = flags.iter().find(|flag| flag.spellings().any(|known| known == name))
        else {
            if command.takes_model_word() && !word.starts_with('-') && !model_named {
                (options.model, model_named) = (Some(word.clone()), true);
                continue;
            }
            match unimplemented::given(&flags, |known| known == name).pop() {
                Some((_, entry)) if command == Command::Serve => {
                    let value = words.by_ref().take(entry.values).last().map(String::as_str);
                    unimplemented::apply(&name, entry, value, &mut options)?;
                    continue;
                }
                _ => bail!(refusal(command, &flags, &name)),
            }
        };
        // A flag takes a word for each in its placeholder.
        let placeholder = flag.placeholder().unwrap_or_default();
        let values = placeholder.split_whitespace().map(|_| words.next().map(String::as_str));
        let values: Option<Vec<_>> = values.collect();
        let value =
            &values.ok_or_else(|| anyhow!("{name}: needs a value ({placeholder})"))?.join(" ");
        let on = !flag.negations().contains(&name.as_str());
        apply(flag, &name, value, on, &mut options)?;
        if options.printout.is_some() {
            return Ok(options);
        }
    }

    options.hub.like_llama_server = options.hf_repo.is_some();
    if command == Command::Serve {
        for (name, entry) in unimplemented::given(&flags, |name| environment(name).is_some()) {
            unimplemented::apply(&name, entry, environment(&name).as_deref(), &mut options)?;
        }
        extras::read_vertex_variables(&mut options, environment)?;
    }
    pictures::finish(command, &mut options, environment)?;
    if options.is_linked && options.speculation.uncap_lookup() {
        options.remarks.push("--spec-draft-n-max has no effect without a draft model".into());
    }
    if let Some(reason) = options.speculation.idle_flag() {
        ensure!(options.is_linked, reason);
        options.remarks.push(reason);
    }
    Ok(options)
}

fn apply_setting(flags: &[Flag], setting: &Setting, options: &mut Options) -> Result<()> {
    let Setting { place, key, value } = setting;
    let is_key = |name: &str| name.trim_start_matches('-') == key;
    let found = flags
        .iter()
        .find_map(|flag| Some((flag, flag.spellings().chain(flag.env).find(|name| is_key(name))?)));
    let Some((flag, name)) = found else {
        if let Some((name, entry)) = unimplemented::given(flags, is_key).pop() {
            return unimplemented::apply(&name, entry, Some(value), options);
        }
        // llama.cpp's other programs share the file.
        options.remarks.push(format!("{place}: skipped {key:?}, which is no option of the server"));
        return Ok(());
    };
    if flag.placeholder().is_some() {
        return apply(flag, name, value, true, options);
    }
    let said = truth(&value.to_lowercase())
        .with_context(|| format!("{key}: expected true or false, but got {value:?}"))?;
    if said || matches!(flag.action, Action::Toggle { .. }) {
        apply(flag, name, "", said != flag.negations().contains(&name), options)?;
    }
    Ok(())
}

fn apply_variable(flag: &Flag, environment: Environment, options: &mut Options) -> Result<()> {
    let Some(variable) = flag.env else { return Ok(()) };
    let is_toggle = matches!(flag.action, Action::Toggle { .. });
    let twin = negated(variable);
    if is_toggle && environment(&twin).is_some() {
        return apply(flag, &twin, "", false, options);
    }
    let Some(value) = environment(variable) else { return Ok(()) };
    if value.is_empty() && flag.empty != Empty::Read && variable.starts_with("LLAMA_ARG_") {
        return Ok(());
    }
    let on = ON.contains(&value.as_str());
    if flag.placeholder().is_none() && !on && !OFF.contains(&value.as_str()) {
        let (on, off) = (ON.join(", "), OFF.join(", "));
        let problem = format!("{variable}: expected one of {on} or {off}, but got {value:?}");
        // To llama-server, any other word leaves a switch off.
        ensure!(options.is_linked && !is_toggle, problem);
        options.remarks.push(format!("{problem}, so it is off"));
    }
    if flag.placeholder().is_some() || on || is_toggle {
        apply(flag, variable, &value, on, options)?;
    }
    Ok(())
}

fn apply(flag: &Flag, name: &str, value: &str, on: bool, options: &mut Options) -> Result<()> {
    if value.is_empty() && flag.empty == Empty::Unset {
        return Ok(());
    }
    let named = || name.to_owned();
    if flag.is_no_op {
        options.remarks.push(format!("{name} has no effect. {}", flag.help));
    }
    match flag.action {
        Action::Switch(set) => set(options),
        Action::Toggle { set, .. } => set(options, on).with_context(named)?,
        Action::Value { set, .. } => set(options, value).with_context(named)?,
        Action::Sampler(FlagInput::File) => {
            options
                .sampler_flags
                .push((named(), text_file::read_filled(value).with_context(named)?));
        }
        Action::Sampler(_) => options.sampler_flags.push((named(), value.to_owned())),
    }
    Ok(())
}

fn refusal(command: Command, flags: &[Flag], word: &str) -> String {
    let help = format!("see `penstock {} --help`", command.name());
    let served: Vec<_> =
        Command::Serve.groups().into_iter().flat_map(|group| group.flags).collect();
    if let Some((name, entry)) = unimplemented::given(&served, |known| known == word).pop() {
        return unimplemented::refusal(&name, entry);
    }
    // Only the name is shown, since the value may be a key.
    let (name, joined_value) = word.split_once('=').map_or((word, false), |(name, _)| (name, true));
    let spellings = flags.iter().flat_map(Flag::spellings);
    let nearest = spellings.min_by_key(|known| strsim::damerau_levenshtein(known, name));
    match nearest {
        _ if !name.starts_with('-') => format!("unexpected argument {name:?}; {help}"),
        Some(known) if known == name && joined_value => {
            format!("{name}: give the value as the next word, not after `=`")
        }
        Some(known) if strsim::damerau_levenshtein(known, name) <= name.len() / 5 => {
            format!("unknown option {name:?} (did you mean {known:?}?)")
        }
        _ => format!("unknown option {name:?}; {help}"),
    }
}
