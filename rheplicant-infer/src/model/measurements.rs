//! Measurements beside the main data, each with a distribution of its own.

use rheplicant::{Array, Error, Expr, Field};

use super::binding::{Binding, Source};
use super::{Fields, Model, ModelBuilder};
use crate::Prior;

impl Model {
    /// The data that the factors bring, as text and in no order of theirs: each measurement's values,
    /// and each formula, whose data cannot be told from its model. Tensor code cannot be read.
    pub(crate) fn factor_data(&self) -> Vec<String> {
        let formula = |factor: &Binding| match &factor.source {
            Source::Formula(formula) => Some(spell(formula)),
            Source::Closure(..) => None,
        };
        let measured = self.declared.measured.iter().map(|values| format!("{:?}", values.values()));
        let mut all: Vec<_> =
            measured.chain(self.declared.factors.iter().filter_map(formula)).collect();
        all.sort_unstable();
        all
    }
}

/// A formula with its constants as plain numbers, whatever their units or storage.
fn spell(formula: &Expr) -> String {
    if let Some((function, args)) = formula.as_call() {
        return format!("{function}({})", args.iter().map(spell).collect::<Vec<_>>().join(","));
    }
    let constant = formula.eval(&Fields::new(), None).and_then(|field| field.to_array());
    constant.map_or_else(|_| format!("{formula:?}"), |array| format!("{:?}", array.values()))
}

impl ModelBuilder {
    /// Adds `values`, such as counts of events or a thermometer's readings, to the likelihood. They
    /// follow `distribution`, whose arguments are formulas in the latents. This is a
    /// [factor](Self::factor) called `name`.
    pub fn measure(mut self, name: &str, values: impl Into<Array>, distribution: Prior) -> Self {
        let values = values.into();
        self.measured.push(values.clone());
        self.factor_of(name, distribution.args().to_vec(), move |args| {
            let is_count = distribution.base.is_discrete();
            let is_valid =
                |x: &&f64| x.is_finite() && (!is_count || (**x >= 0.0 && x.fract() == 0.0));
            if let Some(value) = values.values().iter().find(|x| !is_valid(x)) {
                let expected =
                    if is_count { "a whole number that is not negative" } else { "finite" };
                return Err(Error::setting("a value", value, expected));
            }
            let shape @ [rows, columns] = values.shape();
            let fits =
                |arg: &&Field| (0..2).all(|axis| [1, shape[axis]].contains(&arg.shape()[axis]));
            if let Some(arg) = args.iter().find(|arg| !fits(arg) || rows * columns == 0) {
                let expected = format!("one number or {rows} x {columns}, as the values are");
                return Err(Error::shape(
                    "an argument of its distribution",
                    arg.describe(),
                    expected,
                ));
            }
            let distribution = distribution.applied(args.to_vec());
            distribution.check_shape(shape)?;
            Ok(distribution.likelihood(&values.clone().into()))
        })
    }
}
