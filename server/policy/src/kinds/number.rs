//! Numeric parameters, and the one place where their limits apply.

use serde_json::Value;

use super::{
    Kind, MAX_COUNT, MAX_DECLARED_MAGNITUDE, Reading, Setting, Tokenize, expected, wrong_type,
};
use crate::flags::FlagValue;
use crate::{Limits, Mode, Parameter};

/// How much of the history a stage sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    Off,
    Last(usize),
    All,
}

impl Window {
    /// The most tokens that the window holds.
    pub fn capacity(self) -> usize {
        match self {
            Self::Off => 0,
            Self::Last(tokens) => tokens,
            Self::All => usize::MAX,
        }
    }
}

/// Which mirostat, if any, replaces the chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mirostat {
    Off,
    V1,
    V2,
}

/// A setting that is one number on the wire.
pub(crate) trait Number: Copy + 'static {
    const NUMBER_KIND: Kind;
    fn from_wire(number: f64) -> Self;
    fn to_wire(self) -> f64;
}

impl Number for f32 {
    const NUMBER_KIND: Kind = Kind::Number;

    fn from_wire(number: f64) -> Self {
        number as f32
    }

    fn to_wire(self) -> f64 {
        self.into()
    }
}

impl Number for usize {
    const NUMBER_KIND: Kind = Kind::Integer;

    fn from_wire(number: f64) -> Self {
        number as usize
    }

    fn to_wire(self) -> f64 {
        self as f64
    }
}

impl Number for Mirostat {
    const NUMBER_KIND: Kind = Kind::Integer;

    fn from_wire(number: f64) -> Self {
        [Self::Off, Self::V1, Self::V2][(number as usize).min(2)]
    }

    fn to_wire(self) -> f64 {
        f64::from(self as u8)
    }
}

/// A request cannot say -1, so it spells the whole history as the largest window.
impl Number for Window {
    const NUMBER_KIND: Kind = Kind::Window;

    fn from_wire(number: f64) -> Self {
        match number {
            0.0 => Self::Off,
            -1.0 | MAX_COUNT => Self::All,
            _ => Self::Last(number as usize),
        }
    }

    fn to_wire(self) -> f64 {
        (self.capacity() as f64).min(MAX_COUNT)
    }
}

impl<T: Number> Setting for T {
    const KIND: Kind = T::NUMBER_KIND;

    fn from_request(value: &Value, row: &Parameter) -> Reading<Option<Self>> {
        let number = match (T::KIND, value.as_f64()) {
            (Kind::Number, Some(number)) => number,
            _ => f64::from(request_count(value)?),
        };
        Ok(limit(number, row)?.map(T::from_wire))
    }

    fn from_declaration(value: &Value, row: &Parameter) -> Reading<Self> {
        let whole = T::KIND != Kind::Number;
        let number = (value.as_f64().filter(|number| !whole || number.fract() == 0.0))
            .ok_or_else(|| expected(if whole { "a whole number" } else { "a number" }, value))?;
        let (low, high) = declared_bounds(row);
        if row.limits == Limits::Positive && number <= 0.0 {
            return Err(format!("must be above 0, but is {value}"));
        }
        if !(low..=high).contains(&number) {
            let hint = if T::KIND == Kind::Window { " (-1 is the whole history)" } else { "" };
            return Err(format!("must be from {low} to {high}{hint}, but is {value}"));
        }
        Ok(T::from_wire(number))
    }

    fn from_flag(flag: FlagValue, _: Option<&Self>, row: &Parameter) -> Reading<Option<Self>> {
        let whole = T::KIND != Kind::Number;
        let number = (flag.raw.trim().parse::<f64>().ok())
            .filter(|number| !whole || number.fract() == 0.0)
            .ok_or_else(|| {
                let what = if whole { "a whole number" } else { "a number such as 0.5" };
                format!("expected {what}, but got {:?}", flag.raw)
            })?;
        if T::KIND == Kind::Window && number < 0.0 {
            return match flag.mode {
                Mode::Offline if number == -1.0 => Ok(Some(T::from_wire(number))),
                Mode::Offline => Err(format!(
                    "must be a number of tokens, or -1 for the whole history, but got {number}"
                )),
                Mode::Server => Err(format!(
                    "the server takes no negative window, but got {number}; for the whole \
                     history pass {MAX_COUNT}, or declare -1 in a policy"
                )),
            };
        }
        Ok(limit(number, row)?.map(T::from_wire))
    }

    fn to_declaration(&self) -> Value {
        match (T::KIND, self.to_wire()) {
            (Kind::Number, number) => as_written(number as f32).into(),
            (Kind::Window, MAX_COUNT) => (-1).into(),
            (_, number) => (number as i64).into(),
        }
    }

    fn to_request(&self, _: &Parameter) -> Value {
        match T::KIND {
            Kind::Window => (self.to_wire() as i64).into(),
            _ => self.to_declaration(),
        }
    }

    fn echo(&self, row: &Parameter, _: Tokenize) -> Value {
        match T::KIND {
            Kind::Number => self.to_wire().into(),
            _ => self.to_request(row),
        }
    }

    fn check(&self, row: &Parameter) -> Reading<()> {
        let number = self.to_wire();
        if limit(number, row)? == Some(number) {
            return Ok(());
        }
        Err(format!("{number} is out of range"))
    }
}

/// Casts as llama-server does: fractions truncate, and booleans count as 0 or 1.
pub(super) fn request_integer(value: &Value) -> Reading<i128> {
    (value.as_number().and_then(serde_json::Number::as_i128))
        .or_else(|| value.as_f64().map(|number| (number as i64).into()))
        .or_else(|| value.as_bool().map(i128::from))
        .ok_or_else(|| wrong_type("number", value))
}

/// A number beyond 32 bits counts as the nearest that fits, as clients send such ones for "no limit".
pub(super) fn request_count(value: &Value) -> Reading<i32> {
    Ok(request_integer(value)?.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

/// The shortest decimal that reads back as `number`: 0.7, where widening gives 0.699999988.
pub(super) fn as_written(number: f32) -> f64 {
    let shortest = number.to_string().parse::<f64>().ok();
    shortest.filter(|&short| short as f32 == number).unwrap_or(number.into())
}

/// Applies a row's limits leniently, at the precision that the value is kept in.
fn limit(number: f64, row: &Parameter) -> Reading<Option<f64>> {
    let float = row.kind() == Kind::Number;
    let stored = |number: f64| if float { f64::from(number as f32) } else { number };
    let number = stored(number);
    if !number.is_finite() {
        return Err(format!("Value must be finite, but got {number}"));
    }
    match row.limits {
        Limits::Clamp(low, high) => Ok(Some(number.clamp(stored(low), stored(high)))),
        Limits::Refuse(low, high) if !(stored(low)..=stored(high)).contains(&number) => {
            let digits = if float { 6 } else { 0 };
            Err(format!(
                "Value must be between {low:.digits$} <= value <= {high:.digits$}, \
                 but got {number:.digits$}"
            ))
        }
        Limits::Positive if number <= 0.0 => {
            Err(format!("Value must be greater than 0, but got {}", number as f32))
        }
        Limits::DefaultBelow(low) if number < low => Ok(None),
        _ => Ok(Some(number)),
    }
}

/// The least and the greatest value that a declaration may give.
pub(crate) fn declared_bounds(row: &Parameter) -> (f64, f64) {
    let (low, high) = match row.limits {
        Limits::Clamp(low, high) | Limits::Refuse(low, high) => (low, high),
        Limits::Positive => (0.0, f64::INFINITY),
        Limits::DefaultBelow(low) => (low, f64::INFINITY),
        Limits::None | Limits::Items(_) => (f64::NEG_INFINITY, f64::INFINITY),
    };
    match row.kind() {
        Kind::Number => (low.max(-MAX_DECLARED_MAGNITUDE), high.min(MAX_DECLARED_MAGNITUDE)),
        Kind::Window => (-1.0, high),
        Kind::Seed => (-1.0, u32::MAX.into()),
        _ => (low, high),
    }
}
