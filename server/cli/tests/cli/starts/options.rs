//! Variables and options as launchers give them to llama-server.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::support::{
    COUNTED, COUNTING, Copier, Server, assert_mentions, failure, output, penstock, read_until, text,
};

fn linked(args: &[&str]) -> Command {
    let mut command = penstock(args);
    command.arg0("llama-server").args(["-t", "1", "--temp", "0"]);
    command
}

fn counted(server: &Server) -> String {
    let reply = server.post("/completion", &json!({"prompt": COUNTING, "n_predict": 6})).json();
    reply["content"].as_str().unwrap().into()
}

#[test]
fn an_empty_name_or_source_is_unset_and_an_empty_key_is_refused() {
    let copier = Copier::new();
    let variables = "HF_REPO HF_FILE MODEL_URL DOCKER_REPO ALIAS TAGS SPEC_DRAFT_MODEL \
        SPEC_DRAFT_HF_REPO CHAT_TEMPLATE CHAT_TEMPLATE_FILE LOG_FILE HOST MMPROJ MMPROJ_URL RPC \
        MODELS_DIR TOOLS NUMA REASONING_EFFORT CTX_SIZE EMBEDDINGS";
    let flags = "-hf -hff -mu -dr -a -md -hfd --lora --control-vector --chat-template --mmproj";
    let mut command = linked(&["-m", text(&copier.model)]);
    command.envs(variables.split(' ').map(|name| (format!("LLAMA_ARG_{name}"), "")));
    command.args(flags.split(' ').flat_map(|flag| [flag, ""]));
    command.env("LLAMA_ARG_ENDPOINT_METRICS", "no").env("LLAMA_ARG_NO_MMPROJ", "1");
    let server = Server::start(command);
    assert_eq!(counted(&server), COUNTED);
    assert_eq!(server.get("/v1/models").json()["data"][0]["id"], text(&copier.model));
    assert_eq!(server.get("/metrics").status, 501);

    for (name, cause) in [
        ("LLAMA_API_KEY", "LLAMA_API_KEY: holds no key"),
        ("LLAMA_ARG_API_KEY_FILE", "LLAMA_ARG_API_KEY_FILE"),
        ("LLAMA_ARG_MODEL", "no model was named"),
    ] {
        let mut command = linked(&["--port", "0"]);
        command.env(name, "");
        assert_mentions(&failure(command), cause);
    }
}

#[test]
fn the_cache_variables_count_in_llama_servers_order() {
    let (copier, root) = (Copier::new(), tempfile::tempdir().unwrap());
    let caches = [
        ("LLAMA_CACHE", ""),
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ];
    for (name, below) in caches {
        let repo = root.path().join(name).join(below).join(format!("models--o--{name}"));
        fs::create_dir_all(repo.join("snapshots/abc")).unwrap();
        fs::create_dir_all(repo.join("refs")).unwrap();
        fs::write(repo.join("refs/main"), "abc").unwrap();
        fs::copy(&copier.model, repo.join("snapshots/abc/m-F32.gguf")).unwrap();
    }
    let from = |first: usize, mut command: Command| {
        command.envs(caches[..first].iter().map(|(name, _)| (name, "")));
        command.envs(caches[first..].iter().map(|(name, _)| (name, root.path().join(name))));
        command
    };
    for (first, (name, _)) in caches.into_iter().enumerate() {
        assert_mentions(&output(from(first, linked(&["-cl"])), ""), &format!("1. o/{name}:F32"));
        let server =
            Server::start(from(first, linked(&["--offline", "-hf", &format!("o/{name}")])));
        assert_eq!(counted(&server), COUNTED);
    }
    assert_mentions(&output(from(0, penstock(&["serve", "-cl"])), ""), "o/HF_HUB_CACHE/");
}

#[test]
fn as_llama_server_it_asks_the_hub_that_model_endpoint_names() {
    let (hub, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let url = |path| format!("http://{}/{path}", hub.local_addr().unwrap());
    let mut command = linked(&["-hf", "o/repo"]);
    command
        .env("HOME", home.path())
        .env("MODEL_ENDPOINT", url("own"))
        .env("HF_ENDPOINT", url("hf"));
    let _server = Server::bind(command);
    read_until(&mut hub.accept().unwrap().0, "GET /own/api/models/o/repo");
}

#[test]
fn an_option_that_asks_for_what_is_already_so_is_accepted() {
    let copier = Copier::new();
    let flags = r"-ot exps=CPU -ot blk\.1\.=CPU,ffn=CPU -otd .*=CPU --numa numactl -devd CPU
        --no-models-autoload --models-max 1 --image-max-tokens 64 --mmproj-device none
        --ui-config {} --spec-draft-n-min 0 --spec-draft-p-min 0 -ctkd f16 --pooling none";
    let flags: Vec<_> = flags.split_whitespace().collect();
    let mut command = copier.command("serve", &flags);
    command.env("LLAMA_ARG_OVERRIDE_TENSOR", "exps=CPU").env("LLAMA_ARG_MODELS_AUTOLOAD", "0");
    let server = Server::start(command);
    assert_eq!(counted(&server), COUNTED);
    assert_mentions(&server.log(), "-ot has no effect");

    for flags in [["-ot", "exps=CPU,attn=CUDA0"], ["--rpc", "a:1"], ["--ui-config", r#"{"a":1}"#]] {
        let refusal = format!("{}: this llama-server option is not implemented", flags[0]);
        assert_mentions(&failure(copier.command("serve", &flags)), &refusal);
    }
    let on_gpu = json!(["--device", "cuda", "-ot", "exps=CPU"]).to_string();
    let checked = penstock(&["pull", text(&copier.model), "--serve-args", &on_gpu]);
    assert_mentions(&failure(checked), "-ot: dividing a model between CPU and GPU");
}
