//! `prior = { kind = "gp", kernel = "..." }`.

use rheplicant::{Axis, Dimension, Expr};
use rheplicant_gp::{GpPrior, Kernel};
use rheplicant_infer::Latent;

use super::document::{Item, Value};
use super::field_prior::Place;
use super::values::unit_problem;
use crate::failure::Result;

pub fn read(item: &Item, place: &Place) -> Result<Latent> {
    item.keys(&["kind", "kernel", "mean", "scale"])?;
    let (text, grid) = (item.require("kernel")?, place.grid);
    let ([samples, channels], is_table) = (grid.shape(), matches!(text.value, Value::Table(_)));
    let (prior, axis) = match place.shape {
        _ if is_table => {
            let [time, freq] = [("time", Axis::Time), ("freq", Axis::Freq)]
                .map(|(key, axis)| kernel(text.keys(&["time", "freq"])?.require(key)?, axis));
            (GpPrior::waterfall(time?, freq?, grid), Axis::Freq)
        }
        Some([1, len]) if len == channels && len > 1 => {
            (GpPrior::along(Axis::Freq, kernel(text, Axis::Freq)?, grid), Axis::Freq)
        }
        Some([len, 1]) if len == samples && len > 1 => {
            (GpPrior::along(Axis::Time, kernel(text, Axis::Time)?, grid), Axis::Time)
        }
        Some(shape) if shape == grid.shape() && samples > 1 => {
            return Err(text.expected("{ time = \"...\", freq = \"...\" } for a waterfall"));
        }
        _ => {
            return Err(item.error(
                "a Gaussian process needs a latent with a value for each channel or sample; give \
                 the parameter a profile such as \"250 + 0*x\", or the latent size = \"freq\" or \
                 \"time\"",
            ));
        }
    };
    let profile = |key: &str, unit: Option<Option<Dimension>>| {
        item.optional(key, |value| -> Result<Expr> {
            if let Value::List(_) | Value::Table(_) = value.value {
                return Ok(value.field(grid, unit.flatten(), axis)?.into());
            }
            let formula = value.formula()?;
            let problem = unit.and_then(|unit| unit_problem(&formula, unit));
            problem.map_or(Ok(formula), |problem| Err(value.error(problem)))
        })
    };
    let prior = profile("mean", place.unit)?.into_iter().fold(prior, GpPrior::mean);
    Ok(profile("scale", None)?.into_iter().fold(prior, GpPrior::scale).into())
}

fn kernel(item: &Item, axis: Axis) -> Result<Kernel> {
    let kernel: Kernel = item.blame(item.text()?.parse())?;
    let unit = if axis == Axis::Time { Dimension::Time } else { Dimension::Frequency };
    match kernel.lengths().into_iter().find_map(|length| unit_problem(length, Some(unit))) {
        Some(problem) => Err(item.error(format!("a length in this kernel: {problem}"))),
        None => Ok(kernel),
    }
}
