//! How the latents reach a parameter of the twin, a factor or a record.

use std::sync::Arc;

use burn::tensor::Tensor;
use indexmap::IndexMap;
use rheplicant::{Expr, Field, State};

use super::Fields;

pub(crate) type Closure = dyn Fn(&[Field]) -> rheplicant::Result<Vec<Field>> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Source {
    /// One value, for every target.
    Formula(Expr),
    /// A value for each target, from these latents, or from what has taken their places.
    Closure(Vec<Expr>, Arc<Closure>),
}

#[derive(Clone)]
pub(crate) struct Binding {
    pub targets: Vec<String>,
    pub source: Source,
}

impl Binding {
    pub fn is_direct(&self, latent: &str) -> bool {
        matches!(&self.source, Source::Formula(formula) if formula.as_name() == Some(latent))
    }

    pub fn reads(&self) -> Vec<&str> {
        match &self.source {
            Source::Formula(formula) => formula.names(),
            Source::Closure(latents, _) => latents.iter().flat_map(Expr::names).collect(),
        }
    }

    pub fn formulas(&mut self) -> &mut [Expr] {
        match &mut self.source {
            Source::Formula(formula) => std::slice::from_mut(formula),
            Source::Closure(latents, _) => latents,
        }
    }

    pub fn values(
        &self,
        latents: &Fields,
        state: &State,
    ) -> rheplicant::Result<IndexMap<String, Tensor<2>>> {
        let values = match &self.source {
            Source::Formula(formula) => {
                vec![formula.eval(latents, Some(state.grid()))?; self.targets.len()]
            }
            Source::Closure(names, closure) => {
                let find = |arg: &Expr| match arg.as_name() {
                    Some(name) if !latents.contains_key(name) => {
                        Err(rheplicant::Error::unknown("latent", name, latents.keys()))
                    }
                    _ => arg.eval(latents, Some(state.grid())),
                };
                let args = names.iter().map(find).collect::<rheplicant::Result<Vec<_>>>()?;
                rheplicant_compile::stage(&self.targets.join(", "), || closure(&args))??
            }
        };
        if values.len() != self.targets.len() {
            return Err(rheplicant::Error::setting(
                "the number of values",
                values.len(),
                format!("{}, one for each target", self.targets.len()),
            ));
        }
        Ok(self
            .targets
            .iter()
            .cloned()
            .zip(values.iter().map(|value| value.to_device(state.device()).tensor()))
            .collect())
    }
}
