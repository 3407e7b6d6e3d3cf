//! Compiles a JSON schema.
//!
//! Keywords are read as terms. The terms that one value must fit are multiplied out into cases
//! that have no alternatives. The cases that can be met make a plan, which is written as a grammar.
//! Where a case cannot be had exactly, a strict schema gets a narrower one, so that the output
//! still fits, and a lenient schema gets a wider one.

mod cases;
mod containers;
mod decimal;
mod document;
mod finisher;
mod formats;
mod keywords;
mod negation;
mod numbers;
mod options;
mod plan;
mod reader;
mod scalars;
mod strings;
mod terms;
mod writer;

use serde_json::{Value, json};

pub(super) use self::document::Document;
use self::options::Detail;
pub(super) use self::options::Options;
use self::plan::Plan;
use self::reader::Reader;
use super::cfg::{Cfg, Symbol};
use super::meter::{Fault, Meter};

/// The work for an exact `oneOf`, which leaves as much for a second try.
const STRICT_WORK: usize = 256 << 20;
/// What a lenient schema is tried at.
const DETAILS: [Detail; 4] = [Detail::Whole, Detail::To(4), Detail::To(2), Detail::To(1)];

/// The references of `schema` point into `document`. A lenient schema loses detail until it takes
/// no more work than `allowance`.
pub(super) fn compile<'a>(
    (schema, document): (&'a Value, &Document<'a>),
    options: &Options,
    allowance: usize,
    cfg: &mut Cfg,
    meter: &Meter,
) -> Result<Symbol, Fault> {
    let mut attempt = |schema: &Value, detail, work| {
        let mut reader = Reader::new(document, options, detail, &mut cfg.regexes, meter);
        (meter.within(work, || Plan::new(schema, &mut reader)), reader.has_one_of)
    };
    let is_empty = schema.as_object().is_some_and(|it| it.keys().all(|key| key == "x-guidance"));
    let plan = if is_empty && !options.is_lenient {
        attempt(&json!({"type": "object"}), Detail::Whole, STRICT_WORK).0
    } else if options.is_lenient {
        let mut plans = DETAILS.into_iter().map(|detail| attempt(schema, detail, allowance).0);
        let plan = plans.find(|plan| matches!(plan, Ok(_) | Err(Fault::Memory(_))));
        let kind = schema["type"].as_str();
        plan.unwrap_or_else(|| attempt(&json!({"type": kind}), Detail::To(0), STRICT_WORK).0)
    } else {
        let mut exact = attempt(schema, Detail::Whole, STRICT_WORK);
        if matches!(exact.0, Err(Fault::Invalid(_))) {
            exact = attempt(schema, Detail::Literal, STRICT_WORK);
        }
        match exact {
            (Err(Fault::Invalid(_) | Fault::TooLarge(_)), true) => {
                attempt(schema, Detail::OneAsAny, STRICT_WORK).0
            }
            (plan, _) => plan,
        }
    };
    meter.passing(|| writer::write(&plan?, options, cfg, meter))
}
