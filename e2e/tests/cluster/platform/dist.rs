//! What `make dist` makes, here from the binaries of the tests.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use penstock_e2e::repository;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::release::Release;
use super::{documents, installed, text};
use crate::harness::built;
use crate::service::{PROMPT, REPEATED, Service, complete, stock_models, tiny_model};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REGISTRY: &str = "registry.example/team";

pub static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dist");
    let _ = std::fs::remove_dir_all(&folder);
    let mut script = Command::new(repository().join("scripts/dist.sh"));
    run(script.env("REGISTRY", REGISTRY).arg(built("penstock").parent().unwrap()).arg(&folder));
    folder
});

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_packaged_chart_installs_and_serves() {
    let chart = DIST.join(format!("penstock-{VERSION}.tgz"));
    let values = json!({"logFormat": "json"});
    let release =
        Release::of_chart("packaged", "packaged-system", chart.to_str().unwrap(), &values);
    stock_models(&release.watched);
    let spec = json!({"sampling": {"temperature": 0}, "gateway": {"replicas": 1}});
    let service = Service::create(&release.watched, "chat", &spec);
    service.reaches("Serving");
    assert_eq!(complete(service.endpoint(), &json!({})).unwrap(), REPEATED);
    let image = &service.servers()[0]["spec"]["containers"][0]["image"];
    let (tagged, _) = image.as_str().unwrap().split_once("@sha256:").unwrap();
    assert_eq!(tagged, format!("{REGISTRY}/penstock:{VERSION}"));

    for (space, selector) in [
        (&release.home, "--selector=app.kubernetes.io/name=penstock-operator"),
        (&release.watched, "--selector=app.kubernetes.io/component=gateway"),
    ] {
        let log = space.kubectl(&["logs", selector, "--tail=1"]);
        assert!(serde_json::from_str::<Value>(&log).unwrap()["message"].is_string(), "{log}");
    }
}

#[test]
fn the_manifest_holds_the_definition_and_no_key() {
    let objects = documents(&std::fs::read_to_string(DIST.join("install.yaml")).unwrap());
    let kinds: Vec<_> = objects.iter().map(|object| text(&object["kind"])).collect();
    assert!(kinds.contains(&"CustomResourceDefinition") && !kinds.contains(&"Secret"), "{kinds:?}");
}

/// An image's layers in one folder, with its settings.
struct Unpacked {
    root: TempDir,
    config: Value,
}

impl Unpacked {
    fn image(name: &str) -> Self {
        let (oras, root) =
            (installed("tools.sh", &["sources"]).join("oras"), TempDir::new().unwrap());
        let image = format!("{}/{name}-{VERSION}.oci.tar:{VERSION}", DIST.display());
        let oras = |args: &[&str]| {
            run(Command::new(&oras).args(args).args(["--oci-layout", &image]).current_dir(&root))
        };
        let [manifest, config] = ["fetch", "fetch-config"]
            .map(|verb| serde_json::from_str::<Value>(&oras(&["manifest", verb])).unwrap());
        oras(&["pull"]);
        let layers = manifest["layers"].as_array().unwrap();
        assert_eq!(layers.len(), config["rootfs"]["diff_ids"].as_array().unwrap().len());
        for layer in layers {
            let file = text(&layer["annotations"]["org.opencontainers.image.title"]);
            run(Command::new("tar")
                .args(["--extract", "--preserve-permissions", "--file", file])
                .current_dir(&root));
        }
        Self { root, config: config["config"].clone() }
    }

    fn variables(&self) -> impl Iterator<Item = &str> {
        self.config["Env"].as_array().unwrap().iter().map(text)
    }

    fn run(&self, args: &[&str]) -> String {
        // A user namespace lets anyone change root.
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--root=."]).args(args).current_dir(&self.root);
        let variables = self.variables().filter_map(|it| it.split_once('='));
        run(unshare.envs(variables.filter(|(name, _)| *name != "PATH")))
    }
}

#[test]
fn each_image_unpacks_to_a_root_that_runs_its_programs() {
    for (name, program) in [
        ("penstock", "penstock"),
        ("penstock-cuda", "penstock"),
        ("penstock-operator", "penstock-operator"),
    ] {
        let image = Unpacked::image(name);
        assert_eq!(image.config["User"], "65532:65532");
        let entry = text(&image.config["Entrypoint"][0]);
        assert_eq!(image.run(&[entry, "--version"]), format!("{program} {VERSION}\n"));
        if program == "penstock" {
            image.run(&["/usr/local/bin/penstock-gateway", "--version"]);
            tiny_model().write(image.root.path().join("m.gguf")).unwrap();
            let generate =
                [entry, "generate", "-m", "/m.gguf", "-t", "1", "--temp", "0", "-n", "6"];
            let answer = image.run(&[&generate[..], &["-p", PROMPT]].concat());
            assert_eq!(answer.trim_end(), REPEATED);
        }
    }
}

#[test]
fn the_cuda_image_has_the_charts_name_and_compiles_a_kernel() {
    const COMPILE: &str = r#"
        extern "C" int nvrtcCreateProgram(void**, const char*, const char*, int, void*, void*);
        extern "C" int nvrtcCompileProgram(void*, int, const char**);
        int main() {
          void* program;
          const char* option = "--gpu-architecture=sm_90";
          nvrtcCreateProgram(&program, "__global__ void f(float* x) { *x = sqrtf(*x); }", 0, 0, 0, 0);
          return nvrtcCompileProgram(program, 1, &option);
        }"#;
    let manifest = std::fs::read_to_string(DIST.join("install.yaml")).unwrap();
    assert!(manifest.contains(&format!("--cuda-image={REGISTRY}/penstock-cuda:{VERSION}")));

    let image = Unpacked::image("penstock-cuda");
    let root = image.root.path();
    std::fs::write(root.join("compile.cpp"), COMPILE).unwrap();
    let arguments = ["compile.cpp", "opt/nvrtc/libnvrtc.so.12", "-o", "compile"];
    run(Command::new("gcc").args(arguments).current_dir(root));
    image.run(&["/compile"]);
    assert!(root.join("opt/nvrtc/about/License.txt").is_file());

    let cache = image.variables().find_map(|it| it.strip_prefix("PENSTOCK_KERNEL_CACHE=/"));
    let above_cache = root.join(cache.unwrap()).parent().unwrap().metadata().unwrap();
    assert_eq!(above_cache.permissions().mode() & 0o003, 0o003, "anyone may write there");

    let containerfile = repository().join("config/images/Containerfile");
    let containerfile = std::fs::read_to_string(containerfile).unwrap();
    let lines = containerfile.lines().filter_map(|line| line.strip_prefix("ENV "));
    for variable in lines.flat_map(str::split_whitespace) {
        assert!(image.variables().any(|it| it == variable), "the image lacks {variable}");
    }
}
