//! A context-free grammar over lexemes, which GBNF and JSON schemas both become.
//!
//! llguidance splits text into lexemes greedily and never goes back. A symbol may carry 64 bits of
//! state, which its productions test and pass on.

use std::collections::HashMap;

use llguidance::earley::{ParamCond, ParamExpr};

use super::meter::{Fault, Meter};
use super::regex::{Regexes, Rx, UNBOUNDED};

/// The library numbers symbols with 16 bits, and compares each lexeme with all before it.
const MAX_SYMBOLS: usize = 65_000;
const MAX_LEXEMES: usize = 20_000;
/// Each here, and in the library's copies as it optimizes the grammar.
const SYMBOL_BYTES: usize = 1536;
const PRODUCTION_BYTES: usize = 640;
const ITEM_BYTES: usize = 192;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Symbol(pub usize);

pub(super) enum Definition {
    Lexeme(Rx),
    /// This token, or any other.
    Token {
        id: u32,
        negated: bool,
    },
    Rule {
        productions: Vec<Production>,
        has_state: bool,
    },
}

pub(super) struct Production {
    pub condition: ParamCond,
    pub symbols: Vec<Symbol>,
    /// The state of the last symbol. No other has any.
    pub state: ParamExpr,
}

pub(super) struct Cfg {
    pub regexes: Regexes,
    pub definitions: Vec<Definition>,
    /// Whether it marks any array or object for [`super::distinct`].
    pub has_marks: bool,
    lexemes: HashMap<Rx, Symbol>,
    unpaid_bytes: usize,
}

impl Cfg {
    /// It has one rule, with no productions yet.
    pub const START: Symbol = Symbol(0);

    pub fn new() -> Self {
        let (regexes, lexemes) = (Regexes::new(), HashMap::new());
        let mut cfg =
            Self { regexes, definitions: Vec::new(), has_marks: false, lexemes, unpaid_bytes: 0 };
        cfg.rule();
        cfg
    }

    /// Charges for what has been added since the last call.
    pub fn settle(&mut self, meter: &Meter) -> Result<(), Fault> {
        if self.definitions.len() > MAX_SYMBOLS || self.lexemes.len() > MAX_LEXEMES {
            return Err(Fault::TooLarge(
                "it compiles to over 65000 symbols or 20000 lexemes; make it smaller",
            ));
        }
        self.regexes.settle(meter)?;
        meter.keep(std::mem::take(&mut self.unpaid_bytes))
    }

    /// Drops the productions that need a lexeme which matches nothing, and says whether any text is
    /// left. A rule that never ends stays, since a model may be meant to go on until its limit.
    pub fn prune(&mut self, meter: &Meter) -> Result<bool, Fault> {
        let mut is_dead = vec![false; self.definitions.len()];
        let mut has_died =
            self.lexemes.get(&Rx::NOTHING).inspect(|it| is_dead[it.0] = true).is_some();
        while std::mem::take(&mut has_died) {
            for (index, definition) in self.definitions.iter_mut().enumerate() {
                let Definition::Rule { productions, .. } = definition else { continue };
                meter.work(productions.iter().map(|it| 16 + it.symbols.len()).sum())?;
                productions.retain(|it| !it.symbols.iter().any(|symbol| is_dead[symbol.0]));
                has_died |= productions.is_empty() && !std::mem::replace(&mut is_dead[index], true);
            }
        }
        Ok(!is_dead[Self::START.0])
    }

    /// What the library keeps of it, beside its lexer's states.
    pub fn kept_bytes(&self) -> usize {
        let each = self.definitions.iter().map(|definition| match definition {
            Definition::Rule { productions, .. } => {
                productions.iter().map(|it| PRODUCTION_BYTES + it.symbols.len() * ITEM_BYTES).sum()
            }
            Definition::Lexeme(_) | Definition::Token { .. } => SYMBOL_BYTES,
        });
        each.map(|bytes: usize| (SYMBOL_BYTES + bytes) / 3).sum()
    }

    pub fn define(&mut self, definition: Definition) -> Symbol {
        self.unpaid_bytes += SYMBOL_BYTES;
        self.definitions.push(definition);
        Symbol(self.definitions.len() - 1)
    }

    pub fn lexeme(&mut self, rx: Rx) -> Symbol {
        let known = self.lexemes.get(&rx).copied();
        let symbol = known.unwrap_or_else(|| self.define(Definition::Lexeme(rx)));
        self.lexemes.insert(rx, symbol);
        symbol
    }

    pub fn rule(&mut self) -> Symbol {
        self.define(Definition::Rule { productions: Vec::new(), has_state: false })
    }

    pub fn add(&mut self, rule: Symbol, symbols: impl Into<Vec<Symbol>>) {
        self.add_if(rule, ParamCond::True, symbols, ParamExpr::Null);
    }

    pub fn add_if(
        &mut self,
        rule: Symbol,
        condition: ParamCond,
        symbols: impl Into<Vec<Symbol>>,
        state: ParamExpr,
    ) {
        let symbols = symbols.into();
        self.unpaid_bytes += PRODUCTION_BYTES + symbols.len() * ITEM_BYTES;
        if let Definition::Rule { productions, .. } = &mut self.definitions[rule.0] {
            productions.push(Production { condition, symbols, state });
        }
    }

    pub fn either(&mut self, options: impl IntoIterator<Item = Vec<Symbol>>) -> Symbol {
        let rule = self.rule();
        options.into_iter().for_each(|symbols| self.add(rule, symbols));
        rule
    }

    /// Counts are built by doubling, so that they take few symbols and parse in only one way.
    pub fn repeat(&mut self, part: Symbol, least: u32, most: u32) -> Vec<Symbol> {
        let (mut symbols, mut power, mut left) = (Vec::new(), part, least);
        while left > 0 {
            symbols.extend((left % 2 == 1).then_some(power));
            left /= 2;
            power = if left > 0 { self.either([vec![power, power]]) } else { power };
        }
        if most == UNBOUNDED {
            let any = self.either([vec![]]);
            self.add(any, [any, part]);
            symbols.push(any);
        } else if most > least {
            symbols.push(self.at_most(part, most - least));
        }
        symbols
    }

    fn at_most(&mut self, part: Symbol, most: u32) -> Symbol {
        if most == 1 {
            return self.either([vec![], vec![part]]);
        }
        if most.is_multiple_of(2) {
            let fewer = self.at_most(part, most - 1);
            return self.either([vec![], vec![part, fewer]]);
        }
        let pair = self.either([vec![part, part]]);
        let pairs = self.at_most(pair, most / 2);
        self.either([vec![pairs], vec![pairs, part]])
    }
}
