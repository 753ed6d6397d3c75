//! Waterfalls simulated from draws of the latents, to hold against the real one.

use rheplicant::{Array, Key};

use crate::error::require;
use crate::{Model, Posterior, Result, Runner, Target};

/// An endless sequence of predictions, made one at a time. Take as many as you need.
pub struct Predictive<'a> {
    model: &'a Model,
    posterior: Option<&'a Posterior>,
    runner: Runner,
    key: Key,
    noisy: bool,
    taken: u64,
}

impl Model {
    /// Noiseless predictions at draws from the priors.
    pub fn prior_predictive(&self, key: Key) -> Result<Predictive<'_>> {
        self.require_no_penalty()?;
        match self.joint.space.priors.iter().position(Option::is_none) {
            Some(index) => Err(crate::Error::NoPrior(self.sites()[index].name.clone())),
            None => self.joint.space.require_proper().map(|()| self.predictive(None, key)),
        }
    }

    /// Noiseless predictions at draws taken at random from `posterior`. That may come from another
    /// model with the same latents, on another grid.
    pub fn posterior_predictive<'a>(
        &'a self,
        posterior: &'a Posterior,
        key: Key,
    ) -> Result<Predictive<'a>> {
        self.require_own(posterior).map(|()| self.predictive(Some(posterior), key))
    }

    /// Refuses a posterior of other latents.
    pub(crate) fn require_own(&self, posterior: &Posterior) -> Result<()> {
        let found = crate::error::quoted(posterior.sites().iter().map(|site| &site.name));
        let expected = format!("{}, in their shapes in this model", self.names(&self.all()));
        require(
            posterior.sites() == self.sites(),
            "the posterior's list of latents",
            found,
            &expected,
        )
    }

    fn predictive<'a>(&'a self, posterior: Option<&'a Posterior>, key: Key) -> Predictive<'a> {
        Predictive {
            model: self,
            posterior,
            runner: self.joint.predict.runner(),
            key,
            noisy: false,
            taken: 0,
        }
    }
}

impl Predictive<'_> {
    /// Adds the model's noise to each prediction, and NaN under its flags.
    pub fn with_noise(self) -> Self {
        Self { noisy: true, ..self }
    }

    /// The latents' values, as a flat vector, and the prediction.
    fn draw(&mut self) -> Result<(Vec<f64>, Array)> {
        let (model, mut stream) = (self.model, self.key.child(self.taken).stream());
        self.taken += 1;
        let values = match self.posterior {
            Some(posterior) => posterior
                .draw(
                    (stream.uniform() * posterior.shape().iter().product::<usize>() as f64)
                        as usize,
                )
                .to_vec(),
            None => model.physical_flat(&model.draw_prior(&mut stream))?,
        };
        let prediction = self.runner.evaluate(&[&values])?.swap_remove(0);
        if !self.noisy {
            return Ok((values, prediction));
        }
        let mut white = vec![0.0; prediction.values().len()];
        stream.fill_normal(&mut white);
        let (white, precision) =
            (Array::new(prediction.shape(), white)?, model.precision(&values)?);
        let noise = model
            .joint
            .likelihood
            .whitener
            .as_ref()
            .map_or(white.clone(), |whitener| whitener.colour(&white));
        let noisy = |t, n| {
            if precision.at(t, n) == 0.0 {
                f64::NAN
            } else {
                prediction.at(t, n) + noise.at(t, n) / precision.at(t, n)
            }
        };
        Ok((values, Array::from_fn(prediction.shape(), noisy)))
    }
}

impl Iterator for Predictive<'_> {
    /// The values of the latents, and the prediction.
    type Item = Result<(crate::Values, Array)>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.draw().map(|(values, prediction)| {
            (crate::latent::by_name(self.model.sites(), &values), prediction)
        }))
    }
}
