//! Puts formulas in place of names.

use super::{Expr, Term};

impl Expr {
    /// The formula with `with(name)` in place of each name for which that gives one.
    pub fn substitute(&self, with: &impl Fn(&str) -> Option<Expr>) -> Self {
        match &*self.0 {
            Term::Name(name) => with(name).unwrap_or_else(|| self.clone()),
            Term::Call(function, args) => Self::call(
                function,
                args.iter().map(|arg| arg.substitute(with)).collect::<Vec<_>>(),
            ),
            Term::Element(inner, index) => inner.substitute(with).element(*index),
            Term::Number(..) | Term::Values(_) => self.clone(),
        }
    }
}
