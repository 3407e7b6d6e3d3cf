//! Any command line and variables give options or an error. An input has one word a line.

use crate::Target;
use crate::fixtures::edge_values;

pub const TARGET: Target = Target { run, seeds, words };

fn run(bytes: &[u8]) -> bool {
    // Some flags read files, so no path leaves the working folder. One makes a folder.
    let text = String::from_utf8_lossy(bytes).replace('/', "|");
    if text.to_lowercase().contains("prompts") {
        return false;
    }
    let (variables, words): (Vec<_>, Vec<_>) =
        text.lines().map(String::from).partition(|line| line.starts_with("LLAMA_"));
    let environment = |name: &str| {
        variables.iter().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    let is_linked = bytes.len().is_multiple_of(2);
    penstock::check_serve_flags(&words, &environment, is_linked).is_ok()
}

fn seeds() -> Vec<Vec<u8>> {
    [
        "-m a -c 512 -np 2 --temp 0.5 --samplers top_k;temperature -l 15+1.5 -r \\x41\\n",
        "-m a --override-kv a.b=int:1 --rope-scale 2 --lora-scaled b:0.5 -a \"a,b\",c -ctk q8_0",
        "-m a -C ff -Cr 0-1 --grammar root::=[a-z]{1,3} --sampler-seq kt",
        r#"-hf a|b:Q8_0 -j {"type":"array"} --chat-template-kwargs {"a":1} --spec-type ngram-mod"#,
        "LLAMA_ARG_MODEL=a LLAMA_ARG_TOP_K=3 LLAMA_ARG_PORT=1 --dry-sequence-breaker none",
    ]
    .map(|line| line.replace(' ', "\n").into())
    .into()
}

fn words() -> Vec<String> {
    let help = penstock::serve_help();
    let names = help.split([' ', ',', '\n', '[', ']']).filter_map(|word| match word {
        _ if word.starts_with('-') => Some(format!("\n{word}\n")),
        _ if word.starts_with("LLAMA_") => Some(format!("\n{word}=")),
        _ => None,
    });
    names.chain(edge_values()).collect()
}
