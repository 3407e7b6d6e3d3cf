//! Refuses token ids that another tokenizer made, whose embeddings would mean nothing.
//!
//! A tokenizer writes each text in one way. So its own ids come back when their text is tokenized
//! again, and another tokenizer's soon do not. A few ids may come back by chance, so a request that
//! looks like tiktoken's must have enough of them, or the model's special tokens.

use penstock_budget::Tally;
use penstock_model::{TokenKind, Tokenizer, VocabularyKind};
use penstock_wire::{EmbeddingRequest, FieldError, Prompt, PromptPart};

use crate::error::ApiError;

const ADVICE: &str = "Send text. LangChain's OpenAIEmbeddings sends tiktoken's ids unless it has \
                      check_embedding_ctx_length=False. Ids that are this model's can always go \
                      to /embeddings";
/// Only the start of an input is tokenized again.
const SAMPLE_BYTES: usize = 2048;
/// One in this many ids may fail to come back, as where texts were cut or joined.
const TOLERANCE: usize = 64;
/// The size of tiktoken's vocabulary for embeddings, `cl100k_base`, and its ids for one text.
const TIKTOKEN_SIZE: u32 = 100_277;
const TIKTOKEN_SAMPLE: (&str, [u32; 2]) = ("hello world", [15339, 1917]);
/// Latin, Greek and Cyrillic end here.
const LAST_EUROPEAN_LETTER: char = '\u{52f}';

pub fn check(
    tokenizer: &Tokenizer,
    request: &EmbeddingRequest,
    tally: &Tally,
) -> Result<(), ApiError> {
    let refuse =
        |problem: &str| Err(FieldError::new(request.field, format!("{problem}. {ADVICE}")).into());
    let (lists, size) =
        (|| request.inputs.iter().filter_map(only_ids), tokenizer.vocabulary_size());
    if let Some(id) = lists().flatten().find(|&&id| id as usize >= size) {
        return refuse(&format!("token {id} is not in the vocabulary of {size} tokens"));
    }
    if !request.is_openai || lists().next().is_none() {
        return Ok(());
    }
    tally.make_room(tokenizer.encode_cost(4 * SAMPLE_BYTES))?;
    if lists().any(|ids| is_foreign(tokenizer, ids)) {
        return refuse("has token ids that this model's tokenizer would not have written");
    }
    let is_suspect =
        request.suggests_tiktoken || lists().any(|ids| has_a_stray_letter(tokenizer, ids));
    // Llama 3's vocabulary begins with tiktoken's.
    let is_tiktoken = || tokenizer.encode(TIKTOKEN_SAMPLE.0, false, false) == TIKTOKEN_SAMPLE.1;
    if is_suspect && !lists().any(|ids| is_surely_own(tokenizer, ids)) && !is_tiktoken() {
        return refuse("has token ids that look like tiktoken's, and not like this model's");
    }
    Ok(())
}

fn only_ids(input: &Prompt) -> Option<&[u32]> {
    if let [PromptPart::Tokens(ids)] = &input.0[..] { Some(ids) } else { None }
}

fn is_foreign(tokenizer: &Tokenizer, ids: &[u32]) -> bool {
    let mut bytes = 0;
    let fits = |&&id: &&u32| {
        bytes += tokenizer.token_bytes(id).len().max(1);
        bytes <= SAMPLE_BYTES
    };
    let sample = &ids[..ids.iter().take_while(fits).count()];
    let is_marker =
        |&id: &u32| matches!(tokenizer.token_kind(id), TokenKind::Control | TokenKind::UserDefined);
    let lost: usize = sample.split(is_marker).map(|run| count_lost(tokenizer, run)).sum();
    lost > sample.len() / TOLERANCE
}

/// How many of `ids` are missing once their text is tokenized again.
fn count_lost(tokenizer: &Tokenizer, ids: &[u32]) -> usize {
    let text = tokenizer.decode(ids, false);
    let lost_after = |lead: &str| {
        let mut again = tokenizer.encode(&format!("{lead}{text}"), false, false);
        again.sort_unstable();
        let mut given = ids.to_vec();
        given.sort_unstable();
        let mut again = again.into_iter().peekable();
        given.retain(|id| {
            while again.next_if(|other| other < id).is_some() {}
            again.next_if_eq(id).is_none()
        });
        given.len()
    };
    match lost_after("") {
        0 => 0,
        // A tokenizer may put a space before a text. This one goes before the line break.
        lost => lost.min(lost_after("\n")),
    }
}

/// For ids that came back. Foreign ones lose one in two to `WordPiece`, and one in twelve to BPE.
fn is_surely_own(tokenizer: &Tokenizer, ids: &[u32]) -> bool {
    let enough = if tokenizer.vocabulary_kind() == VocabularyKind::WordPiece { 8 } else { 192 };
    let (first, last) = (tokenizer.added_bos(), tokenizer.added_eos());
    let has_special_tokens = first.or(last).is_some()
        && ids.starts_with(first.as_slice())
        && ids.ends_with(last.as_slice());
    has_special_tokens || ids.len() >= enough || ids.iter().any(|&id| id >= TIKTOKEN_SIZE)
}

/// Where tiktoken has common words, BERT's vocabularies have the letters of Asian scripts. So a few
/// of its ids read as English with one such letter in it.
fn has_a_stray_letter(tokenizer: &Tokenizer, ids: &[u32]) -> bool {
    if tokenizer.vocabulary_kind() != VocabularyKind::WordPiece || is_surely_own(tokenizer, ids) {
        return false;
    }
    let text = tokenizer.decode(ids, false);
    let is_asian = |letter: &char| letter.is_alphabetic() && *letter > LAST_EUROPEAN_LETTER;
    text.chars().filter(is_asian).count() == 1 && text.contains(|it: char| it.is_ascii_lowercase())
}
