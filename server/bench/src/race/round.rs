//! One round of a workload on one server.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::workload::{Arm, STREAMS, Workload};
use crate::server::{Server, Timed};

pub struct Round<'a> {
    pub server: &'a Server,
    pub text: &'a [u32],
    pub arm: &'a Arm,
}

pub struct Sample {
    /// Tokens a second.
    pub rate: f64,
    /// Seconds between the tokens of running streams, where the workload is about them.
    pub gaps: Vec<f64>,
}

impl Round<'_> {
    pub fn measure(&self, workload: Workload) -> Result<Sample> {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            if self.arm.has_neighbour {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        std::hint::spin_loop();
                    }
                });
            }
            let sample = self.run(workload);
            is_over.store(true, Relaxed);
            sample
        })
    }

    fn run(&self, workload: Workload) -> Result<Sample> {
        let decode = |length, generate, fields| {
            self.complete(0, length, generate, &fields).map(|timed| timed.decode_rate())
        };
        let prefill =
            |length| self.complete(0, length, 1, &json!({})).map(|it| it.prefill_rate(length));
        let rate = match workload {
            Workload::Prefill => prefill(512),
            Workload::Length => prefill(300 * self.arm.scale),
            Workload::Decode | Workload::Crowded => decode(16, 64, json!({})),
            // The prompt is not timed, so only the first round need read it.
            Workload::Depth => decode(3000, 64, json!({"cache_prompt": true})),
            // Under ignore_eos neither arm would take the path for a plain best token, and what the
            // penalty costs would be hidden.
            Workload::Penalty => decode(4, 13, json!({"temperature": 0, "ignore_eos": false})),
            Workload::Lookup => decode(self.text.len(), 160, json!({"temperature": 0})),
            Workload::LookupMiss => {
                decode(512, 16, json!({"cache_prompt": true, "temperature": 2}))
            }
            Workload::Streams => self.at_once(STREAMS, 64),
            Workload::Queue => self.at_once(STREAMS * self.arm.scale, 16),
            Workload::Gaps => return self.gaps(),
        };
        Ok(Sample { rate: rate?, gaps: Vec::new() })
    }

    fn request(&self, start: usize, length: usize, generate: usize, fields: &Value) -> Value {
        let prompt: Vec<_> = self.text.iter().cycle().skip(start).take(length).collect();
        let mut request = json!({
            "prompt": prompt, "n_predict": generate, "ignore_eos": true, "cache_prompt": false,
            "seed": 1,
        });
        for (name, value) in
            [fields, &self.arm.fields].into_iter().filter_map(Value::as_object).flatten()
        {
            request[name] = value.clone();
        }
        request
    }

    fn complete(
        &self,
        start: usize,
        length: usize,
        generate: usize,
        fields: &Value,
    ) -> Result<Timed> {
        let request = self.request(start, length, generate, fields);
        let may_be_cached = request["cache_prompt"] == true;
        let timed = self.server.time(request, || true)?;
        ensure!(timed.tokens == generate, "got {} tokens of {generate}", timed.tokens);
        ensure!(may_be_cached || timed.cached_tokens == 0, "the prompt came from a cache");
        Ok(timed)
    }

    /// All output over the whole time, for requests of `tokens` in and as many out.
    fn at_once(&self, requests: usize, tokens: usize) -> Result<f64> {
        let fields = &json!({"repeat_penalty": 1.1, "dry_multiplier": 0.8});
        let start = Instant::now();
        thread::scope(|scope| {
            let spawn = |i| scope.spawn(move || self.complete(i * tokens, tokens, tokens, fields));
            let streams: Vec<_> = (0..requests).map(spawn).collect();
            streams.into_iter().try_for_each(|it| it.join().expect("no stream panics").map(drop))
        })?;
        Ok((requests * tokens) as f64 / start.elapsed().as_secs_f64())
    }

    /// The rate is the prompt's. The gaps are those that overlap its reading.
    fn gaps(&self) -> Result<Sample> {
        const PROMPT: usize = 2000;
        let (is_over, flowing) = (AtomicBool::new(false), [const { AtomicBool::new(false) }; 4]);
        let stream = |index: usize| {
            self.server.time(self.request(64 * index, 8, 400, &json!({})), || {
                flowing[index].store(true, Relaxed);
                !is_over.load(Relaxed)
            })
        };
        thread::scope(|scope| {
            let streams = [0, 1, 2, 3].map(|index| scope.spawn(move || stream(index)));
            while !flowing.iter().zip(&streams).all(|(it, s)| it.load(Relaxed) || s.is_finished()) {
                thread::sleep(Duration::from_millis(5));
            }
            let long = self.complete(300, PROMPT, 1, &json!({}));
            is_over.store(true, Relaxed);
            let (long, mut gaps) = (long?, Vec::new());
            for stream in streams {
                let stream = stream.join().expect("no stream panics")?;
                gaps.extend(stream.gaps(long.sent, long.frames[0]));
            }
            Ok(Sample { rate: long.prefill_rate(PROMPT), gaps })
        })
    }
}
