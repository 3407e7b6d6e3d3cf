use std::collections::HashSet;

use penstock_traffic::{Outline, Prefix, Router, stable_hash};
use serde_json::{Value, json};

fn router(members: u64) -> Router {
    let mut router = Router::default();
    (0..members).for_each(|member| router.add(member, 0));
    router
}

fn prefix_of(caller: &str, body: &[u8]) -> Prefix {
    Outline::read(caller, body).prefix
}

/// Every conversation has the same long system prompt.
fn chat(conversation: usize, turns: usize) -> Prefix {
    let system = json!({"role": "system", "content": "Be brief. ".repeat(200)});
    let turn = |turn| {
        let role = if turn % 2 == 0 { "user" } else { "assistant" };
        json!({"role": role, "content": format!("{conversation} {turn} {}", "word ".repeat(20))})
    };
    let messages: Value = [system].into_iter().chain((0..=2 * turns).map(turn)).collect();
    prefix_of("", json!({"messages": messages}).to_string().as_bytes())
}

fn visit(router: &mut Router, prefix: &Prefix) -> u64 {
    let member = router.pick(prefix, |_| true).unwrap().member;
    router.release(member);
    member
}

#[test]
fn text_cut_inside_a_character_is_routed_as_the_server_reads_it() {
    let read = |end: &str| {
        Outline::read("", format!(r#"{{"prompt": "ok {end}", "stream": true}}"#).as_bytes())
    };
    let cut = read(r"\ud83d");
    assert_eq!((cut.prefix, cut.is_streamed), (read("\u{fffd}").prefix, true));
}

#[test]
fn the_hash_never_changes() {
    assert_eq!(stable_hash(b"http://10.0.0.1:8080"), 6_891_326_559_597_385_996);
}

#[test]
fn gateways_that_share_nothing_send_each_turn_to_one_member_and_spread_conversations() {
    let homes = (0..40).map(|conversation| {
        let turns = (0..5).map(|turn| visit(&mut router(4), &chat(conversation, turn)));
        let members: HashSet<_> = turns.collect();
        assert_eq!(members.len(), 1);
        members.into_iter().next()
    });
    assert_eq!(homes.collect::<HashSet<_>>().len(), 4);
}

#[test]
fn a_hot_prefix_spills_over_at_the_load_bound() {
    let (mut router, mut loads) = (router(4), [0; 4]);
    for _ in 0..400 {
        loads[router.pick(&chat(0, 0), |_| true).unwrap().member as usize] += 1;
    }
    assert!((101..=125).contains(loads.iter().max().unwrap()), "{loads:?}");
}

#[test]
fn a_conversation_that_was_pushed_elsewhere_stays_with_its_cache() {
    let mut router = router(4);
    let home = visit(&mut router, &chat(0, 0));
    let away = router.pick(&chat(0, 1), |member| member != home).unwrap();
    router.release(away.member);
    let next = router.pick(&chat(0, 2), |_| true).unwrap();
    assert_eq!((next.member, next.is_warm, away.is_warm), (away.member, true, false));
}

#[test]
fn removing_a_member_moves_only_its_own_conversations() {
    for conversation in 0..100 {
        let (prefix, mut smaller) = (chat(conversation, 0), router(5));
        smaller.remove(4);
        let (before, after) = (visit(&mut router(5), &prefix), visit(&mut smaller, &prefix));
        assert!(after != 4 && (before == after || before == 4));
    }
}

#[test]
fn tenants_share_no_prefix_and_nobody_is_picked_from_an_empty_choice() {
    let body = br#"{"prompt": [1, 2, 3]}"#;
    assert_ne!(prefix_of("a", body), prefix_of("b", body));
    assert_eq!(router(0).pick(&chat(0, 0), |_| true), None);
    assert_eq!(router(3).pick(&chat(0, 0), |_| false), None);
}

#[test]
fn a_prefix_is_the_prompts_text_however_the_body_is_spelled() {
    let body = r#"{"messages": [{"role": "user", "content": [{"text": "hi", "cache_control": "x"}]},
        7], "stop": "no", "system": "s\u0031", "prompt": null}"#;
    let text = b"s1userhi\x07\0\0\0";
    assert_eq!(prefix_of("t", body.as_bytes()), Prefix::of_text("t", text, 8));
}

#[test]
fn a_billing_stamp_and_the_place_of_earlier_turns_change_no_prefix() {
    let of = |body: &str| prefix_of("t", body.as_bytes());
    let stamped = |sum| {
        format!(r#"{{"system": "x-anthropic-billing-header: cch={sum}; s", "messages": []}}"#)
    };
    assert_eq!(of(&stamped("aaaaa")), of(&stamped("12345")));
    let said = r#"[{"role": "user", "content": "hi"}]"#;
    let listed = of(&format!(r#"{{"input": {said}}}"#));
    assert_eq!(of(r#"{"input": "hi"}"#), listed);
    assert_eq!(of(&format!(r#"{{"input": [], "stored_items": {{"previous": {said}}}}}"#)), listed);
}

#[test]
fn a_long_conversation_is_still_followed_and_its_prefix_stays_small() {
    let (mut router, text) = (router(4), "word ".repeat(200_000));
    let turn = |length| Prefix::of_text("", &text.as_bytes()[..length], length);
    let home = visit(&mut router, &turn(990_000));
    let next = router.pick(&turn(1_000_000), |_| true).unwrap();
    assert_eq!((next.member, next.is_warm), (home, true));
    assert_eq!(turn(1_000_000).heap_bytes(), 8 << 10);
}

/// Like a camera's, they all start alike and are too large to parse.
fn photo(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(997).collect();
    format!("data:image/jpeg;base64,{}{}", "A".repeat(4096), noise.repeat(1200))
}

fn about(picture: &str, question: &str, later: &[&str]) -> Outline {
    let first = format!(
        r#"{{"role": "user", "content": [{{"type": "text", "text": "{question}"}},
            {{"type": "image_url", "image_url": {{"url": "{picture}", "detail": "low"}}}}]}}"#
    );
    let later = later.iter().map(|text| json!({"role": "user", "content": text}).to_string());
    let messages: Vec<_> = [first].into_iter().chain(later).collect();
    let body = format!(r#"{{"messages": [{}], "stream": true}}"#, messages.join(","));
    Outline::read("", body.as_bytes())
}

#[test]
fn questions_about_one_picture_share_a_member_and_pictures_spread() {
    let homes = (0..8).map(|seed| {
        let (picture, long) = (photo(seed), r#"Say \"what\\\" \\"#.repeat(40));
        let outlines = [("Who?", &[][..]), (&*long, &[]), ("Who?", &["Why?"])];
        let members = outlines.map(|(question, later)| {
            let outline = about(&picture, question, later);
            assert!(outline.is_streamed, "what follows the picture is read");
            visit(&mut router(16), &outline.prefix)
        });
        assert_eq!(members, [members[0]; 3]);
        members[0]
    });
    assert!(homes.collect::<HashSet<_>>().len() > 3);
}

#[test]
fn a_picture_weighs_about_as_its_tokens_do() {
    for (later, is_warm) in [("Why? ".repeat(100), true), ("Why? ".repeat(1000), false)] {
        let (mut router, picture) = (router(4), photo(1));
        visit(&mut router, &about(&picture, "Who?", &[]).prefix);
        let next = router.pick(&about(&picture, "Who?", &[&later]).prefix, |_| true).unwrap();
        assert_eq!(next.is_warm, is_warm);
    }
}

#[test]
fn a_document_is_text_and_a_body_that_stays_too_long_is_routed_by_its_start() {
    let text = "word ".repeat(1000);
    let body = json!({"messages": [{"source": {"data": text}}]}).to_string();
    assert_eq!(prefix_of("", body.as_bytes()), Prefix::of_text("", text.as_bytes(), 256));
    let long = "é ".repeat(400_000);
    let of = |seed, end| about(&photo(seed), "Who?", &[&long, end]).prefix;
    assert_eq!(of(1, "a"), of(1, "b"));
    assert_ne!(of(1, "a"), of(2, "a"));
}
