//! The root of a function of one number.

use crate::Result;

/// The root between two points, given with their values of opposite sign, to within `tolerance`.
/// It is Chandrupatla's form of Brent's method: inverse quadratic steps where they are safe, and
/// bisection elsewhere.
pub(crate) fn root(
    mut function: impl FnMut(f64) -> Result<f64>,
    [(mut a, mut fa), (mut b, mut fb)]: [(f64, f64); 2],
    tolerance: f64,
) -> Result<f64> {
    let mut share = 0.5;
    while (b - a).abs() > 2.0 * tolerance && fa != 0.0 && fb != 0.0 {
        let least = tolerance / (b - a).abs();
        let next = a + f64::clamp(share, least, 1.0 - least) * (b - a);
        let value = function(next)?;
        let (c, fc) = if (value > 0.0) == (fa > 0.0) { (a, fa) } else { (b, fb) };
        if (value > 0.0) != (fa > 0.0) {
            (b, fb) = (a, fa);
        }
        (a, fa) = (next, value);
        let (place, height) = ((a - b) / (c - b), (fa - fb) / (fc - fb));
        share = if height * height < place && (1.0 - height).powi(2) < 1.0 - place {
            fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
        } else {
            0.5
        };
    }
    Ok(if fa.abs() < fb.abs() { a } else { b })
}
