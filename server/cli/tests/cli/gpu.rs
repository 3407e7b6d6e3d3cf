//! `--device cuda`, on the stand-in driver.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::sync::OnceLock;

use penstock_testkit::{Encoding, TempModel, TinyModel};
use serde_json::json;

use crate::support::{
    COUNTED, COUNTING, Copier, Server, assert_mentions, failure, file, holds_soon, output,
    penstock, text,
};

/// The folder of the driver's libraries.
pub fn stand_in() -> &'static str {
    static FOLDER: OnceLock<String> = OnceLock::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/stand-in.sh");
    FOLDER.get_or_init(|| output(Command::new(script), "").trim().to_owned())
}

/// `gpus` has the free MiB of each.
pub fn with_gpus(gpus: &str, mut command: Command) -> Command {
    command.env("LD_LIBRARY_PATH", stand_in()).env("STAND_IN_GPUS", gpus);
    command
}

fn serving(model: &TempModel, flags: &str) -> Command {
    let mut command = penstock(&["serve", "-m", text(model), "-t", "1"]);
    command.args(flags.split_whitespace());
    command
}

#[test]
fn a_gpu_answers_with_the_cpus_greedy_tokens_and_the_gate_tells_them_apart() {
    let model = TinyModel::random(1).temp_gguf(Encoding::Q8_0);
    let request =
        json!({"prompt": COUNTING, "n_predict": 16, "temperature": 0, "return_tokens": true});
    let [cpu, gpu] = ["cpu", "cuda"].map(|device| {
        let server =
            Server::start(with_gpus("256", serving(&model, &format!("--device {device}"))));
        let url = format!("http://{}", server.address);
        let mut gate =
            penstock(&["conform", "--url", &url, "--device", "cuda", "--only", "device"]);
        let verdict = gate.output().unwrap();
        assert_eq!(verdict.status.code(), Some((device == "cpu").into()), "{verdict:?}");
        assert!(server.get("/props").json()["numerics_id"].as_str().unwrap().starts_with(device));
        server.post("/completion", &request).json()["tokens"].clone()
    });
    assert_eq!((gpu.as_array().unwrap().len(), &gpu), (16, &cpu));
}

#[test]
fn the_gpus_are_listed_and_one_that_is_not_there_is_an_error() {
    let listing = output(with_gpus("256,64", penstock(&["serve", "--list-devices"])), "");
    assert_mentions(&listing, "\n  CUDA1: Stand-in GPU (64 MiB, 64 MiB free)\n");

    let model = TinyModel::random(1).temp_gguf(Encoding::Q8_0);
    for (gpus, flags, cause) in [
        ("none", "--device cuda", "--device cuda: no CUDA GPU can be used: no CUDA-capable"),
        ("none", "-ngl 99", "--gpu-layers: no CUDA GPU can be used"),
        ("256", "--device CUDA1", "there is no CUDA1; the last GPU is CUDA0"),
        ("256", "--device cuda -ngl 0", "0 of 2 layers"),
        ("256", "--device cuda -sm none -mg 1", "--main-gpu 1 is not one of 1 GPUs"),
    ] {
        let command = serving(&model, &format!("--port 0 {flags}"));
        assert_mentions(&failure(with_gpus(gpus, command)), cause);
    }
    let on_cpu = Server::start(with_gpus("256", serving(&model, "--device none -ngl 99")));
    assert_mentions(&on_cpu.log(), "--gpu-layers has no effect. The model runs on the CPU.");
}

#[test]
fn the_context_follows_the_free_memory_of_the_tightest_gpu() {
    let model = TinyModel::random(1).temp_gguf(Encoding::Q8_0);
    // A layer's KV cache takes a MiB for 4096 tokens, which is the model's whole context.
    let context = |gpus: &str, flags: &str| {
        let flags = format!("--device cuda -ts 1,1 -ub 1 --fit-target 1 {flags}");
        let server = Server::start(with_gpus(gpus, serving(&model, &flags)));
        server.get("/props").json()["default_generation_settings"]["n_ctx"].as_u64().unwrap()
    };
    assert_eq!(context("64,64", "-np 4"), 4096);
    assert!((2048..4096).contains(&context("64,2", "-np 1")));
    assert!((512..1024).contains(&context("2,64", "-np 4")));
}

#[test]
fn memory_that_is_taken_at_start_is_an_error_that_names_who_has_it() {
    let model = TinyModel::random(1).temp_gguf(Encoding::Q8_0);
    for (flags, cause) in [
        ("", "does not fit in 1 MiB of free memory on CUDA0"),
        ("--fit off", "for the KV cache: CUDA0: out of memory (CUDA_ERROR_OUT_OF_MEMORY)"),
    ] {
        let error =
            failure(with_gpus("1", serving(&model, &format!("--port 0 --device cuda {flags}"))));
        assert_mentions(&error, cause);
        assert_mentions(&error, "other processes on it: 4000001 (trainer, 3000 MiB), 4000002");
    }
}

#[test]
fn a_gpu_that_fills_up_does_no_harm_and_one_that_is_lost_stops_the_server_with_the_cause() {
    let (copier, fault) = (Copier::new(), file(""));
    let mut command = with_gpus("256", copier.command("serve", &["--device", "cuda"]));
    command.env("STAND_IN_FAULT", fault.path());
    let mut server = Server::start(command);
    let ask = |prompt: &str| server.post("/completion", &json!({"prompt": prompt, "n_predict": 6}));
    // Every allocation fails from here on.
    std::fs::write(&fault, "2").unwrap();
    assert_eq!(ask(COUNTING).json()["content"], COUNTED);
    assert_eq!(ask(&"q".repeat(40)).status, 200);

    let mut health = server.connect();
    health.write_all(b"GET /health HTTP/1.1\r\n").unwrap();
    assert_eq!(server.get("/health").status, 200);
    std::fs::write(&fault, "999").unwrap();
    assert_mentions(&ask(COUNTING).text, "CUDA0: unknown error");
    assert_fails_with(&mut server, health, "CUDA0: unknown error");
}

#[test]
fn each_set_of_kernels_has_a_numerics_id_of_its_own() {
    let copier = Copier::new();
    for (flags, name) in [(&[][..], "tuned"), (&["--cuda-kernels", "simple"], "simple")] {
        let flags = [&["--device", "cuda"], flags].concat();
        let server = Server::start(with_gpus("256", copier.command("serve", &flags)));
        assert_mentions(server.get("/props").json()["numerics_id"].as_str().unwrap(), name);
        let answer = server.post("/completion", &json!({"prompt": COUNTING, "n_predict": 6}));
        assert_eq!(answer.json()["content"], COUNTED);
    }
}

#[test]
fn an_idle_server_notices_a_lost_gpu() {
    let (copier, fault) = (Copier::new(), file(""));
    let mut command = with_gpus("256", copier.command("serve", &["--device", "cuda"]));
    command.env("STAND_IN_FAULT", fault.path());
    let mut server = Server::start(command);
    let mut health = server.connect();
    health.write_all(b"GET /health HTTP/1.1\r\n").unwrap();
    assert_eq!(server.get("/health").status, 200);

    std::fs::write(&fault, "999").unwrap();
    assert!(holds_soon(|| server.log().contains("finishing the requests in flight")));
    assert_fails_with(&mut server, health, "CUDA0: unknown error");
}

/// `health` is a request that has begun, which is answered however soon the server stops accepting.
fn assert_fails_with(server: &mut Server, mut health: TcpStream, cause: &str) {
    health.write_all(b"Host: test\r\nConnection: close\r\n\r\n").unwrap();
    let health = std::io::read_to_string(health).unwrap();
    assert!(health.starts_with("HTTP/1.1 503") && health.contains(cause), "{health}");
    assert!(holds_soon(|| server.child.try_wait().unwrap().is_some()));
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
    assert_mentions(server.log().lines().last().unwrap(), cause);
}
