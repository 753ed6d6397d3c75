//! The Jeffreys prior: `ln p = ln det F / 2`, with `F` the Fisher information of some latents.

use burn::tensor::Device;
use rheplicant::{Array, Field};

use super::space::Fields;
use super::{Joint, Model};
use crate::error::require;
use crate::likelihood::Scale;
use crate::{Error, Function, Identifiability, Result, Values};

/// The program grows as the square of the number of unknowns.
const MAX_UNKNOWNS: usize = 16;

#[derive(Clone)]
pub(crate) struct Jeffreys {
    pub block: Vec<usize>,
    /// A square root of `F`, applied to a vector.
    root: Function,
}

impl Jeffreys {
    pub fn new(model: &Model, names: &[&str], allow_inferred_noise: bool) -> Result<Self> {
        let (block, name) = (model.indices(names)?, "the Jeffreys prior");
        let count = model.positions(&block).len();
        require(
            count <= MAX_UNKNOWNS,
            name,
            format!("over {count} unknowns"),
            &format!("over at most {MAX_UNKNOWNS}"),
        )?;
        let with_own: Vec<_> = block
            .iter()
            .copied()
            .filter(|&index| {
                model.joint.space.priors[index].is_some() || model.joint.space.is_penalised(index)
            })
            .collect();
        require(
            with_own.is_empty(),
            name,
            format!("a second prior on {}", model.names(&with_own)),
            "the only one; remove the other",
        )?;
        let allowed =
            allow_inferred_noise || !matches!(model.joint.likelihood.scale, Scale::Formula(_));
        let effect = format!(
            "used with an inferred noise level, whose posterior it multiplies by sigma^-{count}"
        );
        require(allowed, name, effect, "allowed to do so explicitly, or used with known noise")?;
        let compiled = model.joint.predict.linearity(0, &[]).is_some();
        require(
            compiled,
            name,
            "on a model that runs op by op",
            "on one that compiles, since it needs second derivatives",
        )?;
        let report = model.identifiability(names, &Values::new(), Identifiability::RTOL)?;
        if report.nullity() > 0 {
            return Err(Error::Degenerate(report.to_string()));
        }
        Ok(Self { root: model.joint.misfit(false, true)?.pushforward(&block)?, block })
    }

    /// Gram-Schmidt gives the determinant from the columns of the root. Unlike a floor on the
    /// eigenvalues of `F`, it does not care that one latent is in kelvin and another in hertz.
    pub fn log_density(
        &self,
        joint: &Joint,
        values: &Fields,
        device: &Device,
    ) -> rheplicant::Result<Field> {
        let point: Vec<_> = values
            .values()
            .chain([&joint.precision_at(values, device)?])
            .map(Field::tensor)
            .collect();
        let sites = || self.block.iter().map(|&index| &joint.space.sites[index]);
        let (mut earlier, mut total) = (Vec::<(Field, Field)>::new(), Field::scalar(0.0));
        for moved in sites().flat_map(|site| site.range.clone()) {
            let unit = |site: &crate::Site| {
                Array::from_fn(site.shape, |i, j| {
                    f64::from(site.range.start + i * site.shape[1] + j == moved)
                })
                .to_tensor(device)
            };
            let inputs: Vec<_> = point.iter().cloned().chain(sites().map(unit)).collect();
            let column = Field::from(self.root.call(&inputs, device)?.swap_remove(0));
            let column = earlier.iter().fold(column, |column, (other, squares)| {
                &column - other * ((other * &column).sum() / squares)
            });
            let squares = column.square().sum();
            total = total + squares.ln() * 0.5;
            earlier.push((column, squares));
        }
        Ok(total)
    }
}
