//! Writes a seeded model to a path, for benchmarks and for tests that run outside Rust.

use std::path::Path;
use std::process::ExitCode;

use penstock_testkit::{Encoding, ReleasedShape, TinyModel, TinyVision, pictures};

const USAGE: &str =
    "usage: penstock-tiny-model random|looping|induction|vision PATH [ENCODING] [SEED]
       penstock-tiny-model qwen3.5-0.8b|granite-3.1-1b-a400m FILE.gguf Q8_0|Q4_0 [SEED]
       penstock-tiny-model drawing FILE.png WORD|{red,green,blue}-{circle,square,triangle}
A PATH that ends in .gguf gets a GGUF file, and any other a Hugging Face folder.
The vision model's x.gguf has its projector beside it, in mmproj-x.gguf.
ENCODING is F32 (the default), F16 or BF16, or for a GGUF file Q8_0 or Q4_0.";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Err(problem) = run(&arguments) else { return ExitCode::SUCCESS };
    eprintln!("error: {problem}\n{USAGE}");
    ExitCode::FAILURE
}

fn run(arguments: &[String]) -> Result<(), String> {
    if let [kind, path, subject] = arguments
        && kind == "drawing"
    {
        let file = pictures::named(subject).ok_or(format!("cannot draw {subject:?}"))?;
        return std::fs::write(path, file).map_err(|cause| format!("cannot write {path}: {cause}"));
    }
    let ([kind, path] | [kind, path, _] | [kind, path, _, _]) = arguments else {
        return Err("expected two to four arguments".into());
    };
    let encoding = arguments.get(2).map_or("F32", String::as_str);
    let encoding = (Encoding::ALL.into_iter())
        .find(|known| format!("{known:?}").eq_ignore_ascii_case(encoding))
        .ok_or_else(|| format!("unknown encoding {encoding:?}"))?;
    let seed = arguments.get(3).map_or(Ok(1), |seed| seed.parse());
    let seed = seed.map_err(|cause| format!("the seed: {cause}"))?;
    let cannot_write = |cause| format!("cannot write {path}: {cause}");
    if let Some(shape) = ReleasedShape::ALL.into_iter().find(|shape| shape.name() == kind) {
        let gguf = shape.gguf(encoding, seed).ok_or(format!("{kind} is in Q8_0 or Q4_0"))?;
        return gguf.write(path).map_err(cannot_write);
    }
    let is_gguf = Path::new(path).extension().is_some_and(|extension| extension == "gguf");
    if !is_gguf && matches!(encoding, Encoding::Q8_0 | Encoding::Q4_0) {
        return Err(format!("a folder cannot hold {encoding:?}"));
    }
    let write = |model: TinyModel| {
        if is_gguf { model.gguf(encoding).write(path) } else { model.folder(encoding).write(path) }
    };
    let written = match kind.as_str() {
        "random" => write(TinyModel::random(seed)),
        "looping" => write(TinyModel::looping(seed)),
        "induction" => write(TinyModel::induction()),
        "vision" if is_gguf => TinyVision::random(seed).gguf(encoding).write(path),
        "vision" => TinyVision::random(seed).folder(encoding).write(path),
        other => return Err(format!("unknown model {other:?}")),
    };
    written.map_err(cannot_write)
}
