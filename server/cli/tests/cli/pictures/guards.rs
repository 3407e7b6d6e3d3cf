//! Broken files, and files that ask for too much.

use std::process::Command;

use image::{ImageFormat, RgbaImage};
use penstock_testkit::pictures::{base64, jpeg};
use serde_json::{Value, json};

use super::files::{self, claims, encoded, flag, gif};
use super::{Api, CHECKED, command, model, refusal, serve, square};
use crate::support::replies::CHAT;
use crate::support::{Server, assert_mentions, holds_soon};

#[test]
fn a_broken_file_is_named_before_a_stream_starts() {
    let server = serve(&[]);
    let cut = |file: Vec<u8>| file[..file.len() * 3 / 4].to_vec();
    let drawn = |format| cut(encoded(flag([255; 4]), format));
    for (file, problem) in [
        (cut(square(2)), "is a broken PNG file"),
        (cut(jpeg(64, 64, 2)), "is a broken JPEG file"),
        (drawn(ImageFormat::WebP), "is a broken WebP file"),
        (drawn(ImageFormat::Gif), "is a broken GIF file"),
        (b"<svg/>".to_vec(), "is not a PNG, JPEG, WebP or GIF file"),
    ] {
        for api in Api::ALL {
            let reply = server.stream(api.path(), &api.about(&[square(1), file.clone()]));
            let named = format!("'{}[0].content[1]': the picture {problem}", api.list());
            assert_mentions(&refusal(&reply), &named);
            assert_eq!(reply.text.starts_with(r#"{"type":"error""#), matches!(api, Api::Messages));
            let result = server.stream(api.path(), &api.result(&[api.picture(&file)]));
            assert_mentions(&refusal(&result), &format!("'{}[2].", api.list()));
        }
        let data = [base64(&square(1)), base64(&file)];
        let prompt = json!({"prompt_string": "<__media__><__media__>", "multimodal_data": data});
        let refused = server.stream("/completion", &json!({"prompt": prompt})).refusal();
        assert_mentions(&refused, "'prompt.multimodal_data[1]': the picture");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_claims_a_billion_pixels_is_refused_from_its_header_under_a_cap_on_memory() {
    let model = model();
    let (serve, mut capped) = (command(&model, &[]), Command::new("sh"));
    capped.args(["-c", r#"ulimit -v 1048576 && exec "$@""#, "sh"]).arg(serve.get_program());
    capped.args(serve.get_args()).env_clear().env("MALLOC_ARENA_MAX", "2");
    let server = Server::start(capped);
    // The second is within the limit on pixels, and past a caller's memory.
    for (side, problem) in [(32768, "and the limit is"), (11000, "scale it down")] {
        for file in claims(side) {
            let refused = server.post(CHAT, &Api::Chat.about(&[file])).refusal();
            assert_mentions(&refused, &format!("content[0]': the picture has {side} x {side} pix"));
            assert_mentions(&refused, problem);
        }
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<u32>().unwrap() < 128 << 10, "{peak} KiB");
    Api::Chat.ask(&server, &Api::Chat.about(&[square(1)]));
}

#[test]
fn too_many_tokens_pixels_or_pictures_are_refused_with_nothing_decoded() {
    let server = serve(&[]);
    let long: Vec<_> = (0..31).map(square).collect();
    server.post(CHAT, &Api::Chat.about(&long)).error(400, "exceed_context_size_error");

    let blank: Vec<_> = (0..10).map(|more| gif(4000 + more, 4000)).collect();
    let refused = server.post(CHAT, &Api::Chat.about(&blank)).refusal();
    assert_mentions(&refused, "'messages[0].content[8]': the picture brings the request to");

    let many = vec![Api::Chat.link("data:;base64,AAAA"); 1025];
    let refused = server.post(CHAT, &Api::Chat.user(&many)).refusal();
    assert_mentions(&refused, "content[1024]': a request may have 1024 pictures at most");
    assert_eq!(server.metric(CHECKED), 0.0);
}

#[test]
fn photos_and_screenshots_fit_the_default_limits_and_give_their_memory_back() {
    let mut server = serve(&["--admin-port", "0"]);
    let admin = server.wait_for_log("the admin port is http://");
    let photo = files::jpeg(4032, 3024, 4032 * 3024 / 64 * 6 / 8);
    let screenshot = encoded(RgbaImage::new(1280, 800), ImageFormat::Png);
    let with_tail = |file: &[u8], tail| [file, &[tail]].concat();
    let screenshots: Vec<_> = (0..10).map(|tail| with_tail(&screenshot, tail)).collect();
    let bodies: [Value; 3] =
        [&[with_tail(&photo, 0)], &[photo], &screenshots[..]].map(|files| Api::Chat.about(files));
    std::thread::scope(|scope| {
        for body in &bodies {
            scope.spawn(|| Api::Chat.ask(&server, body));
        }
    });
    let page = || Server::send_to(&admin, "GET /metrics", &[], "").text;
    assert!(holds_soon(|| page().contains("\npenstock_request_memory_bytes 0\n")));
}
