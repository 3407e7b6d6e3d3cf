//! The pictures of a request, in each shape that clients send them.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use penstock_budget::{Budget, Limits, Tally};
use penstock_wire::routes::Operation::{self, Chat, Completion, Messages, Responses};
use penstock_wire::{
    Bounds, ChatMessage, Input, Json, MEDIA_MARKER, PictureData, PromptPart, Request, Work,
};
use serde_json::{Value, json};

const LONGEST_TEXT: usize = 20_000;
/// `abc`.
const DIGITS: &str = "YWJj";
const URL: &str = "data:image/png;base64,YWJj";

fn read_with(
    operation: Operation,
    body: &str,
    takes_pictures: bool,
    tally: &Tally,
) -> Result<Request, String> {
    let bounds = Bounds {
        embedding_width: 1,
        prefills: true,
        time: 0,
        takes_pictures,
        media_marker: MEDIA_MARKER,
    };
    let fields = Json::of_body(body, LONGEST_TEXT, tally).and_then(Json::body_fields);
    fields.and_then(|it| Request::read(operation, &it, bounds)).map_err(|error| error.to_string())
}

fn read(operation: Operation, body: &str, takes_pictures: bool) -> Result<Request, String> {
    read_with(operation, body, takes_pictures, &Tally::new(&Budget::unlimited().share()))
}

/// Each prompt or message, with the field of each picture in braces; or else the error.
fn outline(operation: Operation, body: &Value, takes_pictures: bool) -> String {
    let Request { work, pictures, .. } = match read(operation, &body.to_string(), takes_pictures) {
        Ok(request) => request,
        Err(error) => return error,
    };
    let named = |index: usize| {
        assert_eq!(pictures[index].data, PictureData::File(b"abc".into()));
        format!("{{{}}}", pictures[index].field)
    };
    let message = |message: &ChatMessage| {
        let mut text = message.content.clone();
        for boundary in message.boundaries.iter().rev() {
            text.insert_str(boundary.offset, &boundary.picture.map(named).unwrap_or_default());
        }
        text
    };
    let part = |part: &PromptPart| match part {
        PromptPart::Text(text) => text.clone(),
        PromptPart::Picture(index) => named(*index),
        PromptPart::Tokens(ids) => format!("{ids:?}"),
    };
    let Work::Generate(generation) = work else { panic!("it generates") };
    let texts: Vec<String> = match &generation.input {
        Input::Conversation(chat) => chat.messages.iter().map(message).collect(),
        Input::Prompts(all) => all.iter().map(|it| it.0.iter().map(part).collect()).collect(),
        Input::Infill(_) => Vec::new(),
    };
    texts.join("|")
}

fn said(role: &str, content: &Value) -> Value {
    json!({"messages": [{"role": role, "content": content}]})
}

fn shapes() -> [Value; 16] {
    [
        json!({"type": "image_url", "image_url": {"url": URL, "detail": "low"}}),
        json!({"type": "image_url", "image_url": URL}),
        json!({"type": "input_image", "image_url": URL, "detail": "auto", "file_id": null}),
        json!({"type": "computer_screenshot", "image_url": URL}),
        json!({"type": "image", "source": {"type": "base64", "media_type": "a/b", "data": DIGITS}}),
        json!({"type": "image", "source": {"type": "url", "url": URL}}),
        json!({"type": "image", "data": DIGITS, "mimeType": "image/png"}),
        json!({"type": "resource", "resource": {"blob": DIGITS, "mimeType": "image/png"}}),
        json!({"type": "file", "file": {"file_data": URL}}),
        json!({"type": "input_file", "file_data": DIGITS, "filename": "a.JPG"}),
        json!({"type": "image", "image": URL}),
        json!({"type": "image", "url": URL}),
        json!({"type": "file", "base64": DIGITS, "mime_type": "image/png"}),
        json!({"type": "media", "data": DIGITS, "mediaType": "image/png"}),
        json!({"type": "image-data", "data": DIGITS, "mediaType": "image/png"}),
        json!({"type": "file-data", "data": DIGITS, "mediaType": "image/png"}),
    ]
}

#[test]
fn each_shape_is_a_picture_in_a_message_and_in_a_result() {
    for shape in shapes() {
        let parts = json!(["a", shape, {"type": "text", "text": "b"}]);
        let result = json!([{"type": "tool_result", "tool_use_id": "1", "content": parts}]);
        let item = |kind| json!({"input": [{"type": kind, "call_id": "1", "output": parts}]});
        for (operation, body, path) in [
            (Chat, said("user", &parts), "messages[0].content"),
            (Chat, said("tool", &parts), "messages[0].content"),
            (Messages, said("user", &result), "messages[0].content[0].content"),
            (Messages, json!({"system": parts, "messages": []}), "system"),
            (Responses, json!({"input": [{"role": "user", "content": parts}]}), "input[0].content"),
            (Responses, item("function_call_output"), "input[0].output"),
            (Responses, item("custom_tool_call_output"), "input[0].output"),
        ] {
            assert_eq!(outline(operation, &body, true), format!("a{{{path}[1]}}b"), "{body}");
        }
        let screenshot = json!({"input": [{"type": "computer_call_output", "output": shape}]});
        assert_eq!(outline(Responses, &screenshot, true), "{input[0].output}");

        let refusal = outline(Chat, &said("user", &parts), false);
        assert!(refusal.starts_with("Field 'messages[0].content[1].type': "), "{refusal}");
        let mention = outline(Chat, &said("tool", &parts), false);
        assert!(mention.ends_with(" omitted: this model reads only text]\nb"), "{mention}");
    }
}

#[test]
fn a_picture_keeps_its_place_when_the_text_around_it_changes() {
    let [picture, ..] = shapes();
    let source = json!({"type": "content", "content": [{"type": "text", "text": "é"}, picture]});
    let document = json!([{"type": "document", "title": "T", "source": source}, "b"]);
    assert_eq!(
        outline(Messages, &said("user", &document), true),
        "title: T\né{messages[0].content[0].source.content[1]}b"
    );
    let failed = json!([{"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": [picture]}]);
    assert_eq!(
        outline(Messages, &said("user", &failed), true),
        "Tool error: {messages[0].content[0].content[0]}"
    );
    let stamped = json!(["x-anthropic-billing-header: a=1;", picture, "b"]);
    assert_eq!(outline(Chat, &said("system", &stamped), true), "{messages[0].content[1]}b");
    let turn = |role, content| json!({"role": role, "content": content});
    let previous = [turn("assistant", json!("a")), turn("assistant", json!(["b", picture]))];
    let body =
        json!({"previous_response_id": "r", "input": "c", "stored_items": {"previous": previous}});
    assert_eq!(outline(Responses, &body, true), "a\nb{stored_items[1].content[1]}|c");
}

#[test]
fn base64_is_read_however_it_is_written() {
    let file: Vec<u8> = (0..10_000_u32).map(|at| (at * at % 251 + at % 5) as u8).collect();
    let digits = BASE64_STANDARD.encode(&file);
    assert!(digits.contains('/') && digits.contains('+') && digits.ends_with('='));
    let lines = digits.as_bytes().chunks(76).map(|line| str::from_utf8(line).unwrap());
    let data = |url: &str| {
        let part = format!(r#"{{"type": "image_url", "image_url": "{url}"}}"#);
        let body = format!(r#"{{"messages": [{{"role": "user", "content": [{part}]}}]}}"#);
        read(Chat, &body, true).map(|mut request| request.pictures.remove(0).data)
    };
    for written in [
        digits.clone(),
        digits.replace('=', ""),
        digits.replace('/', r"\/").replace('+', r"\u002B").replace('=', r"\u003d"),
        lines.map(|line| [line, r"\r\n"].concat()).collect(),
        BASE64_URL_SAFE_NO_PAD.encode(&file),
    ] {
        for header in ["", "data:;base64,", r"DATA:text\/plain;charset=utf-8;BASE64,"] {
            assert_eq!(data(&format!("{header}{written}")), Ok(PictureData::File(file.clone())));
        }
    }
    assert_eq!(data(r"https:\/\/a.test/b,c"), Ok(PictureData::Url("https://a.test/b,c".into())));
    for (url, problem) in [
        ("cat.png", "the picture is not valid base64"),
        ("YQ==YQ==", "the picture is not valid base64"),
        ("YWJjé", "the picture is not valid base64"),
        ("data:image/png;base64,", "the picture is empty"),
        ("data:image/png,abc", "the picture's data URL must be in base64"),
        ("", "the picture has neither data nor a URL"),
    ] {
        assert_eq!(data(url), Err(format!("Field 'messages[0].content[0]': {problem}")));
    }
}

#[test]
fn what_cannot_be_shown_is_refused_by_name_or_mentioned() {
    for (part, field) in [
        (json!({"type": "input_image", "file_id": "f"}), "file_id"),
        (json!({"type": "image", "source": {"type": "file", "file_id": "f"}}), "source.file_id"),
        (json!({"type": "input_audio", "input_audio": {"data": DIGITS}}), "type"),
    ] {
        let refusal = outline(Chat, &said("user", &json!([part])), true);
        assert!(
            refusal.starts_with(&format!("Field 'messages[0].content[0].{field}'")),
            "{refusal}"
        );
        assert!(outline(Chat, &said("tool", &json!([part])), true).contains(" omitted: "));
    }
    for own in [
        json!({"type": "image", "url": "https://a.test/b"}),
        json!({"type": "file", "url": "https://a.test/b", "mimeType": "image/png"}),
        json!({"type": "file", "filename": "a.png", "data": "12 KB"}),
        json!({"type": "media", "data": DIGITS, "mediaType": "text/plain"}),
    ] {
        assert_eq!(outline(Chat, &said("tool", &own), true), own.to_string());
    }
    let beside = |images| json!({"messages": [{"role": "user", "content": "a", "images": images}]});
    assert_eq!(outline(Chat, &beside(json!([])), true), "a");
    let refusal = outline(Chat, &beside(json!([DIGITS])), true);
    assert!(refusal.starts_with("Field 'messages[0].images': is not implemented"), "{refusal}");
    let refusal = outline(Chat, &said("assistant", &json!(["a", shapes()[0]])), true);
    assert!(refusal.starts_with("Field 'messages[0].content[1]': a final assistant"), "{refusal}");
}

#[test]
fn a_detail_must_be_one_that_the_api_has() {
    let parts = |detail: &Value| {
        [
            (
                json!({"type": "image_url", "image_url": {"url": URL, "detail": detail}}),
                ".image_url",
            ),
            (json!({"type": "input_image", "image_url": URL, "detail": detail}), ""),
        ]
    };
    for detail in [json!("auto"), json!("low"), json!("high"), json!("original"), Value::Null] {
        for (part, _) in parts(&detail) {
            assert_eq!(
                outline(Chat, &said("user", &json!([part])), true),
                "{messages[0].content[0]}"
            );
        }
    }
    for (part, holder) in [json!("huge"), json!(1)].iter().flat_map(parts) {
        let refusal = outline(Chat, &said("user", &json!([part])), true);
        let field = format!("Field 'messages[0].content[0]{holder}.detail': must be");
        assert!(refusal.starts_with(&field), "{refusal}");
        assert!(outline(Chat, &said("tool", &json!([part])), false).contains(" omitted: "));
    }
}

#[test]
fn a_prompt_has_one_picture_for_each_marker() {
    let prompt =
        |text: &str, count| json!({"prompt_string": text, "multimodal_data": vec![DIGITS; count]});
    let both = json!({"prompt": ["<__media__>", prompt("<__media__>a<__media__>", 2)]});
    assert_eq!(
        outline(Completion, &both, true),
        "<__media__>|{prompt[1].multimodal_data[0]}a{prompt[1].multimodal_data[1]}"
    );
    assert!(outline(Completion, &both, false).contains("multimodal_data is not implemented"));
    for (text, count) in [("a", 1), ("<__media__>", 0), ("<__media__>", 2)] {
        let refusal = outline(Completion, &json!({"prompt": prompt(text, count)}), true);
        assert!(refusal.starts_with("Field 'prompt.multimodal_data': needs one"), "{refusal}");
    }
    let infill = json!({"input_prefix": prompt("<__media__>", 1), "input_suffix": ""});
    assert!(outline(Operation::Infill, &infill, true).contains("multimodal_data is not"));
}

#[test]
fn only_a_pictures_data_may_be_longer_than_a_text() {
    let long = DIGITS.repeat(LONGEST_TEXT);
    for shape in shapes() {
        let parts: Value = format!("[{shape}]").replace(DIGITS, &long).parse().unwrap();
        assert_eq!(read(Chat, &said("user", &parts).to_string(), true).unwrap().pictures.len(), 1);
        assert!(outline(Chat, &said("tool", &parts), false).contains(" omitted: "));
    }
    for body in [
        said("user", &json!(long)),
        said("user", &json!([{"type": "document", "source": {"type": "text", "data": long}}])),
        said("user", &json!([{"type": "image_url", "image_url": format!("https://{long}")}])),
        said("tool", &json!({"data": long})),
        json!({"messages": [], "chat_template_kwargs": {"url": long}}),
    ] {
        assert!(outline(Chat, &body, true).starts_with("A text has 800"));
    }
}

#[test]
fn a_picture_is_charged_once_and_is_no_part_of_the_conversations_bytes() {
    const BYTES: usize = 600_000;
    let part = json!({"type": "input_image", "image_url": "////".repeat(BYTES / 3)});
    let document = json!({"type": "document", "source": {"type": "content", "content": [part]}});
    let item = json!({"type": "function_call_output", "output": [part]});
    for (operation, body, kept) in [
        (Chat, said("user", &json!([part])).to_string(), BYTES),
        (Messages, said("user", &json!([document])).to_string(), BYTES),
        // A stored response has it as it was sent, too.
        (Responses, json!({"input": [item]}).to_string(), BYTES + BYTES / 3 * 4),
    ] {
        let read = |share| {
            let tally = Tally::new(&Budget::new(Limits { share, ..Limits::default() }).share());
            read_with(operation, &body, true, &tally)
        };
        assert!(read(kept).is_err());
        let Work::Generate(generation) = read(kept + 50_000).unwrap().work else { panic!() };
        assert!(matches!(generation.input, Input::Conversation(chat) if chat.bytes < 10_000));
    }
}
