mod adapters;
mod admission;
mod declarations;
mod flags;
mod keys;
mod layers;
mod locks;
mod quota;
mod requests;
mod table;
mod tenants;

use penstock_policy::{FlagReader, Mode, Policy, PolicyError, SamplingLayer, Settings};
use serde_json::Value;

fn request(body: &Value) -> Result<SamplingLayer, PolicyError> {
    SamplingLayer::from_request(body.as_object().unwrap())
}

fn requested(body: &Value) -> Settings {
    Settings::default().with(&request(body).unwrap()).unwrap()
}

fn flags(mode: Mode, given: &[(&str, &str)]) -> Result<SamplingLayer, PolicyError> {
    let mut reader = FlagReader::new(mode);
    given.iter().try_for_each(|(flag, raw)| reader.set(flag, raw))?;
    Ok(reader.finish())
}

fn policy(text: &str) -> Policy {
    Policy::from_yaml(text).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, PolicyError>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "{message:?} lacks {part:?}");
    }
}
