//! Reads a formula from text, by recursive descent.

use std::str::FromStr;
use std::sync::Arc;

use super::{Expr, Term, unit, var};
use crate::{Error, Result};

/// This bounds the depth of the tree, and so the stack that reading and evaluating it need.
const MAX_OPERATIONS: usize = 256;

impl FromStr for Expr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text, operations: 0 };
        let formula = parser.sum()?;
        if parser.rest.trim().is_empty() {
            Ok(formula)
        } else {
            Err(parser.error("expected + - * / ^ or the end"))
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    operations: usize,
}

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Result<Expr> {
        self.chain(["+", "-"], |parser| parser.chain(["*", "/"], Self::signed))
    }

    fn chain(&mut self, signs: [&str; 2], operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let mut left = operand(self)?;
        while let Some(sign) = signs.into_iter().find(|sign| self.eat(sign)) {
            left = Expr::call(sign, [left, operand(self)?]);
        }
        Ok(left)
    }

    /// A power binds tighter than a sign before it, and takes a sign after it: `-a^-b`.
    fn signed(&mut self) -> Result<Expr> {
        self.operations += 1;
        if self.operations > MAX_OPERATIONS {
            return Err(self.error(&format!(
                "a formula may have at most {MAX_OPERATIONS} terms; use a file of values"
            )));
        }
        if self.eat("-") {
            return Ok(-self.signed()?);
        }
        if self.eat("+") {
            return self.signed();
        }
        let mut base = self.atom()?;
        if self.eat("[") {
            let index = self.take(|c| c.is_ascii_digit()).parse();
            base =
                base.element(index.map_err(|_| self.error("expected an index, counted from 0"))?);
            self.expect("]")?;
        }
        Ok(if self.eat("^") || self.eat("**") { base.pow(self.signed()?) } else { base })
    }

    fn atom(&mut self) -> Result<Expr> {
        if self.eat("(") {
            let inner = self.sum()?;
            return self.expect(")").map(|()| inner);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.number();
        }
        let name = self.word();
        if name.is_empty() {
            return Err(self.error("expected a number, a name or ("));
        }
        if !self.eat("(") {
            return Ok(var(name));
        }
        let mut args = vec![self.sum()?];
        while self.eat(",") {
            args.push(self.sum()?);
        }
        self.expect(")").map(|()| Expr::call(name, args))
    }

    fn number(&mut self) -> Result<Expr> {
        let start = self.rest;
        self.take(|c| c.is_ascii_digit() || c == '.');
        if let Some(exponent) = self.rest.strip_prefix(['e', 'E']) {
            let digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
            if digits.starts_with(|c: char| c.is_ascii_digit()) {
                self.rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            }
        }
        let value: f64 = start[..start.len() - self.rest.len()]
            .parse()
            .map_err(|_| self.error("this is not a number"))?;
        let term = match self.word() {
            "" => Term::Number(value, None),
            symbol => {
                let (size, dimension) = unit(symbol)
                    .map_err(|error| self.error(&format!("{error} To multiply, write *")))?;
                Term::Number(value * size, Some(dimension))
            }
        };
        Ok(Expr(Arc::new(term)))
    }

    fn word(&mut self) -> &'a str {
        self.take(|c| c.is_alphanumeric() || c == '_')
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest.trim_start();
        self.rest = start.trim_start_matches(wanted);
        &start[..start.len() - self.rest.len()]
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.error(&format!("expected {sign}"))) }
    }

    fn error(&self, problem: &str) -> Error {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count();
        Error::Syntax {
            text: self.text.chars().take(120).collect(),
            position,
            problem: problem.into(),
        }
    }
}
