//! Fits the context to the memory that the container or its GPUs have.
//!
//! On the host it goes by the limit and not by what is free, so that pods of one kind get the same
//! context. On a GPU it goes by what is free.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use penstock_engine::Footprint;

pub const CONTEXT_GRAIN: usize = 256;
const MEBIBYTE: usize = 1 << 20;
/// For the program, the tokenizer and a step's activations, besides a share of the weights.
const LEAST_MARGIN: usize = 128 * MEBIBYTE;
/// The activations that a margin on the host has room for. More are added to it.
const USUAL_WORK: usize = 64 * MEBIBYTE;

#[derive(Default)]
pub struct FitOptions {
    pub is_off: bool,
    pub margin_mebibytes: Option<usize>,
    pub least_context: Option<usize>,
    /// The memory of a server elsewhere, in place of this machine's.
    pub planned_limit: Option<usize>,
}

impl FitOptions {
    /// The tokens in the KV cache: `given`, or as many of `wanted` as fit in every memory. No
    /// sequence has more than `wanted`.
    pub fn tokens(
        &self,
        needs: &[Footprint],
        given: Option<usize>,
        wanted: usize,
    ) -> Result<usize> {
        let limited = |needs| {
            let free =
                Footprint::free(needs).or(self.planned_limit).or_else(|| limit(Path::new("/")));
            Some((free.filter(|_| !self.is_off)?, needs))
        };
        let tightest = needs.iter().filter_map(limited);
        match tightest.min_by_key(|&(limit, needs)| self.fitting(limit, needs, wanted)) {
            Some((limit, needs)) => self.tokens_within(limit, needs, given, wanted),
            None => Ok(given.unwrap_or(wanted)),
        }
    }

    /// The tokens that the free memory of GPUs has room for.
    pub fn room_on_gpus(&self, needs: &[Footprint], context: usize) -> Option<usize> {
        let room =
            needs.iter().filter_map(|needs| Some(self.fitting(needs.free()?, needs, context)));
        room.min().filter(|_| !self.is_off)
    }

    pub fn margin(&self, needs: &Footprint) -> usize {
        let margin = self.margin_mebibytes.map(|count| count.saturating_mul(MEBIBYTE));
        let work = needs.work.saturating_sub(if needs.memory.is_none() { USUAL_WORK } else { 0 });
        margin.unwrap_or(LEAST_MARGIN + needs.weights / 32).saturating_add(work)
    }

    fn fitting(&self, limit: usize, needs: &Footprint, context: usize) -> usize {
        let room = limit.checked_sub(needs.weights.saturating_add(self.margin(needs)));
        let fitting = room.map_or(0, |room| needs.tokens_within(context, room));
        fitting - fitting % CONTEXT_GRAIN
    }

    fn tokens_within(
        &self,
        limit: usize,
        needs: &Footprint,
        given: Option<usize>,
        wanted: usize,
    ) -> Result<usize> {
        let Footprint { weights, ref memory, .. } = *needs;
        let (margin, fitting) = (self.margin(needs), self.fitting(limit, needs, wanted));
        let place =
            memory.as_ref().map_or("memory".into(), |it| format!("free memory on {}", it.name));
        let others = memory.as_ref().and_then(|memory| memory.others.as_ref());
        let others = others.map(|others| format!("; {others}")).unwrap_or_default();
        let least = given.unwrap_or(wanted.min(self.least_context.unwrap_or(CONTEXT_GRAIN)));
        let advice = match (fitting, given) {
            (0, _) if needs.caches.iter().any(|cache| cache.state > 0) => {
                "allow more memory, or keep fewer recurrent states with -np and -ctxcp".into()
            }
            (0, _) => "allow more memory, or use a smaller model or --quantize".into(),
            (_, Some(_)) => format!("give -c {fitting} or less, or -ctk q8_0 -ctv q8_0"),
            (_, None) => format!("only {fitting} tokens fit, which is below --fit-ctx"),
        };
        let size = |bytes: usize| bytes.div_ceil(MEBIBYTE);
        let pictures = match size(needs.picture_bytes(least.min(wanted))) {
            0 => String::new(),
            size => format!(
                "; pictures take {size} MiB of the context's, which --image-max-tokens lessens and \
                 --no-mmproj frees"
            ),
        };
        ensure!(
            least <= fitting,
            "the model does not fit in {} MiB of {place}: its weights take {} MiB, a context of \
             {least} tokens {} MiB, and the margin (--fit-target) {} MiB; {advice}{pictures}{others}",
            size(limit),
            size(weights),
            size(needs.cache_bytes(least.min(wanted), least)),
            size(margin),
        );
        if given.is_none() && fitting < wanted {
            let limit = size(limit);
            tracing::warn!("the context is {fitting} tokens, not {wanted}, to fit in {limit} MiB");
        }
        Ok(given.unwrap_or(wanted.min(fitting)))
    }
}

/// The least of the machine's memory and the limits of the process's cgroups. `None` off Linux.
fn limit(root: &Path) -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = read("proc/meminfo".as_ref()).lines().find_map(|line| {
        let kibibytes = line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB")?;
        kibibytes.parse::<usize>().ok()?.checked_mul(1024)
    });
    let mut limits = Vec::from_iter(machine);
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(read(&Path::new(mount).join(group).join(file)).trim().parse::<usize>());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use penstock_engine::CacheCost;

    use super::*;

    fn limit_of(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:     8 kB\n")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limit(root.path())
    }

    #[test]
    fn the_limit_is_the_least_of_the_machine_and_every_enclosing_cgroup() {
        assert_eq!(limit_of(&[]), Some(8192));
        let nested = [
            ("proc/self/cgroup", "0::/pods/a\n"),
            ("sys/fs/cgroup/pods/a/memory.max", "max\n"),
            ("sys/fs/cgroup/pods/memory.max", "5000\n"),
        ];
        assert_eq!(limit_of(&nested), Some(5000));
        // A container may see its own group at the root, under the host's name for it.
        let first_version = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/b\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
        ];
        assert_eq!(limit_of(&first_version), Some(3000));
    }

    #[test]
    fn the_margin_grows_only_with_unusually_large_activations() {
        let margin = |work: usize| {
            let needs = Footprint { work: work * MEBIBYTE, ..Footprint::default() };
            FitOptions::default().margin(&needs) / MEBIBYTE
        };
        assert_eq!([0, 64, 300].map(margin), [128, 128, 364]);
    }

    #[test]
    fn the_context_shrinks_to_fit_unless_it_was_given() {
        let options = FitOptions { margin_mebibytes: Some(100), ..FitOptions::default() };
        let needs = Footprint {
            weights: 900 * MEBIBYTE,
            caches: vec![CacheCost { block: 32 * MEBIBYTE, ..CacheCost::default() }],
            ..Footprint::default()
        };
        let tokens = |limit, given| options.tokens_within(limit * MEBIBYTE, &needs, given, 4096);
        assert_eq!(tokens(9000, None).unwrap(), 4096);
        assert_eq!(tokens(2100, None).unwrap(), 1024);
        assert_eq!(tokens(2100, Some(512)).unwrap(), 512);
        assert_eq!(
            tokens(2100, Some(2048)).unwrap_err().to_string(),
            "the model does not fit in 2100 MiB of memory: its weights take 900 MiB, a context of \
             2048 tokens 2048 MiB, and the margin (--fit-target) 100 MiB; give -c 1024 or less, \
             or -ctk q8_0 -ctv q8_0"
        );
        assert!(tokens(1200, None).unwrap_err().to_string().contains("allow more memory"));
    }
}
