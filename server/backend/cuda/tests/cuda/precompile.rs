//! Fills the cache of compiled kernels for the trial, whose tests would each compile theirs in turn.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, thread};

/// `PROGRAMS` is a folder that the stand-in wrote under `STAND_IN_PROGRAMS`.
#[test]
#[ignore = "part of the trial"]
fn every_listed_program() {
    let folder = PathBuf::from(env::var_os("PROGRAMS").unwrap());
    let capability = env::var("CAPABILITY").unwrap().parse().unwrap();
    let (list, mut seen) = (fs::read_to_string(folder.join("list")).unwrap(), HashSet::new());
    let programs: Vec<&str> = list.lines().filter(|&line| seen.insert(line)).collect();
    let next = AtomicUsize::new(0);
    let compile_some = || {
        while let Some(program) = programs.get(next.fetch_add(1, Ordering::Relaxed)) {
            let mut words = program.split(' ');
            let source = fs::read_to_string(folder.join(words.next().unwrap())).unwrap();
            let options: Vec<String> = words.map(String::from).collect();
            penstock_cuda::image_for(capability, &source, &options).unwrap();
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(compile_some);
        }
    });
    println!("{{\"programs\": {}}}", programs.len());
}
