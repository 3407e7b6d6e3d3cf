//! A Llama whose weights recite scripts, so that the whole server works on words that a test chose.
//!
//! Attention copies the code of the cue in the context. The feed-forward layer has one unit for each
//! word of each script, which fires on that script's code and on the word before.

use penstock_testkit::{
    Encoding, Gguf, GgufTensor, GgufValue, Shape, TempModel, TinyModel, vocabulary,
};

use super::{Server, penstock, text};

/// `ChatML`, with reasoning and calls.
const TEMPLATE: &str = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}\
    {% for m in messages %}<|im_start|>{{ m.role }}\n\
    {% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}\
    {% for c in m.tool_calls or [] %}<tool_call>{\"name\": \"{{ c.function.name }}\", \
    \"arguments\": {{ c.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const USER_DEFINED: i32 = 4;

const HEAD: usize = 32;
/// The stream's parts: a one, the token's own cue, the context's, the token, and the next token.
const ONE: usize = 0;
const OWN_CUE: usize = 1;
const CUE: usize = HEAD;
const WORD: usize = 2 * HEAD;
const NEXT: usize = WORD + MAX_WORDS;
const WIDTH: usize = NEXT + MAX_WORDS;
const MAX_WORDS: usize = 64;

/// A cue, and the words that answer a context which has it. Each is one token, and no word comes
/// twice. A context that ends with one of the words is continued from there.
pub type Script<'a> = (&'a str, &'a [&'a str]);

pub struct Scripted {
    pub model: TempModel,
    tokens: Vec<Vec<u8>>,
}

impl Scripted {
    /// Of the scripts whose cues a context has, it follows the last. The first needs no cue.
    pub fn new(scripts: &[Script]) -> Self {
        let shape = Shape {
            layers: 1,
            width: WIDTH,
            hidden_width: 2 * MAX_WORDS,
            heads: 1,
            kv_heads: 1,
            head_size: HEAD,
            context: 1 << 17,
            // So large that the end of a head does not turn, and finds a cue at any distance.
            rope_base: 1e12,
            ..Shape::default()
        };
        let mut gguf = TinyModel::random_with(shape, 0).gguf(Encoding::F32);
        gguf.set("tokenizer.chat_template", TEMPLATE);
        let mut tokens = vocabulary::tokens().to_vec();
        let mut id = |text: &str| {
            tokens.iter().position(|token| token == text.as_bytes()).unwrap_or_else(|| {
                append(&mut gguf, "tokenizer.ggml.tokens", text.into());
                append(&mut gguf, "tokenizer.ggml.token_type", USER_DEFINED.into());
                tokens.push(text.into());
                tokens.len() - 1
            })
        };
        let cues: Vec<_> = scripts[1..].iter().map(|(cue, _)| id(cue)).collect();
        let ended = |(_, words): &Script| {
            words.iter().map(|word| id(word)).chain([vocabulary::IM_END as usize]).collect()
        };
        let words: Vec<_> = scripts.iter().map(ended).collect();
        set_weights(&mut gguf, tokens.len(), &cues, &words);
        Self { model: gguf.temp(), tokens }
    }

    pub fn id(&self, word: &str) -> usize {
        self.tokens.iter().position(|token| token == word.as_bytes()).unwrap()
    }

    pub fn serve(&self, args: &[&str]) -> Server {
        let mut command = penstock(&["serve", "-m", text(&self.model), "-t", "1"]);
        command.args(args);
        Server::start(command)
    }
}

fn append(gguf: &mut Gguf, key: &str, value: GgufValue) {
    let Some(GgufValue::List(list)) = gguf.metadata.get_mut(key) else { panic!("no list {key}") };
    list.push(value);
}

/// `cues` are those of the scripts after the first.
fn set_weights(gguf: &mut Gguf, tokens: usize, cues: &[usize], scripts: &[Vec<usize>]) {
    let mut words = scripts.concat();
    words.sort_unstable();
    words.dedup();
    let place = |id: usize| words.binary_search(&id).ok();
    let script = |id: usize| cues.iter().position(|&cue| cue == id).map_or(0, |index| index + 1);
    // Each is a script, the word before, and the word to say.
    let mut units = Vec::new();
    for (script, ids) in scripts.iter().enumerate() {
        let before = [None].into_iter().chain(ids.iter().map(|&id| place(id)));
        units.extend(before.zip(ids).map(|(before, &id)| (script, before, place(id).unwrap())));
    }
    let hidden = 2 * MAX_WORDS;
    assert!(scripts.len() < HEAD && words.len() <= MAX_WORDS && units.len() <= hidden);

    let mut set = |name: &str, rows: usize, columns: usize, cells: Vec<(usize, usize, f32)>| {
        let mut values = vec![0.0; rows * columns];
        for (row, column, value) in cells {
            values[row * columns + column] = value;
        }
        let tensor = GgufTensor::new(&values, columns, Encoding::F32);
        gguf.tensors.insert(format!("{name}.weight"), tensor);
    };
    for norm in ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"] {
        set(norm, 1, WIDTH, (0..WIDTH).map(|at| (0, at, (WIDTH as f32).sqrt().recip())).collect());
    }
    let embedding = (0..tokens).flat_map(|id| {
        let parts = [Some(ONE), Some(OWN_CUE + script(id)), place(id).map(|at| WORD + at)];
        parts.into_iter().flatten().map(move |column| (id, column, 1.0))
    });
    set("token_embd", tokens, WIDTH, embedding.collect());
    let output = words.iter().enumerate().map(|(at, &id)| (id, NEXT + at, 40.0));
    set("output", tokens, WIDTH, output.collect());

    let each = || 0..scripts.len();
    set("blk.0.attn_q", HEAD, WIDTH, vec![(HEAD - 1, ONE, 400.0)]);
    set("blk.0.attn_k", HEAD, WIDTH, each().map(|s| (HEAD - 1, OWN_CUE + s, s as f32)).collect());
    set("blk.0.attn_v", HEAD, WIDTH, each().map(|s| (s, OWN_CUE + s, 1.0)).collect());
    set("blk.0.attn_output", WIDTH, HEAD, each().map(|s| (CUE + s, s, 1.0)).collect());

    let each = || units.iter().enumerate();
    // A script's first word is always the runner-up.
    let up =
        |unit, before: Option<usize>| before.map_or((unit, ONE, 0.4), |at| (unit, WORD + at, 1.0));
    set(
        "blk.0.ffn_gate",
        hidden,
        WIDTH,
        each().map(|(unit, it)| (unit, CUE + it.0, 20.0)).collect(),
    );
    set("blk.0.ffn_up", hidden, WIDTH, each().map(|(unit, it)| up(unit, it.1)).collect());
    set(
        "blk.0.ffn_down",
        WIDTH,
        hidden,
        each().map(|(unit, it)| (NEXT + it.2, unit, 1.0)).collect(),
    );
}
