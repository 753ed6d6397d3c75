//! Measurements beside the main data, each with a distribution of its own.

use rheplicant::{Array, Error, Field};

use super::ModelBuilder;
use crate::Prior;

impl ModelBuilder {
    /// Adds `values`, such as counts of events or a thermometer's readings, to the likelihood. They
    /// follow `distribution`, whose arguments are formulas in the latents. This is a
    /// [factor](Self::factor) called `name`.
    pub fn measure(self, name: &str, values: impl Into<Array>, distribution: Prior) -> Self {
        let values = values.into();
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
