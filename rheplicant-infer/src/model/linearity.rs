//! Whether the prediction is linear in a group of latents, the others being fixed.

use rheplicant::slices::largest;
use rheplicant::{Array, Key};
use rheplicant_compile::Linearity;

use super::Model;
use crate::{Error, Result, Values};

/// Departures below this fraction are rounding.
const ROUNDING: f64 = 1e4 * f64::EPSILON;

impl Model {
    /// The sizes of probe that suit most models, relative to each latent's starting value.
    pub const PROBE_SCALES: [f64; 3] = [1e-3, 1.0, 1e3];

    /// Tests by probing that the prediction is jointly linear in `names`, at each of `scales`.
    ///
    /// Returns the relative departure from linearity at each scale. A probe that is large enough to
    /// saturate a digitiser fails, and the error says so.
    pub fn check_linearity(&self, names: &[&str], at: &Values, scales: &[f64]) -> Result<Vec<f64>> {
        self.probe(&self.indices(names)?, at, scales)
    }

    /// Whether the prediction is jointly linear in `names`, short of saturation.
    pub fn is_linear(&self, names: &[&str]) -> Result<bool> {
        match self.require_linear(&self.indices(names)?, &Values::new()) {
            Err(Error::NotLinear { .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Refuses a group in which the prediction is not linear. A compiled model's program shows it,
    /// and a clamp is then left to be checked at the answer. Any other model is probed.
    pub(crate) fn require_linear(&self, block: &[usize], at: &Values) -> Result<()> {
        match self.joint.predict.linearity(0, block) {
            Some(Linearity::Nonlinear) => {
                Err(Error::NotLinear { latents: self.names(block), evidence: String::new() })
            }
            Some(_) => Ok(()),
            None => self.probe(block, at, &Self::PROBE_SCALES[..2]).map(drop),
        }
    }

    fn probe(&self, block: &[usize], at: &Values, scales: &[f64]) -> Result<Vec<f64>> {
        self.joint.execution.require_f64("a test of linearity")?;
        let (sites, mut runner) = (self.sites(), self.joint.predict.runner());
        let mut origin = self.joint.space.flatten(at)?;
        block.iter().for_each(|&index| origin[sites[index].range.clone()].fill(0.0));
        let base = runner.evaluate(&[&origin])?.swap_remove(0);
        let (mut stream, mut errors, mut passed) = (Key::new(0).stream(), Vec::new(), true);
        for scale in scales {
            // An affine function takes the same step from any point: here from 0 to x and from
            // -x/2 to x/2. That needs no derivative, so it works op by op too.
            let mut probe = vec![0.0; origin.len()];
            for &index in block {
                let size = Some(largest(self.init()[index].values()))
                    .filter(|&size| size > 0.0)
                    .unwrap_or(1.0);
                probe[sites[index].range.clone()].fill_with(|| scale * size * stream.normal());
            }
            let mut along = |length: f64| -> Result<Array> {
                let point: Vec<_> = origin
                    .iter()
                    .zip(&probe)
                    .map(|(origin, probe)| origin + length * probe)
                    .collect();
                Ok(runner.evaluate(&[&point])?.swap_remove(0))
            };
            let (whole, ahead, behind) = (along(1.0)?, along(0.5)?, along(-0.5)?);
            let step: Vec<_> =
                whole.values().iter().zip(base.values()).map(|(a, b)| a - b).collect();
            let departure: Vec<_> = (0..step.len())
                .map(|i| step[i] - (ahead.values()[i] - behind.values()[i]))
                .collect();
            let (departure, floor) =
                (largest(&departure), largest(whole.values()).max(largest(base.values())));
            let error = if departure == 0.0 { 0.0 } else { departure / largest(&step) };
            passed &= departure.is_finite() && (error <= ROUNDING || departure <= ROUNDING * floor);
            errors.push(error);
        }
        if passed {
            return Ok(errors);
        }
        let found: Vec<_> = errors
            .iter()
            .zip(scales)
            .map(|(error, scale)| format!("{error:.1e} at scale {scale}"))
            .collect();
        let (latents, evidence) =
            (self.names(block), format!(" (relative departure {})", found.join(", ")));
        Err(match self.joint.predict.linearity(0, block) {
            Some(Linearity::Clamped) => {
                Error::Saturated { latents, place: format!("under the probe{evidence}") }
            }
            _ => Error::NotLinear { latents, evidence },
        })
    }
}
