//! Reading a command line as a shell and llama-server would, without running anything.

use anyhow::{Context, Result};

use super::catalog::Flag;

/// A flag or a variable, with its values.
pub struct Setting {
    /// As it was written.
    pub name: String,
    pub is_variable: bool,
    pub flag: Option<&'static Flag>,
    pub values: Vec<String>,
}

#[derive(Default)]
pub struct CommandLine {
    /// Variables come first, since a flag beats them.
    pub settings: Vec<Setting>,
    /// How many words were neither, as those of a wrapper or a redirection.
    pub other_words: usize,
}

pub fn split(text: &str) -> Result<Vec<String>> {
    let text = text.replace("\r\n", "\n").replace(" \\\n", " ");
    shlex::split(&text).context("the command line has a quote that is not closed")
}

pub fn read(words: &[String]) -> CommandLine {
    let is_program = |word: &String| {
        let file = word.rsplit(['/', '\\']).next().unwrap_or_default();
        file.trim_end_matches(".exe") == "llama-server"
    };
    let (before, arguments) = match words.iter().position(is_program) {
        Some(program) => (&words[..program], &words[program + 1..]),
        None => words.split_at(words.iter().take_while(|word| !is_flag(word)).count()),
    };
    let mut line = CommandLine::default();
    for word in before {
        match word.split_once('=').filter(|(name, _)| is_variable_name(name)) {
            Some((name, value)) => line.settings.push(Setting {
                name: name.into(),
                is_variable: true,
                flag: Flag::of_variable(name),
                values: vec![value.into()],
            }),
            None => line.other_words += 1,
        }
    }
    line.read_arguments(arguments);
    line
}

impl CommandLine {
    fn read_arguments(&mut self, words: &[String]) {
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            if matches!(word.as_str(), "|" | "||" | "&&" | ";") {
                self.other_words += 1 + words.count();
                return;
            }
            if !is_flag(word) {
                self.other_words += 1;
                continue;
            }
            let (name, attached) =
                word.split_once('=').map_or((&word[..], None), |(a, b)| (a, Some(b)));
            let flag = Flag::spelled(name);
            let values = match (attached, flag) {
                (Some(value), _) => vec![value.into()],
                (None, Some(flag)) => words.by_ref().take(flag.values).cloned().collect(),
                (None, None) => words.next_if(|next| !is_flag(next)).cloned().into_iter().collect(),
            };
            self.settings.push(Setting { name: name.into(), is_variable: false, flag, values });
        }
    }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.parse::<f64>().is_err()
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}
