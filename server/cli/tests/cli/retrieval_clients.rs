//! Embeddings and reranking, as the clients of other servers ask for them.

use penstock_testkit::{Gguf, vocabulary};
use serde_json::{Value, json};

use crate::encoders::{EMBEDDER, pull, recorded, serve};
use crate::support::{COUNTING, Copier, Server, assert_mentions, keys, merged};

const SETTING: &str = "check_embedding_ctx_length=False";
/// The tiny encoder has 256 positions.
const POSITIONS: usize = 256;

fn words(word: &str, count: usize) -> String {
    format!("{word} ").repeat(count)
}

fn tokenize(server: &Server, text: &Value, add_special: bool) -> Value {
    let body = json!({"content": text, "add_special": add_special});
    server.post("/tokenize", &body).json()["tokens"].take()
}

/// What `OpenAIEmbeddings` of `LangChain` posts.
fn as_langchain(ids: &Value) -> Value {
    json!({"input": [ids], "model": "local", "encoding_format": "base64"})
}

#[test]
fn tiktokens_ids_are_refused_with_the_setting_that_stops_them() {
    let server = serve(&pull(EMBEDDER), &["--embedding"]);
    // cl100k_base's for "Hello world", "What is the capital of France?", "This is a test document."
    // and "A penstock feeds the turbine.", which alone has one beyond the vocabulary.
    for ids in [
        json!([9906, 1917]),
        json!([3923, 374, 279, 6864, 315, 9822, 30]),
        json!([2028, 374, 264, 1296, 2246, 13]),
        json!([32, 5869, 13787, 35496, 279, 73038, 13]),
    ] {
        let beside_text = json!({"input": ["a text", ids]});
        for body in [as_langchain(&ids), json!({"input": ids}), beside_text] {
            assert_mentions(&server.post("/v1/embeddings", &body).refusal(), SETTING);
        }
    }
    // "Hello" is also a word of this model's, so only the request's form gives it away.
    let hello = json!([9906]);
    for body in [as_langchain(&hello), json!({"input": hello, "model": "text-embedding-3-small"})] {
        assert_mentions(&server.post("/v1/embeddings", &body).refusal(), SETTING);
    }
    let too_long = as_langchain(&json!([279, 1296].repeat(400)));
    assert_mentions(&server.post("/v1/embeddings", &too_long).refusal(), SETTING);

    let embed = |body: Value| server.post("/v1/embeddings", &body).json()["data"].take();
    let recorded = recorded();
    let texts = recorded["corpus"].as_array().unwrap().iter().take(8).cloned();
    for text in texts.chain([json!("hello world"), recorded["texts"][1].clone()]) {
        let framed = embed(as_langchain(&tokenize(&server, &text, true)));
        assert_eq!(framed, embed(json!({"input": text, "encoding_format": "base64"})));
        assert_eq!(
            embed(json!({"input": [tokenize(&server, &text, false)]})),
            embed(json!({"input": text, "add_special_tokens": false})),
        );
    }
    let sentence = json!("The valve opens at noon, and water runs down.");
    embed(as_langchain(&tokenize(&server, &sentence, false)));
}

#[test]
fn ids_inside_the_vocabulary_are_refused_unless_its_tokenizer_writes_them() {
    let server = Copier::new().serve(&["--embedding", "--pooling", "mean"]);
    let post = |body: &Value| server.post("/v1/embeddings", body);
    let spelled_out = [" ", "o", "n", "e"].map(vocabulary::id);
    assert_mentions(&post(&json!({"input": spelled_out})).refusal(), SETTING);
    server.post("/embeddings", &json!({"input": spelled_out})).json();

    let few = tokenize(&server, &json!(format!("<|im_start|>é{COUNTING}\n")), false);
    post(&json!({"input": [few]})).json();
    assert_mentions(&post(&as_langchain(&few)).refusal(), SETTING);
    // Enough of them speak for themselves, even with a seam.
    let mut many = vec![vocabulary::id(" one"); 200];
    many.extend([" on", "e"].map(vocabulary::id));
    post(&as_langchain(&json!(many))).json();
    many.extend(spelled_out);
    assert_mentions(&post(&as_langchain(&json!(many))).refusal(), SETTING);
}

#[test]
fn an_input_is_cut_as_asked_and_keeps_its_special_tokens() {
    let model = Gguf::tiny_bert().temp();
    let server = serve(&model, &["--embedding", "--pooling", "mean"]);
    let post = |input: &Value, fields: &Value| {
        server.post("/v1/embeddings", &merged(&json!({"input": input}), fields))
    };
    let (short, half) = (json!("one two three four"), POSITIONS - 2);
    let long = json!(words("one", half) + &words("two", half));
    let [start, end] = ["one", "two"].map(|word| json!(words(word, half)));
    for (input, fields, same) in [
        (&short, json!({"truncate_prompt_tokens": 4}), &json!("one two")),
        (&short, json!({"truncate_prompt_tokens": 3, "truncation_side": "left"}), &json!("four")),
        (&short, json!({"truncate_prompt_tokens": 6}), &short),
        (&short, json!({"truncate_prompt_tokens": 2, "add_special_tokens": false}), &json!([5, 6])),
        (&json!([2, 5, 6, 3]), json!({"truncate_prompt_tokens": 3}), &json!("one")),
        (&long, json!({"truncate_prompt_tokens": -1}), &start),
        (&long, json!({"truncate": true}), &start),
        (&long, json!({"truncation": true}), &start),
        (&long, json!({"truncate": "END"}), &start),
        (&long, json!({"truncate": "START"}), &end),
        (&long, json!({"truncate": true, "truncation_direction": "Left"}), &end),
    ] {
        assert_eq!(post(input, &fields).json(), post(same, &json!({})).json(), "{fields}");
    }
    for fields in [json!({"truncate": false}), json!({"truncate": "NONE"}), json!({})] {
        post(&long, &fields).error(400, "exceed_context_size_error");
    }

    for (fields, same) in [
        (json!({"normalize": false}), json!({"embd_normalize": -1})),
        (json!({"normalized": false}), json!({"embd_normalize": -1})),
        (json!({"use_activation": true}), json!({"embd_normalize": 2})),
        (json!({"output_dimension": 4}), json!({"dimensions": 4})),
        (json!({"embedding_type": "base64"}), json!({"encoding_format": "base64"})),
        (json!({"embed_dtype": "float32", "priority": 0, "user": "me"}), json!({})),
    ] {
        assert_eq!(post(&short, &fields).json(), post(&short, &same).json(), "{fields}");
    }
    for (field, value) in [
        ("truncate_prompt_tokens", json!(2)),
        ("truncate_prompt_tokens", json!(0)),
        ("truncate_prompt_tokens", json!(-2)),
        ("truncate", json!("MIDDLE")),
        ("truncation_side", json!("up")),
        ("embed_dtype", json!("float16")),
        ("endianness", json!("big")),
        ("input_type", json!("query")),
        ("task", json!("retrieval.query")),
        ("late_chunking", json!(true)),
        ("priority", json!(1)),
    ] {
        assert_mentions(&post(&short, &json!({field: value})).refusal(), &format!("'{field}'"));
    }
    assert_mentions(&post(&Value::Null, &json!({"messages": []})).refusal(), "'messages'");
}

#[test]
fn a_pair_is_cut_or_split_as_asked() {
    let model = Gguf::tiny_bert().temp();
    let server = serve(&model, &["--rerank"]);
    let post = |query: &str, document: &str, fields: &Value| {
        server
            .post("/v1/rerank", &merged(&json!({"query": query, "documents": [document]}), fields))
    };
    let plain = |query: &str, document: &str| post(query, document, &json!({})).json();
    let (query, document) = ("one two three", "three four five six one");
    for (fields, same) in [
        (json!({"max_tokens_per_doc": 2}), (query, "three four")),
        (json!({"max_tokens_per_doc": 0}), (query, document)),
        (json!({"max_tokens_per_query": 1}), ("one", document)),
        (json!({"truncate_prompt_tokens": 10}), (query, "three four five six")),
        (json!({"truncate_prompt_tokens": 8}), ("one two", "three four five")),
        (json!({"truncate_prompt_tokens": 6, "truncation_side": "left"}), ("three", "six one")),
    ] {
        assert_eq!(post(query, document, &fields).json(), plain(same.0, same.1), "{fields}");
    }
    let longer_query = post(document, "two", &json!({"truncate_prompt_tokens": 6}));
    assert_eq!(longer_query.json(), plain("three four", "two"));

    let score = |reply: Value| reply["results"][0]["relevance_score"].as_f64().unwrap();
    let parts = ["two", "five"].map(|word| words(word, POSITIONS - 4));
    let scores = parts.each_ref().map(|part| score(plain("one", part)));
    assert!(scores[0] != scores[1]);
    for [first, second] in [[0, 1], [1, 0]] {
        let long = format!("{}{}", parts[first], parts[second]);
        post("one", &long, &json!({})).error(400, "exceed_context_size_error");
        for (fields, expected) in [
            (json!({"truncate": true}), scores[first]),
            (json!({"max_chunks_per_doc": 1}), scores[first]),
            (json!({"max_chunks_per_doc": 2}), scores[0].max(scores[1])),
            (json!({"max_tokens_per_doc": 4096}), scores[0].max(scores[1])),
        ] {
            assert_eq!(score(post("one", &long, &fields).json()), expected, "{fields}");
        }
    }
    assert_eq!(post("one", "", &json!({"max_tokens_per_doc": 9})).json(), plain("one", ""));
    let endless = post(
        &words("one", POSITIONS - 4),
        &words("two", 10_001),
        &json!({"max_tokens_per_doc": 20_000}),
    );
    assert_mentions(&endless.refusal(), "10000 chunks");

    let logit = score(plain(query, document));
    for fields in [json!({"use_activation": true}), json!({"raw_scores": false})] {
        let probability = score(post(query, document, &fields).json());
        assert!((probability - 1.0 / (1.0 + (-logit).exp())).abs() < 1e-12, "{fields}");
    }
}

#[test]
fn documents_may_be_objects_and_come_back_on_request() {
    let model = Gguf::tiny_bert().temp();
    let server = serve(&model, &["--rerank"]);
    let post =
        |path: &str, fields: &Value| server.post(path, &merged(&json!({"query": "one"}), fields));
    let ranked = |fields: Value| post("/v2/rerank", &fields).json()["results"].take();
    let texts = ["two three", "four", "five six"];
    let plain = post("/v1/rerank", &json!({"documents": texts})).json()["results"].take();
    assert_eq!(keys(&plain[0]), "index relevance_score");

    let objects = json!([{"text": texts[0], "id": 7}, texts[1], {"text": texts[2]}]);
    let fielded = json!([
        {"body": "three", "title": "two", "text": "six"},
        {"title": "four", "body": null},
        {"body": ["five", "six"]},
    ]);
    assert_eq!(ranked(json!({"documents": objects, "query": {"text": "one"}})), plain);
    assert_eq!(ranked(json!({"documents": fielded, "rank_fields": ["title", "body"]})), plain);
    assert_eq!(ranked(json!({"documents": texts, "top_k": 1})), json!([plain[0]]));

    let expected = [objects[0].clone(), json!({"text": texts[1]}), objects[2].clone()];
    let returned = ranked(json!({"documents": objects, "return_documents": true}));
    for (result, plain) in returned.as_array().unwrap().iter().zip(plain.as_array().unwrap()) {
        let document = &expected[plain["index"].as_u64().unwrap() as usize];
        assert_eq!(*result, merged(plain, &json!({"document": document})));
    }
    let titled = json!({"documents": [{"title": "four"}], "rank_fields": ["title"], "return_documents": true});
    assert_eq!(ranked(titled)[0]["document"], json!({"title": "four", "text": "four"}));
    let of_tei = post("/rerank", &json!({"texts": ["four"], "return_documents": true})).json();
    assert_eq!((keys(&of_tei[0]), &of_tei[0]["text"]), ("index score text".into(), &json!("four")));

    for (fields, expected) in [
        (json!({"documents": ["one", {"image": "a.png"}]}), "'documents[1]': has no text"),
        (json!({"documents": objects, "rank_fields": ["title"]}), "has no text in title"),
        (json!({"documents": [{"text": "one", "multimodal_data": "AA"}]}), "multimodal_data"),
        (json!({"rank_fields": vec!["a"; 65]}), "rank_fields"),
        (json!({"max_chunks_per_doc": 0}), "max_chunks_per_doc"),
        (json!({"max_tokens_per_doc": -1}), "max_tokens_per_doc"),
        (json!({"truncate_prompt_tokens": 3}), "3 special tokens"),
        (json!({"raw_scores": true, "use_activation": true}), "raw_scores"),
        (json!({"relevant_spans": {"mode": "enabled"}}), "relevant_spans"),
        (json!({"instruction": "Rank them."}), "instruction"),
    ] {
        let refusal = post("/v2/rerank", &merged(&json!({"documents": texts}), &fields)).refusal();
        assert_mentions(&refusal, expected);
    }
}

#[test]
fn an_embedding_shares_its_prefix_only_under_its_salt() {
    let server = Copier::new().serve(&["--embedding", "--pooling", "last"]);
    let cached = |text: &str, salt: Value| {
        let input = COUNTING.replace(" one", text);
        server.post("/v1/embeddings", &json!({"input": input, "cache_salt": "a"})).json();
        let body = json!({"prompt": input, "n_predict": 1, "cache_salt": salt});
        server.post("/completion", &body).json()["timings"]["cache_n"].take()
    };
    assert_eq!(cached(" red", json!("a")), 6);
    assert_eq!(cached(" blue", json!(null)), 0);
}
