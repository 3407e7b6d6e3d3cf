use fastrand::Rng;
use penstock_policy::Settings;
use penstock_sampling::{Release, StopMatcher};

use crate::{compile, letters};

fn matcher(stops: &[impl ToString]) -> StopMatcher {
    let stop = stops.iter().map(ToString::to_string).collect();
    compile(&Settings { stop, ..Settings::default() }, &letters()).unwrap().stop_matcher()
}

#[test]
fn text_that_might_begin_a_stop_waits_and_is_not_lost() {
    let mut matcher = matcher(&["User:"]);
    assert_eq!(matcher.push(b"Hi Us"), Release::Text(String::new()));
    assert_eq!(matcher.push(b"ually"), Release::Text("Hi Usually".into()));
    assert_eq!(matcher.push(b" \xc3"), Release::Incomplete);
    assert_eq!(matcher.push(b"\xa9 U"), Release::Text(String::new()));
    assert_eq!(matcher.finish(), " é U");
}

#[test]
fn the_earliest_stop_wins_and_then_the_first_listed() {
    let stopped = Release::Stopped { text: "a".into(), word: "bcd".into() };
    assert_eq!(matcher(&["", "c", "bcd", "b"]).push(b"abcde"), stopped);
}

#[test]
fn no_text_is_lost_doubled_or_split() {
    const CHARACTERS: [&str; 6] = ["a", "b", "a", "é", "€", "😀"];
    let text = |random: &mut Rng, length| -> String {
        (0..length).map(|_| random.choice(CHARACTERS).unwrap()).collect()
    };
    for seed in 0..5000 {
        let mut random = Rng::with_seed(seed);
        let stops: Vec<_> =
            (2..random.usize(2..6)).map(|length| text(&mut random, length)).collect();
        let mut bytes = text(&mut random, 24).into_bytes();
        if random.bool() {
            bytes.remove(random.usize(..bytes.len()));
            bytes.insert(random.usize(..bytes.len()), random.u8(0x80..));
        }
        let (mut matcher, mut released, mut fed) = (matcher(&stops), String::new(), 0);
        loop {
            let next = bytes.len().min(fed + random.usize(..6));
            let release = matcher.push(&bytes[fed..next]);
            fed = next;
            let so_far = String::from_utf8_lossy(&bytes[..fed]);
            let found = stops.iter().filter_map(|stop| Some((so_far.find(stop)?, stop)));
            if let Some((position, stop)) = found.min_by_key(|&(position, _)| position) {
                let Release::Stopped { text, word } = release else { panic!("seed {seed}") };
                assert_eq!(
                    (&(released + &text)[..], &word),
                    (&so_far[..position], stop),
                    "seed {seed}"
                );
                break;
            }
            match release {
                Release::Text(text) => released += &text,
                other => assert_eq!(other, Release::Incomplete, "seed {seed}"),
            }
            if fed == bytes.len() {
                assert_eq!(released + &matcher.finish(), so_far, "seed {seed}");
                break;
            }
        }
    }
}

#[test]
fn text_waits_exactly_while_it_ends_with_the_start_of_a_stop_that_overlaps_itself() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let stop: String = (0..8).map(|_| random.choice(['a', 'a', 'b']).unwrap()).collect();
        let (mut matcher, mut output) = (matcher(&[&stop]), String::new());
        for letter in (0..64).map(|_| random.choice(["a", "a", "b"]).unwrap()) {
            output += letter;
            let release = matcher.push(letter.as_bytes());
            assert_eq!(matches!(release, Release::Stopped { .. }), output.ends_with(&stop));
            let Release::Text(text) = release else { break };
            let waits = (1..stop.len()).any(|length| output.ends_with(&stop[..length]));
            assert_eq!(text.is_empty(), waits, "{stop} after {output}");
        }
    }
}
