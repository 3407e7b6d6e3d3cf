//! Puts a check around each instruction that can allocate. The engine's own fuel bounds time, but
//! learns of much memory only once it is taken.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use minijinja::machinery::{Instruction, Instructions};
use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::costs::{ESCAPED, Estimator, Operation, elements, flat};
use super::environment::{GUARD, MAX_RECURSION};
use super::meter::{Meter, SCOPE_BYTES, TEXT_GROWTH, VARIABLE_BYTES, require_data};

/// The last of the engine's places for a filter that it has looked up, and its mark for none.
const CACHED: u8 = 49;
const UNCACHED: u8 = u8::MAX;
/// Of an instruction and its guard, with room to grow.
const INSTRUCTION_BYTES: usize = 128;

#[derive(Debug)]
enum Check {
    // These get a list of the instruction's operands.
    Before(Operation),
    Spread,
    Assign(String),
    // These get one value.
    Result,
    Returned,
    Captured,
    Emit,
    FilteredLoop,
    // These get nothing.
    EmitRaw(usize),
    Closure { variables: usize },
}

/// A constant of the guarded program, which no template can name.
#[derive(Debug)]
struct Guard {
    check: Check,
    /// More than 1 if the template turns on escaping.
    expansion: usize,
    meter: Arc<Mutex<Meter>>,
}

impl Object for Guard {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

/// The filter that runs a guard.
pub(super) fn run(state: &State, value: Value, guard: &Value) -> Result<Value, Error> {
    let guard: &Guard = guard.downcast_object_ref().ok_or(ErrorKind::UnknownFilter)?;
    let meter = &mut *guard.meter.lock().expect("a panic ends the rendering");
    let mut estimator = Estimator { limit: meter.limit(), measured: 0 };
    let value = guard.check(meter, &mut estimator, value)?;
    state.consume_fuel((std::mem::take(&mut meter.work) + estimator.measured / 4) as u64)?;
    Ok(value)
}

impl Guard {
    fn check(
        &self,
        meter: &mut Meter,
        estimator: &mut Estimator,
        value: Value,
    ) -> Result<Value, Error> {
        let operands = value.downcast_object_ref::<Vec<Value>>().map_or(&[][..], Vec::as_slice);
        let written = |bytes: usize| bytes.saturating_mul(TEXT_GROWTH);
        match &self.check {
            Check::Before(operation) => {
                if matches!(operation, Operation::Add)
                    && let Some(texts) = as_texts(operands)
                {
                    return self.check(meter, estimator, texts.into());
                }
                meter.ensure(estimator.peak(operation, operands).saturating_mul(self.expansion))?;
                if matches!(operation, Operation::Method(_)) {
                    // `loop.changed` keeps its arguments.
                    flat(&operands[1..]).iter().try_for_each(require_data)?;
                }
                if matches!(operation, Operation::Method(_) | Operation::Call) {
                    meter.enter_call();
                }
            }
            // Each item is on the stack, and then in the lists of the guard and of the call.
            Check::Spread => {
                let items: std::num::Saturating<usize> = operands.iter().map(elements).sum();
                meter.hold_on_stack(items.0.saturating_mul(4))?;
            }
            Check::Assign(name) => {
                require_data(&operands[0])?;
                let namespace = operands[1].as_object();
                if namespace.is_some_and(|it| it.get_value_by_str(name).is_none()) {
                    meter.hold(VARIABLE_BYTES + name.len())?;
                }
            }
            Check::Result => return meter.count(value),
            Check::Returned => {
                meter.leave_call();
                return meter.count(value);
            }
            Check::Captured => {
                meter.release_in_call(written(value.as_str().map_or(0, str::len)));
                return meter.count(value);
            }
            Check::Emit => {
                let length = estimator.printed(&value).0.saturating_mul(self.expansion);
                meter.hold_in_call(written(length))?;
            }
            Check::FilteredLoop => meter.hold_on_stack(elements(&value).0)?,
            Check::EmitRaw(length) => meter.hold_in_call(written(*length))?,
            Check::Closure { variables } => {
                meter.hold(SCOPE_BYTES + variables * VARIABLE_BYTES)?;
                meter.outlive_calls();
            }
        }
        Ok(value)
    }
}

/// A text and a scalar, as two texts. Jinja refuses to add them, but llama-server does not, and
/// templates have come to rely on it.
fn as_texts(operands: &[Value]) -> Option<Vec<Value>> {
    let is_text = |value: &Value| value.as_str().is_some();
    let text = |value: &Value| match value.kind() {
        ValueKind::String => Some(value.clone()),
        ValueKind::Undefined | ValueKind::None => Some("".into()),
        ValueKind::Number | ValueKind::Bool => Some(value.to_string().into()),
        _ => None,
    };
    let [left, right] = operands else { return None };
    (is_text(left) != is_text(right)).then(|| operands.iter().map(text).collect())?
}

/// `program`, with guards that keep it within `meter`.
pub(super) fn guarded<'a>(
    program: &Instructions<'a>,
    mut meter: Meter,
) -> Result<Instructions<'a>, Error> {
    let all = || (0..).map_while(|index| program.get(index));
    let name = |it: &Instruction<'a>| {
        if let Instruction::StoreLocal(name) = it { Some(*name) } else { None }
    };
    let variables = all().filter_map(name).collect::<HashSet<_>>().len();
    meter.hold(MAX_RECURSION * variables * VARIABLE_BYTES)?;
    let escapes = all().any(|it| matches!(it, Instruction::PushAutoEscape));
    let mut writer = Writer {
        program: Instructions::new(program.name(), program.source()),
        line: 0,
        variables,
        expansion: if escapes { ESCAPED } else { 1 },
        meter: Arc::new(Mutex::new(meter)),
        length: 0,
    };
    let mut places = Vec::new();
    for (index, instruction) in (0..).zip(all()) {
        places.push(writer.length);
        writer.line = program.get_line(index).unwrap_or(0) as u16;
        writer.add_guarded(instruction.clone());
    }
    places.push(writer.length);
    for index in 0..writer.length {
        if let Some(
            Instruction::Iterate(target)
            | Instruction::Jump(target)
            | Instruction::JumpIfFalse(target)
            | Instruction::JumpIfFalseOrPop(target)
            | Instruction::JumpIfTrueOrPop(target)
            | Instruction::BuildMacro(_, target, _),
        ) = writer.program.get_mut(index)
        {
            *target = places[*target as usize];
        }
    }
    let bytes = writer.length as usize * INSTRUCTION_BYTES;
    writer.meter.lock().expect("nothing has run").hold(bytes)?;
    Ok(writer.program)
}

struct Writer<'a> {
    program: Instructions<'a>,
    length: u32,
    line: u16,
    variables: usize,
    expansion: usize,
    meter: Arc<Mutex<Meter>>,
}

impl<'a> Writer<'a> {
    /// No arm is a wildcard, so that an instruction that the engine gains must be judged.
    fn add_guarded(&mut self, mut instruction: Instruction<'a>) {
        use Instruction as I;
        let operands = |count: Option<u16>| count.map(usize::from);
        if let I::ApplyFilter(_, _, place @ CACHED) = &mut instruction {
            *place = UNCACHED;
        }
        let mut before = |operation, count, after| {
            self.check_operands(Check::Before(operation), count);
            after
        };
        #[rustfmt::skip]
        let after = match instruction {
            I::Add => before(Operation::Add, Some(2), Some(Check::Result)),
            I::Mul => before(Operation::Multiply, Some(2), Some(Check::Result)),
            I::StringConcat => before(Operation::Concatenate, Some(2), Some(Check::Result)),
            I::Slice => before(Operation::Slice, Some(4), Some(Check::Result)),
            I::In | I::CompareAndPreserve(_) => before(Operation::Contains, Some(2), None),
            I::ApplyFilter(name, count, _) => {
                before(Operation::Filter(name.into()), operands(count), Some(Check::Result))
            }
            I::CallMethod(name, count) => {
                before(Operation::Method(name.into()), operands(count), Some(Check::Returned))
            }
            I::CallFunction(_, count) | I::CallObject(count) => {
                before(Operation::Call, operands(count), Some(Check::Returned))
            }
            I::BuildList(_) | I::BuildMap(_) | I::BuildTuple(_) => Some(Check::Result),
            I::EndCapture => Some(Check::Captured),
            I::UnpackLists(count) | I::MergeKwargs(count) => {
                self.check_operands(Check::Spread, Some(count));
                None
            }
            I::SetAttr(name) => { self.check_operands(Check::Assign(name.into()), Some(2)); None }
            I::Emit => { self.check_top(Check::Emit); None }
            // A loop with no variables gathers the items that pass its condition.
            I::PushLoop(0) => { self.check_top(Check::FilteredLoop); None }
            I::EmitRaw(text) => { self.check(Check::EmitRaw(text.len())); None }
            I::BuildMacro(..) => { self.check(Check::Closure { variables: self.variables }); None }
            I::StoreLocal(_) | I::Lookup(_) | I::GetAttr(_) | I::GetItem | I::LoadConst(_)
            | I::BuildKwargs(_) | I::UnpackList(_) | I::Sub | I::Div | I::IntDiv | I::Rem | I::Pow
            | I::Neg | I::Eq | I::Ne | I::Gt | I::Gte | I::Lt | I::Lte | I::Not | I::PerformTest(..)
            | I::PushLoop(_) | I::PushWith | I::Iterate(_) | I::PushDidNotIterate | I::PopFrame
            | I::PopLoopFrame | I::Jump(_) | I::JumpIfFalse(_) | I::JumpIfFalseOrPop(_)
            | I::JumpIfTrueOrPop(_) | I::PushAutoEscape | I::PopAutoEscape | I::BeginCapture(_)
            | I::DupTop | I::DiscardTop | I::FastRecurse | I::Swap | I::Return | I::IsUndefined
            | I::Enclose(_) | I::GetClosure => None,
        };
        self.add(instruction);
        if let Some(after) = after {
            self.check_top(after);
        }
    }

    /// With no `count`, it is on top of the operands.
    fn check_operands(&mut self, check: Check, count: Option<usize>) {
        self.add(Instruction::BuildList(count));
        self.check_top(check);
        self.add(Instruction::UnpackLists(1));
        if count.is_some() {
            self.add(Instruction::DiscardTop);
        }
    }

    fn check(&mut self, check: Check) {
        self.add(Instruction::LoadConst(Value::from(())));
        self.check_top(check);
        self.add(Instruction::DiscardTop);
    }

    fn check_top(&mut self, check: Check) {
        let guard = Guard { check, expansion: self.expansion, meter: self.meter.clone() };
        self.add(Instruction::LoadConst(Value::from_object(guard)));
        self.add(Instruction::ApplyFilter(GUARD, Some(2), CACHED));
    }

    fn add(&mut self, instruction: Instruction<'a>) {
        self.length = self.program.add_with_line(instruction, self.line) + 1;
    }
}
