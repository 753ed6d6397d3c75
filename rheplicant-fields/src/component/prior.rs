//! A component as the prior of a latent.

use std::f64::consts::TAU;

use rheplicant::{Expr, Field, Result, Shape};
use rheplicant_infer::{FieldPrior, Latent};

use super::{Colouring, Component};
use crate::error::require;

impl Component {
    fn colouring(&self) -> Result<&Colouring> {
        let made = self.colouring.get_or_init(|| Colouring::new(&self.structure));
        made.as_ref().map_err(|error| error.clone().in_model())
    }

    /// The map of a field of unit variance, for the arguments after the mean and the sd.
    fn map(&self, field: &Field, args: &[Field], back: bool) -> Result<Field> {
        let row = field.expand(self.shape).tensor().reshape([1, self.structure.size()]).into();
        Ok(self.colouring()?.apply(&row, &args[2..], back)?.tensor().reshape(self.shape).into())
    }

    /// Refuses a mean, an sd and parameters that make no field. Returns all but the mean.
    pub(crate) fn numbers(&self, args: &[Field]) -> Result<Vec<f64>> {
        require_mean(&args[0], self.shape)?;
        let number = |arg: &Field| {
            let name = "each argument of the prior but its mean";
            require(arg.shape() == [1, 1], name, arg.describe(), "one number")?;
            Ok(arg.to_array()?.at(0, 0))
        };
        let numbers = args[1..].iter().map(number).collect::<Result<Vec<_>>>()?;
        rheplicant::Error::require_positive("sd", numbers[0])?;
        self.structure.check(&numbers[1..]).map(|()| numbers)
    }
}

pub(crate) fn require_mean(mean: &Field, shape @ [rows, columns]: Shape) -> Result<()> {
    let fits = (0..2).all(|axis| [1, shape[axis]].contains(&mean.shape()[axis]));
    require(fits, "the mean", mean.describe(), format!("one number, or {rows} x {columns}"))?;
    let bad = mean.to_array()?.values().iter().copied().find(|value| !value.is_finite());
    require(bad.is_none(), "the mean", bad.unwrap_or(0.0), "finite")
}

impl FieldPrior for Component {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn args(&self) -> Vec<Expr> {
        [vec![self.mean.clone(), self.sd.clone()], self.structure.parameters()].concat()
    }

    fn colour(&self, standard: &Field, args: &[Field]) -> Result<Field> {
        Ok(&args[0] + &args[1] * self.map(standard, args, false)?)
    }

    fn whiten(&self, field: &Field, args: &[Field]) -> Result<Field> {
        self.map(&((field - &args[0]) / &args[1]), args, true)
    }

    fn log_det(&self, _standard: &Field, args: &[Field]) -> Result<Field> {
        let colouring = self.colouring()?;
        // The coordinates that a constraint leaves unused must not count in the field's density.
        let unused = 0.5 * TAU.ln() * (self.structure.size() - colouring.rank()) as f64;
        Ok(colouring.log_det(&args[2..]) + args[1].ln() * colouring.rank() as f64 - unused)
    }

    fn check(&self, args: &[Field]) -> Result<Vec<String>> {
        self.numbers(args)?;
        self.colouring().map(|_| Vec::new())
    }
}

impl From<Component> for Latent {
    fn from(component: Component) -> Self {
        Self::field(component)
    }
}
