//! The flags that go into `spec.pictures`.

use anyhow::{Result, anyhow, ensure};
use penstock_api::Pictures;

use super::command_line::Setting;

pub const FLAGS: [&str; 3] = ["--mmproj-auto", "--image-min-tokens", "--image-max-tokens"];
const OFF: [&str; 4] = ["off", "disabled", "false", "0"];

/// `id` is one of [`FLAGS`].
pub fn set(pictures: &mut Pictures, id: &str, setting: &Setting) -> Result<()> {
    let value = setting.values.first().map_or("", |value| value.trim());
    if id == "--mmproj-auto" {
        // To be on is not to demand pictures.
        let is_off = setting.name.starts_with("--no") || OFF.contains(&value);
        pictures.enabled = is_off.then_some(false);
        return Ok(());
    }
    let count: i32 = value.parse().map_err(|_| anyhow!("{value:?} is no whole number"))?;
    ensure!(
        count <= Pictures::MOST_TOKENS,
        "a picture takes at most {} tokens",
        Pictures::MOST_TOKENS
    );
    let is_least = id == "--image-min-tokens";
    let bound = if is_least { &mut pictures.min_tokens } else { &mut pictures.max_tokens };
    *bound = Some(count).filter(|&count| count > 0);
    Ok(())
}
