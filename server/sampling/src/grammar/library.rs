//! Hands a grammar to llguidance.

use llguidance::api::GrammarInit;
use llguidance::derivre::RegexAst;
use llguidance::earley::lexerspec::LexerSpec;
use llguidance::earley::{Grammar, ParamExpr, SymIdx, SymbolProps};

use super::cfg::{Cfg, Definition, Symbol};
use super::regex::Translation;

/// The part of `cfg` that its start leads to. `tokens` is how many the library knows.
pub(super) fn translate(cfg: &Cfg, tokens: u32, fuel: usize) -> anyhow::Result<GrammarInit> {
    let (mut grammar, mut lexer) = (Grammar::new(None), LexerSpec::new()?);
    lexer.setup_lexeme_class(RegexAst::NoMatch)?;
    let mut regexes = Translation::new(&cfg.regexes, fuel);
    let (mut ids, mut pending) = (vec![None; cfg.definitions.len()], Vec::new());
    let mut id_of = |symbol: Symbol, grammar: &mut Grammar, pending: &mut Vec<_>| -> SymIdx {
        *ids[symbol.0].get_or_insert_with(|| {
            let definition = &cfg.definitions[symbol.0];
            let parametric = matches!(definition, Definition::Rule { has_state: true, .. });
            let is_start = symbol == Cfg::START;
            let props = SymbolProps { parametric, is_start, ..SymbolProps::default() };
            let id = grammar.fresh_symbol_ext(&symbol.0.to_string(), props);
            pending.push((id, definition));
            id
        })
    };
    id_of(Cfg::START, &mut grammar, &mut pending);
    while let Some((id, definition)) = pending.pop() {
        let lexeme = match definition {
            Definition::Lexeme(rx) => {
                let rx = RegexAst::ExprRef(regexes.of(*rx, &mut lexer.regex_builder)?);
                lexer.add_greedy_lexeme(String::new(), rx, false, None, usize::MAX)?
            }
            &Definition::Token { id, negated } => {
                let others = id.checked_sub(1).map(|last| 0..=last).into_iter();
                let ranges = if negated {
                    others.chain([id + 1..=tokens - 1]).collect()
                } else {
                    vec![id..=id]
                };
                lexer.add_special_token(String::new(), ranges)?
            }
            Definition::Rule { productions, .. } => {
                for production in productions {
                    let symbols = production.symbols.iter();
                    let symbols =
                        symbols.map(|&it| (id_of(it, &mut grammar, &mut pending), ParamExpr::Null));
                    let mut symbols: Vec<_> = symbols.collect();
                    if let Some((_, state)) = symbols.last_mut() {
                        state.clone_from(&production.state);
                    }
                    grammar.add_rule_ext(id, production.condition.clone(), symbols)?;
                }
                continue;
            }
        };
        grammar.make_terminal(id, lexeme, &lexer)?;
    }
    Ok(GrammarInit::Internal(grammar, lexer))
}
