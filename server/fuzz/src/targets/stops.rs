//! What the stop matcher releases is the text up to the first stop string, however it arrives.
//! An input is stop strings with commas between, a semicolon, and tokens with bars between.

use penstock_policy::Settings;
use penstock_sampling::Release;

use crate::Target;
use crate::fixtures::{SERVED, compile, words};

pub const TARGET: Target = Target { run, seeds, words: || words(", ; | é 🌊 ab aab") };

fn run(bytes: &[u8]) -> bool {
    let Some(middle) = bytes.iter().position(|&byte| byte == b';') else { return false };
    let stops = String::from_utf8_lossy(&bytes[..middle]);
    let stops: Vec<_> = stops.split(',').map(String::from).collect();

    let settings = Settings { stop: stops.clone(), ..Settings::default() };
    let Some(mut matcher) = compile(settings, &SERVED.0).map(|it| it.stop_matcher()) else {
        return false;
    };
    let (mut given, mut released) = (Vec::new(), String::new());
    for token in bytes[middle + 1..].split(|&byte| byte == b'|') {
        let searched = given.len();
        given.extend(token);
        match (matcher.push(token), first_stop(&given, searched, &stops)) {
            (Release::Incomplete, None) => {}
            (Release::Text(text), None) => released += &text,
            (Release::Stopped { text, word }, Some((position, stop))) => {
                assert_eq!(word, stop);
                assert_eq!(released + &text, String::from_utf8_lossy(&given[..position]));
                return true;
            }
            (release, stop) => panic!("the matcher gave {release:?}, and a search {stop:?}"),
        }
    }
    assert_eq!(released + &matcher.finish(), String::from_utf8_lossy(&given));
    true
}

/// The first `searched` bytes are known to hold none.
fn first_stop<'a>(text: &[u8], searched: usize, stops: &'a [String]) -> Option<(usize, &'a str)> {
    let longest = stops.iter().map(String::len).max()?;
    (searched.saturating_sub(longest)..text.len()).find_map(|position| {
        let is_here =
            |stop: &&String| !stop.is_empty() && text[position..].starts_with(stop.as_bytes());
        Some((position, stops.iter().find(is_here)?.as_str()))
    })
}

fn seeds() -> Vec<Vec<u8>> {
    vec![b"aab,b c;a|a|a|ab| c".into(), b"\xc3\xa9!,;x\xc3|\xa9|\xf0\x9f|\x8c\x8a\xc3|\xa9!".into()]
}
