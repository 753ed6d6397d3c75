//! Beams in closed form.

use std::f64::consts::{LN_2, PI};

use rayon::prelude::*;
use rheplicant::{Error, Result};

/// In metres a second.
pub(crate) const LIGHT_SPEED: f64 = 299_792_458.0;

#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Gaussian { fwhm: f64, ref_freq: f64, index: f64 },
    Dipole { length: f64, height: f64 },
}

impl Form {
    pub fn gaussian(fwhm_deg: f64, ref_freq: f64, index: f64) -> Result<Self> {
        if !(-10.0..=10.0).contains(&index) {
            return Err(Error::setting("index", index, "between -10 and 10"));
        }
        let fwhm = Error::require_positive("fwhm", fwhm_deg)?.to_radians();
        Ok(Self::Gaussian { fwhm, ref_freq: Error::require_positive("ref_freq", ref_freq)?, index })
    }

    pub fn dipole(length: f64, height: f64) -> Result<Self> {
        let length = Error::require_positive("length", length)?;
        Ok(Self::Dipole { length, height: Error::require_positive("height", height)? })
    }

    /// The full width at half power of the narrowest lobe, in radians. A dipole's is approximate.
    pub fn width(self, freq: f64) -> f64 {
        match self {
            Self::Gaussian { fwhm, ref_freq, index } => fwhm * (freq / ref_freq).powf(-index),
            Self::Dipole { length, height } => LIGHT_SPEED / freq / length.max(4.0 * height),
        }
    }

    /// Writes the power towards each (theta, phi) into the row of each frequency.
    pub fn fill<'a>(
        self,
        freq: &[f64],
        directions: &[[f64; 2]],
        rows: impl IndexedParallelIterator<Item = &'a mut [f64]>,
    ) {
        let Self::Dipole { length, height } = self else {
            return rows.zip(freq).for_each(|(row, &freq)| {
                let rate = -4.0 * LN_2 / self.width(freq).powi(2);
                for (power, [theta, _]) in row.iter_mut().zip(directions) {
                    *power = (rate * theta * theta).exp();
                }
            });
        };
        // The cosines of the angles from the wire and from the zenith.
        let cosines = directions.iter().map(|[theta, phi]| [theta.sin() * phi.cos(), theta.cos()]);
        let cosines: Vec<_> = cosines.collect();
        rows.zip(freq).for_each(|(row, &freq)| {
            let wavenumber = 2.0 * PI * freq / LIGHT_SPEED;
            let quarter = wavenumber * length / 4.0;
            for (power, &[along, up]) in row.iter_mut().zip(&cosines) {
                if up > 0.0 && along.abs() < 1.0 {
                    // cos(kL/2 along) - cos(kL/2), as a product, which keeps a short wire's digits.
                    let wire =
                        2.0 * (quarter * (1.0 + along)).sin() * (quarter * (1.0 - along)).sin();
                    let image = 2.0 * (wavenumber * height * up).sin();
                    *power = (wire * image).powi(2) / (1.0 - along * along);
                }
            }
        });
    }
}
