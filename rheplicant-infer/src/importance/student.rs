//! The heavy-tailed proposal around a peak.

use std::f64::consts::PI;

use rheplicant::Stream;
use rheplicant::slices::{dot, log_sum_exp, pick};

use crate::Factor;
use crate::nuts::Origin;
use crate::prior::ln_gamma;

/// The degrees of freedom, and how many times the peak's covariance the scale matrix is.
const DF: f64 = 5.0;
const WIDENING: f64 = 2.5;

/// An equal mixture of Student's t around some origins.
pub(crate) struct Student<'a> {
    origins: &'a [Origin],
    /// The log density of each part at its own centre.
    heights: Vec<f64>,
}

impl<'a> Student<'a> {
    pub fn new(origins: &'a [Origin]) -> Self {
        let dim = origins[0].centre.len() as f64;
        let shared = ln_gamma((DF + dim) / 2.0)
            - ln_gamma(DF / 2.0)
            - 0.5 * dim * (DF * WIDENING * PI).ln()
            - (origins.len() as f64).ln();
        let height = |origin: &Origin| shared + origin.factor.as_ref().map_or(0.0, Factor::log_det);
        Self { origins, heights: origins.iter().map(height).collect() }
    }

    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let [part] = pick(stream, self.origins.len());
        let origin = &self.origins[part];
        let (mut white, mut others) = (origin.centre.clone(), [0.0; DF as usize]);
        stream.fill_normal(&mut white);
        stream.fill_normal(&mut others);
        let stretch = (WIDENING * DF / dot(&others, &others)).sqrt();
        white.iter_mut().for_each(|z| *z *= stretch);
        let mut point = white.clone();
        origin.locate(&white, &mut point);
        point
    }

    pub fn log_density(&self, point: &[f64]) -> f64 {
        let part = |(origin, height): (&Origin, &f64)| {
            let white = origin.whiten(point.to_vec());
            height
                - 0.5 * (DF + point.len() as f64) * (dot(&white, &white) / (DF * WIDENING)).ln_1p()
        };
        let parts: Vec<_> = self.origins.iter().zip(&self.heights).map(part).collect();
        log_sum_exp(&parts)
    }
}
