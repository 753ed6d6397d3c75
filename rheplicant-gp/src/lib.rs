//! Gaussian processes, alone or as priors in a twin.
//!
//! A [`Kernel`] says how smooth a process is. A [`GpPrior`] gives it to a latent of any model, and a
//! [`Regression`] fits it to values that see it directly.
//!
//! ```
//! use rheplicant_gp::{Kernel, Points, Regression};
//! use rheplicant_infer::Values;
//!
//! let points = Points::line([60.0, 61.0, 64.0, 65.0])?;
//! let gp = Regression::new(4.0 * Kernel::matern52(5.0), points, [1.0, 1.2, 1.8, 2.0], 0.05)?;
//! let gap = gp.predict(&Points::line([62.5])?, &Values::new())?;
//! assert!((gap.mean[0] - 1.5).abs() < gap.variance[0].sqrt());
//! # Ok::<(), rheplicant::Error>(())
//! ```

mod cholesky;
mod conditioned;
mod dense;
mod factor;
mod kernel;
mod markov;
mod orthogonal;
mod path;
mod points;
mod prior;
mod regression;
mod sparse;

pub use conditioned::{Conditioned, Prediction};
pub use factor::{Evidence, bare_model};
pub use kernel::Kernel;
pub use orthogonal::Orthogonal;
pub use path::Path;
pub use points::Points;
pub use prior::GpPrior;
pub use regression::{Method, Regression};

use rheplicant::{Error, Field, Result};
use rheplicant_infer::Values;

/// Hyperparameters by name, in tensor code.
type Fields = indexmap::IndexMap<String, Field>;

/// The most values in a kernel matrix: 512 MiB.
const MAX_VALUES: usize = 1 << 26;

fn fields(at: &Values) -> Fields {
    at.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect()
}

fn require_size(rows: usize, columns: usize, remedy: &str) -> Result<()> {
    if rows.saturating_mul(columns) <= MAX_VALUES {
        return Ok(());
    }
    let expected = format!("no larger than 8192 x 8192 in all; use {remedy}");
    Err(Error::shape("the matrix", format!("{rows} x {columns}"), expected))
}

fn require_finite(log_evidence: f64) -> Result<()> {
    let expected = "finite; the kernel matrix cannot be factorised, so try more noise or a `white` \
                    term, and a smoothness of at least 0.5 in a periodic Markov form";
    let error = || Error::setting("the evidence", log_evidence, expected);
    log_evidence.is_finite().then_some(()).ok_or_else(error)
}
