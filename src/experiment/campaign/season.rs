//! Simulated nights whose nuisances are drawn from their priors.

use indexmap::IndexMap;
use rheplicant::{AnyOperator, Array, Key, Operator, Simulator};
use rheplicant_infer::{Model, Values};

use crate::experiment::Experiment;
use crate::failure::Result;

pub struct Season<'a> {
    experiment: &'a Experiment,
    model: Model,
    truth: Values,
    draws: Box<dyn Iterator<Item = (u32, Values)>>,
    instrument: AnyOperator,
    /// The parameters that the nuisances set.
    paths: Vec<String>,
}

impl Experiment {
    /// `None` if every latent is global.
    pub fn season(&self) -> Result<Option<Season<'_>>> {
        if !self.has_nuisances()? {
            return Ok(None);
        }
        let model = self.bare_model()?;
        let (parts, mut truth) = (self.factorization(&model)?, model.init().clone());
        truth.extend(self.twin_values()?);
        let value = |(name, init): (&String, &Array)| {
            (name.clone(), truth.get(name).unwrap_or(init).clone())
        };
        let globals = parts.prior().init().iter().map(value).collect();
        let draws = || {
            parts
                .draw_nights(&globals, Key::new(self.seed).child(5))
                .map_err(|error| self.blame(error))
        };
        let mut moved = truth.clone();
        moved.extend(draws()?.next().unwrap_or_default());
        let [before, after] =
            [&truth, &moved].map(|at| model.twin_at(at).map_err(|error| self.locate(error)));
        let (before, after) = (before?, after?);
        let paths = before.parameters().into_keys();
        Ok(Some(Season {
            experiment: self,
            paths: paths.filter(|path| before.parameter(path) != after.parameter(path)).collect(),
            instrument: self.twin.instrument().map_err(|error| self.locate(error.into()))?.erase(),
            draws: Box::new((0..).zip(draws()?)),
            model,
            truth,
        }))
    }
}

impl Season<'_> {
    /// A row for each of `nights`, which must come in order, also from call to call.
    pub fn simulate(&mut self, nights: impl Iterator<Item = u32>) -> rheplicant::Result<Array> {
        let Experiment { state, execution, .. } = self.experiment;
        let (mut values, mut count) = (Vec::new(), 0);
        for night in nights {
            let mut at = self.truth.clone();
            at.extend(self.draws.find(|draw| draw.0 == night).unwrap_or_default().1);
            let drawn = self.model.twin_at(&at).map_err(|error| {
                rheplicant::Error::setting(
                    "a night's nuisances",
                    format!("refused ({error})"),
                    "valid",
                )
            })?;
            let value = |path: &String| {
                Ok((path.clone(), drawn.parameter(path)?.to_tensor(state.device())))
            };
            let parameters =
                self.paths.iter().map(value).collect::<rheplicant::Result<IndexMap<_, _>>>()?;
            let twin = self.instrument.bind(state.device(), &parameters)?;
            let mut simulator = Simulator::with_execution(&twin, state, execution)?;
            values.extend(simulator.run(self.experiment.night_key(night))?.values());
            count += 1;
        }
        Ok(Array::new([count, values.len() / count.max(1)], values)?)
    }
}
