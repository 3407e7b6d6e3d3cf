//! Which NVRTC compiles, and what is kept of its work.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use penstock_cuda::Cuda;

use crate::support::{on_stand_in, prepared, run_ignored};

const KERNEL: &str = r#"
#define JOIN(a, b) a##b
#define NAME(version) JOIN(by_nvrtc_, version)
extern "C" __global__ void NAME(__CUDACC_VER_MAJOR__)(int* to) { *to = PROBE_CASE; }
"#;

/// Prints the text in an image, or the error.
#[test]
#[ignore = "needs NVRTC"]
fn ask_from_four_threads() {
    let read = |name, otherwise: &str| std::env::var(name).unwrap_or_else(|_| otherwise.into());
    let (capability, source) = (read("CAPABILITY", "90").parse().unwrap(), read("SOURCE", KERNEL));
    let ask = |option: String| penstock_cuda::image_for(capability, &source, &[option]);
    let images = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| ask(read("OPTION", "-DPROBE_CASE=1"))))
            .map(std::thread::ScopedJoinHandle::join)
    });
    let images = images.map(Result::unwrap);
    assert!(images.iter().all(|image| *image == images[0]));
    match &images[0] {
        Ok(image) => println!("<<{}>>", image.escape_ascii()),
        Err(error) => println!("<<error: {error}>>"),
    }
}

struct Machine {
    home: tempfile::TempDir,
    libraries: String,
}

impl Machine {
    fn with_stand_in() -> Self {
        Self { home: tempfile::tempdir().unwrap(), libraries: prepared("stand-in.sh", &[]) }
    }

    /// The stand-in's driver, and links to these real NVRTCs with nothing beside them. Any other
    /// is an empty file, which hides one that is installed.
    fn with_nvrtc(majors: &[u32]) -> Self {
        let (mut machine, tools) = (Self::with_stand_in(), prepared("cuda-tools.sh", &[]));
        symlink(format!("{}/libcuda.so", machine.libraries), machine.path("libcuda.so")).unwrap();
        for (major, folder) in [(12, "cuda_nvrtc"), (13, "cu13")] {
            let name = format!("libnvrtc.so.{major}");
            if majors.contains(&major) {
                symlink(format!("{tools}/{folder}/lib/{name}"), machine.path(&name)).unwrap();
            } else {
                File::create(machine.path(&name)).unwrap();
            }
        }
        machine.libraries = machine.path("");
        machine
    }

    fn path(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().into()
    }

    fn ask(&self, variables: &[(&str, &str)]) -> String {
        let home = self.path("");
        let unset = ["XDG_CACHE_HOME", "HF_HOME", "PENSTOCK_KERNEL_CACHE"].map(|name| (name, ""));
        let usual = [("LD_LIBRARY_PATH", &self.libraries[..]), ("HOME", &home)];
        let out = run_ignored("compiler::ask_from", &[&unset[..], &usual, variables].concat());
        out.split_once("<<").unwrap().1.rsplit_once(">>").unwrap().0.into()
    }

    fn kept(&self) -> Vec<PathBuf> {
        files_in(self.path(".cache/penstock/kernels"))
    }
}

fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in {text}");
}

#[test]
fn the_newest_nvrtc_that_the_driver_takes_compiles() {
    let (both, old) = (Machine::with_nvrtc(&[12, 13]), ("STAND_IN_DRIVER", "12040"));
    assert_mentions(&both.ask(&[]), &["ELF", "by_nvrtc_13"]);
    assert_mentions(&both.ask(&[old]), &["ELF", "by_nvrtc_12"]);
    assert_mentions(&Machine::with_nvrtc(&[12]).ask(&[]), &["ELF", "by_nvrtc_12"]);

    let error = Machine::with_nvrtc(&[13]).ask(&[old]);
    assert_mentions(&error, &["for CUDA 12.4, and NVRTC 12 cannot be loaded", "LD_LIBRARY_PATH"]);
    let error = Machine::with_nvrtc(&[]).ask(&[]);
    assert_mentions(&error, &["NVRTC 13 or 12 cannot be loaded", "libnvrtc.so.13"]);
    let error = both.ask(&[("STAND_IN_DRIVER", "11080")]);
    assert_mentions(&error, &["for CUDA 11.8", "update NVIDIA's driver"]);
}

#[test]
fn a_gpu_that_is_newer_than_nvrtc_gets_ptx_and_a_wrong_source_gets_the_log() {
    let machine = Machine::with_nvrtc(&[13]);
    let error = machine.ask(&[("OPTION", "-DOTHER")]);
    assert_mentions(&error, &["error: NVRTC 13.0", "-DOTHER", "\"PROBE_CASE\" is undefined"]);
    assert!(machine.kept().is_empty());
    let ptx = machine.ask(&[("CAPABILITY", "990")]);
    assert!(ptx.contains(".target sm_80") && ptx.ends_with("\\x00"), "{ptx}");
}

#[test]
fn an_image_is_compiled_once_for_each_source_option_and_architecture() {
    let machine = Machine::with_stand_in();
    let image = machine.ask(&[]);
    let file = &machine.kept()[0];
    let number = file.metadata().unwrap().ino();
    assert_eq!(machine.ask(&[]), image);
    assert_eq!(file.metadata().unwrap().ino(), number, "it was written again");
    for change in [("SOURCE", "// another"), ("OPTION", "-DPROBE_CASE=2"), ("CAPABILITY", "80")] {
        machine.ask(&[change]);
    }
    assert_eq!(machine.kept().len(), 4);
}

#[test]
fn a_cut_changed_or_misplaced_file_is_replaced() {
    let machine = Machine::with_stand_in();
    let image = machine.ask(&[]);
    let file = &machine.kept()[0];
    machine.ask(&[("OPTION", "-DPROBE_CASE=2")]);
    let other = fs::read(machine.kept().iter().find(|&it| it != file).unwrap()).unwrap();
    let whole = fs::read(file).unwrap();
    let mut changed = whole.clone();
    changed[whole.len() - 3] ^= 1;
    for bytes in [&[], &whole[..20], &whole[..whole.len() - 5], &changed, &other] {
        fs::write(file, bytes).unwrap();
        assert_eq!(machine.ask(&[]), image);
        assert_eq!(fs::read(file).unwrap(), whole);
    }
}

#[test]
fn the_cache_goes_where_it_can_be_written_and_is_not_needed() {
    let machine = Machine::with_stand_in();
    let [file, pod, chosen, xdg] = ["file", "pod", "chosen", "xdg"].map(|name| machine.path(name));
    // Not even root can make a folder in it.
    File::create(&file).unwrap();
    let image = machine.ask(&[("HOME", &file), ("HF_HOME", &pod)]);
    machine.ask(&[("PENSTOCK_KERNEL_CACHE", &chosen)]);
    machine.ask(&[("XDG_CACHE_HOME", &xdg), ("HF_HOME", &pod)]);
    for folder in [format!("{pod}/penstock/kernels"), chosen, format!("{xdg}/penstock/kernels")] {
        assert_eq!(files_in(&folder).len(), 1, "{folder}");
    }
    assert_eq!(machine.ask(&[("HOME", &file)]), image);
    assert_eq!(machine.ask(&[("PENSTOCK_KERNEL_CACHE", &file)]), image);
    assert!(!Path::new(&machine.path(".cache")).exists());
}

#[test]
fn a_full_cache_loses_its_least_recently_used_images_and_no_other_file() {
    let machine = Machine::with_stand_in();
    machine.ask(&[]);
    let used = machine.kept().remove(0);
    let age = |file: File, days: u64| {
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
    };
    let plant = |name: &str, days| {
        let file = File::create(used.with_file_name(name)).unwrap();
        file.set_len(100 << 20).unwrap();
        age(file, days);
        used.with_file_name(name)
    };
    let [new, old] = [plant("new.penstock-kernel", 1), plant("old.penstock-kernel", 2)];
    let foreign = plant("model.gguf", 9);
    age(File::open(&used).unwrap(), 3);
    machine.ask(&[]);
    machine.ask(&[("OPTION", "-DPROBE_CASE=2")]);
    assert_eq!([used, new, old, foreign].map(|file| file.exists()), [true, true, false, true]);
}

#[test]
#[ignore = "needs the stand-in"]
fn print_refusal() {
    println!("{}", Cuda::new(&[0], None).unwrap_err());
}

#[test]
fn a_gpu_before_ampere_is_refused_by_name() {
    let out = on_stand_in("compiler::print_refusal", &[("STAND_IN_CAPABILITY", "75")]);
    assert_mentions(&out, &["CUDA0 (Stand-in GPU) has compute capability 7.5", "need 8.0"]);
}
