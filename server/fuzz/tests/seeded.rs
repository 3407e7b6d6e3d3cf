//! The targets on seeded mutations, and on every input that has ever broken one.

use std::panic::catch_unwind;
use std::path::Path;

use fastrand::Rng;
use penstock_fuzz::{Target, targets};

const EDGES: [u64; 7] = [0, 1, 0x7f, 0xffff, i32::MAX as u64, u32::MAX as u64, u64::MAX];

fn mutate(random: &mut Rng, bytes: &mut Vec<u8>, words: &[String]) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(1..9));
    let (range, new) = match random.u8(..12) {
        0 => (start..bytes.len(), Vec::new()),
        1 => (start..end, Vec::new()),
        2 => (start..start, bytes[start..end].to_vec()),
        3 | 4 => (start..end, random.choice(EDGES).unwrap().to_le_bytes()[..end - start].into()),
        5..=7 => (start..start, random.choice(words).unwrap().clone().into()),
        8 | 9 => (start..end.min(start + 1), vec![random.u8(b'0'..=b'9')]),
        _ => (start..end.min(start + 1), vec![random.u8(..)]),
    };
    bytes.splice(range, new);
}

fn check(name: &str, target: &Target, cases: u64) {
    let run = |bytes: &[u8]| {
        catch_unwind(|| (target.run)(bytes))
            .unwrap_or_else(|_| panic!("{name} failed on \"{}\"", bytes.escape_ascii()))
    };
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("found").join(name);
    for file in found.read_dir().into_iter().flatten() {
        run(&std::fs::read(file.unwrap().path()).unwrap());
    }
    let (seeds, words) = ((target.seeds)(), (target.words)());
    for seed in &seeds {
        assert!(run(seed), "{name} refuses its seed \"{}\"", seed.escape_ascii());
    }
    let accepted = (0..cases).filter(|&case| {
        let mut random = Rng::with_seed(case);
        let mut bytes = random.choice(&seeds).unwrap().clone();
        (0..random.u8(1..3)).for_each(|_| mutate(&mut random, &mut bytes, &words));
        run(&bytes)
    });
    let accepted = accepted.count() as u64;
    assert!((cases / 50..cases).contains(&accepted), "{name} took {accepted} of {cases}");
}

macro_rules! checks {
    ($($name:ident: $cases:literal,)+) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), &targets::$name::TARGET, $cases);
        }
    )+};
}

checks! {
    flags: 250,
    frames: 1000,
    gguf: 300,
    pictures: 2000,
    policy: 1000,
    requests: 1000,
    slots: 500,
    stops: 5000,
    tool_calls: 2000,
}
