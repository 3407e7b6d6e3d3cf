//! The settings of transformers' image processors that all families share.

use std::path::Path;

use penstock_picture::Filter;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::layout::{PREPROCESSOR_CONFIG, PROCESSOR_CONFIG};
use crate::metadata::{Metadata, is_present};

/// For each channel, the number that each byte becomes.
pub(super) type Levels = [[f32; 256]; 3];

/// What a family's processor does unless it is told otherwise.
pub(super) struct Defaults {
    pub filter: Filter,
    pub normalizes: bool,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

pub(super) struct Processor {
    /// The image processor's. A projector has few of them.
    pub settings: Metadata,
    /// Those of the processor that holds it and the tokenizer.
    pub outer: Metadata,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or one for each of three channels")]
enum ByChannel {
    All(f32),
    Each([f32; 3]),
}

impl Processor {
    /// `classes` are those that the family may name.
    pub fn of_folder(folder: &Path, classes: &[&str]) -> Result<Self> {
        let outer = Metadata::read_optional(&folder.join(PROCESSOR_CONFIG))?;
        let apart = folder.join(PREPROCESSOR_CONFIG);
        let settings = match outer.get("image_processor")? {
            Some(nested) => outer.with(nested),
            None if is_present(&apart) => Metadata::read(&apart)?,
            None => {
                let problem = format!("is missing, and {PROCESSOR_CONFIG} has no image_processor");
                return Err(Error::new(apart, problem));
            }
        };
        let class = settings.get::<&str>("image_processor_type")?;
        let stem = class.and_then(|it| it.split("ImageProcessor").next());
        if stem.is_some_and(|stem| !classes.contains(&stem)) {
            return Err(settings.refusal("image_processor_type", "that processor for this tower"));
        }
        settings.refuse_unless("do_resize", &true, "keeping a picture's own size")?;
        settings.refuse_unless("do_center_crop", &false, "cropping")?;
        Ok(Self { settings, outer })
    }

    pub fn of_projector(metadata: &Metadata) -> Self {
        let copy = |key: &str| {
            Some((key.into(), metadata.values().get(&format!("clip.vision.{key}"))?.clone()))
        };
        let values = ["image_mean", "image_std"].into_iter().filter_map(copy);
        let settings =
            metadata.with(values.chain([("do_normalize".into(), true.into())]).collect());
        Self { settings, outer: metadata.with(serde_json::Map::new()) }
    }

    /// Refuses a size that is not the tower's own.
    pub fn agree(&self, key: &str, of_tower: usize) -> Result<()> {
        self.settings.refuse_unless(key, &of_tower, &format!("other than the tower's {of_tower}"))
    }

    pub fn filter(&self, defaults: &Defaults) -> Result<Filter> {
        // Pillow's numbers.
        match self.settings.get::<u8>("resample")? {
            None => Ok(defaults.filter),
            Some(1) => Ok(Filter::Lanczos),
            Some(2) => Ok(Filter::Bilinear),
            Some(3) => Ok(Filter::Bicubic),
            Some(_) => Err(self.settings.refusal("resample", "a filter other than 1, 2 or 3")),
        }
    }

    pub fn levels(&self, defaults: &Defaults) -> Result<Levels> {
        let settings = &self.settings;
        let rescales = settings.get("do_rescale")?.unwrap_or(true);
        let factor = settings.get::<f64>("rescale_factor")?.unwrap_or(1.0 / 255.0);
        let factor = if rescales { factor } else { 1.0 };
        let mut levels = [std::array::from_fn(|byte| byte as f32 * factor as f32); 3];
        let mean = self.by_channel("image_mean", defaults.mean)?;
        let deviation = self.by_channel("image_std", defaults.deviation)?;
        // A projector has these in place of a switch, and the division would move a last bit.
        let is_neutral = (mean, deviation) == ([0.0; 3], [1.0; 3]);
        if settings.get("do_normalize")?.unwrap_or(defaults.normalizes) && !is_neutral {
            // transformers scales these two, in place of the bytes.
            let scale = (1.0 / factor) as f32;
            levels = std::array::from_fn(|at| {
                std::array::from_fn(|byte| {
                    (byte as f32 - mean[at] * scale) / (deviation[at] * scale)
                })
            });
        }
        if levels.as_flattened().iter().all(|level| level.is_finite()) {
            return Ok(levels);
        }
        Err(settings.error("image_mean, image_std and rescale_factor give no finite numbers"))
    }

    fn by_channel(&self, key: &str, default: [f32; 3]) -> Result<[f32; 3]> {
        Ok(match self.settings.get(key)? {
            None => default,
            Some(ByChannel::All(number)) => [number; 3],
            Some(ByChannel::Each(numbers)) => numbers,
        })
    }
}
