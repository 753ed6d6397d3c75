//! One member's step up the evidence lower bound, in tensor code.

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Batch, Execution, Field, Key, Result, math};
use rheplicant_compile::Port;

use super::guide::{Family, Guide};
use crate::latent::dimension;
use crate::rows::{self, choose, is_finite, join, next_key, split};
use crate::stepper::Step;
use crate::{Adam, Function};

/// The places in a member's state of: its averaged parameters; the mean gradient by its centre and
/// scales, and the mean square of that; and the sum of its losses and the count of those left out.
pub(super) const AVERAGE: usize = 3;
pub(super) const DRIFT: usize = 4;
pub(super) const TALLY: usize = 6;

#[derive(Clone)]
pub(super) struct Ascent {
    family: Family,
    /// From the parameters, the noise and the target's gradients to the gradient of the loss.
    gradient: Function,
    adam: Adam,
    particles: usize,
    entropy_weight: f64,
    /// The steps before averaging begins.
    settling: usize,
}

impl Ascent {
    pub fn new(
        family: Family,
        adam: Adam,
        [particles, settling]: [usize; 2],
        entropy_weight: f64,
        execution: &Execution,
    ) -> crate::Result<Self> {
        let (own, count) = (family.clone(), family.parts.len());
        let draws = [particles, family.parts[0].shape[1]];
        let ports = family.parts.iter().map(|part| part.shape).chain([draws; 2]).map(Port::hot);
        // This has the loss's gradient, less the score term, which is only noise (Roeder et al. 2017).
        let surrogate = Function::new(ports.collect(), execution, move |inputs, device| {
            let (parts, noise) = (&inputs[..count], &inputs[count]);
            let mut gain = own.draw(parts, noise, device)? * inputs[count + 1].clone();
            if own.guide != Guide::Point {
                let score = math::stop_gradient(own.score(parts, noise));
                gain = gain + own.offset(parts, noise) * score * entropy_weight;
            }
            Ok(vec![gain.sum().reshape([1, 1]) * (-1.0 / particles as f64)])
        })?;
        let gradient = surrogate.gradient(&(0..count).collect::<Vec<_>>())?;
        Ok(Self { family, gradient, adam, particles, entropy_weight, settling })
    }

    /// The state of members with these parameters, a row for each.
    pub fn start(&self, parameters: Array, key: Key) -> Vec<Batch> {
        let [members, size] = parameters.shape();
        let zeros = |width| Batch::from(Array::full([members, width], 0.0));
        let (first, drift) = (Batch::from(parameters), zeros(self.watched()));
        let (moment, keys) = (zeros(size), rows::keys(key, members));
        vec![
            first.clone(),
            moment.clone(),
            moment,
            first,
            drift.clone(),
            drift,
            zeros(2),
            zeros(1),
            keys,
        ]
    }

    /// The parameters whose gradient is watched for drift: the centre and the scales.
    fn watched(&self) -> usize {
        dimension(&self.family.parts[..self.family.parts.len().min(2)])
    }
}

impl Step for Ascent {
    fn propose(&self, state: &[Tensor<2>], device: &Device) -> Result<Vec<Tensor<2>>> {
        let parts = split(&state[0], &self.family.parts);
        // Opposite pairs cancel the noise in the centre's gradient, exactly for a Gaussian target.
        let shape = [self.particles.div_ceil(2), parts[0].dims()[1]];
        let half = Key::from_tensor(&state[state.len() - 1])?.normal(shape, device);
        let noise = Tensor::cat(vec![half.clone(), -half], 0).narrow(0, 0, self.particles);
        Ok(vec![self.family.draw(&parts, &noise, device)?, noise])
    }

    fn finish(
        &self,
        state: &[Tensor<2>],
        handed: &[Tensor<2>],
        [log_density, gradients]: [Tensor<2>; 2],
        device: &Device,
    ) -> Result<Vec<Tensor<2>>> {
        let [parameters, mean, square, average, drift, drift_square, tally, taken, key] = state
        else {
            unreachable!("`start` makes the state")
        };
        let (parts, noise) = (split(parameters, &self.family.parts), &handed[0]);
        let own = self.family.log_density(&parts, noise) * self.entropy_weight;
        let loss = (own - log_density).sum_dim(0) * (1.0 / self.particles as f64);
        let found =
            self.gradient.call(&[parts, vec![noise.clone(), gradients]].concat(), device)?;
        let mut gradient = join(found.into_iter().skip(1));
        let norm = (gradient.clone() * gradient.clone()).sum_dim(1).sqrt();
        let sound = is_finite(&(loss.clone() + norm.clone()));
        let watched = gradient.clone().narrow(1, 0, self.watched());
        if self.family.guide == Guide::Point {
            // Norms of 1e11 occur at draws from the prior, and Adam would remember them for long.
            gradient = gradient / math::clamp(norm, 1.0, f64::INFINITY);
        }
        let field = |x: &Tensor<2>| Field::from(x.clone());
        let (moved, [new_mean, new_square]) = self.adam.step(
            &field(parameters),
            &gradient.into(),
            [mean, square].map(field),
            &field(taken),
        );
        let share =
            math::clamp(taken.clone() + (1.0 - self.settling as f64), 1.0, f64::INFINITY).recip();
        let blend =
            |old: &Tensor<2>, new: Tensor<2>| old.clone() + (new - old.clone()) * share.clone();
        let changed = [
            moved.tensor(),
            new_mean.tensor(),
            new_square.tensor(),
            blend(average, parameters.clone()),
            blend(drift, watched.clone()),
            blend(drift_square, watched.clone() * watched),
        ];
        // A step that is not finite changes nothing, and is counted.
        let (zero, one) = (loss.zeros_like(), loss.ones_like());
        let counts = join([choose(&sound, &loss, &zero), choose(&sound, &zero, &one)]);
        let kept = changed.iter().zip(state).map(|(new, old)| choose(&sound, new, old));
        Ok(kept.chain([tally.clone() + counts, taken.clone() + 1.0, next_key(key)]).collect())
    }
}
