//! Four posteriors of posteriordb (Magnusson et al. 2024) over unconstrained coordinates, with their
//! gradients. `peers/nuts_rs` includes this file, so both samplers time the same code.

use serde_json::Value;

pub const NAMES: [(&str, &str); 4] = [
    ("eight_schools", "eight_schools-eight_schools_noncentered"),
    ("gp_regr", "gp_pois_regr-gp_regr"),
    ("kilpisjarvi", "kilpisjarvi_mod-kilpisjarvi"),
    ("garch", "garch-garch11"),
];
/// Runs of 4 chains of 1000 draws, whose effective draws and times are added up.
pub const SEEDS: u64 = 20;

/// The log density at a point, whose gradient goes to the second argument.
pub type Density = Box<dyn Fn(&[f64], &mut [f64]) -> f64 + Send + Sync>;

/// The dimension and the density of a problem, with its data from `$RHEPLICANT_DATA`.
pub fn load(name: &str) -> Result<(usize, Density), Box<dyn std::error::Error>> {
    let folder = std::env::var("RHEPLICANT_DATA").map_err(|_| "set RHEPLICANT_DATA")?;
    let file: Value =
        serde_json::from_str(&std::fs::read_to_string(folder + "/posteriordb.json")?)?;
    let full = NAMES.iter().find(|known| known.0 == name).ok_or("there is no such posterior")?.1;
    let data = &file["posteriors"][full]["data"];
    let list =
        |key: &str| data[key].as_array().into_iter().flatten().filter_map(Value::as_f64).collect();
    let number = |key: &str| data[key].as_f64().unwrap_or(f64::NAN);
    Ok(match name {
        "eight_schools" => (10, schools(list("y"), list("sigma"))),
        "gp_regr" => (3, gp(list("x"), list("y"))),
        "kilpisjarvi" => {
            let priors =
                [["pmualpha", "psalpha"], ["pmubeta", "psbeta"]].map(|keys| keys.map(number));
            (3, line(list("x"), list("y"), priors))
        }
        _ => (4, garch(list("y"), number("sigma1"))),
    })
}

/// In `z`, `mu` and `ln tau`.
fn schools(y: Vec<f64>, sigma: Vec<f64>) -> Density {
    Box::new(move |p, g| {
        let (mu, tau) = (p[8], p[9].exp());
        let ratio = tau * tau / 25.0;
        let mut value = -mu * mu / 50.0 - ratio.ln_1p() + p[9];
        (g[8], g[9]) = (-mu / 25.0, 1.0 - 2.0 * ratio / (1.0 + ratio));
        for j in 0..8 {
            let gap = y[j] - mu - tau * p[j];
            let pull = gap / (sigma[j] * sigma[j]);
            value -= 0.5 * (p[j] * p[j] + gap * pull);
            g[j] = tau * pull - p[j];
            g[8] += pull;
            g[9] += tau * p[j] * pull;
        }
        value
    })
}

/// In the logarithms of `rho`, `alpha` and `sigma`.
fn gp(x: Vec<f64>, y: Vec<f64>) -> Density {
    const N: usize = 11;
    Box::new(move |p, g| {
        let [rho, alpha, sigma] = [0, 1, 2].map(|i| p[i].exp());
        let far = |i: usize, j: usize| ((x[i] - x[j]) / rho).powi(2);
        let row = |i| std::array::from_fn(|j| alpha * alpha * (-0.5 * far(i, j)).exp());
        let kernel: [[f64; N]; N] = std::array::from_fn(row);
        // Sweeping on every pivot leaves minus the inverse, and their product is the determinant.
        let (mut swept, mut determinant) = (kernel, 1.0);
        (0..N).for_each(|i| swept[i][i] += sigma);
        for k in 0..N {
            let (row, pivot) = (swept[k], swept[k][k]);
            for (i, own) in swept.iter_mut().enumerate() {
                let scale = row[i] / pivot;
                own.iter_mut().zip(row).for_each(|(own, other)| *own -= scale * other);
                own[k] = scale;
            }
            swept[k] = row.map(|entry| entry / pivot);
            swept[k][k] = -pivot.recip();
            determinant *= pivot;
        }
        let a = swept.map(|row| -row.iter().zip(&y).map(|(m, y)| m * y).sum::<f64>());
        g.copy_from_slice(&[25.0 - 4.0 * rho, 1.0 - alpha * alpha / 4.0, 1.0 - sigma * sigma]);
        for i in 0..N {
            for j in 0..N {
                let weighted = (a[i] * a[j] + swept[i][j]) * kernel[i][j];
                g[0] += 0.5 * weighted * far(i, j);
                g[1] += weighted;
            }
            g[2] += 0.5 * (a[i] * a[i] + swept[i][i]) * sigma;
        }
        let prior =
            25.0 * p[0] - 4.0 * rho + p[1] - alpha * alpha / 8.0 + p[2] - 0.5 * sigma * sigma;
        prior - 0.5 * (determinant.ln() + a.iter().zip(&y).map(|(a, y)| a * y).sum::<f64>())
    })
}

/// In `alpha`, `beta` and `ln sigma`.
fn line(x: Vec<f64>, y: Vec<f64>, priors: [[f64; 2]; 2]) -> Density {
    Box::new(move |p, g| {
        let (precision, others) = ((-2.0 * p[2]).exp(), y.len() as f64 - 1.0);
        let sums = x.iter().zip(&y).fold([0.0; 3], |[one, slope, squares], (x, y)| {
            let gap = y - p[0] - p[1] * x;
            [one + gap, slope + gap * x, squares + gap * gap]
        });
        let mut value = -0.5 * precision * sums[2] - others * p[2];
        g[2] = precision * sums[2] - others;
        for (i, [mean, sd]) in priors.into_iter().enumerate() {
            let z = (p[i] - mean) / sd;
            value -= 0.5 * z * z;
            g[i] = precision * sums[i] - z / sd;
        }
        value
    })
}

/// In `mu`, `ln alpha0`, and the logits of `alpha1` and of `beta1 / (1 - alpha1)`.
fn garch(y: Vec<f64>, first: f64) -> Density {
    Box::new(move |p, g| {
        let [a1, share] = [p[2], p[3]].map(|logit| (1.0 + (-logit).exp()).recip());
        let (a0, b1) = (p[1].exp(), share * (1.0 - a1));
        // The variance's derivatives by mu, alpha0, alpha1 and beta1 follow its recursion.
        let (mut variance, mut slopes, mut by, mut value) =
            (first * first, [0.0; 4], [0.0; 4], 0.0);
        for y in &y {
            let (gap, precision) = (y - p[0], variance.recip());
            value -= 0.5 * (variance.ln() + gap * gap * precision);
            let weight = 0.5 * precision * (gap * gap * precision - 1.0);
            by = std::array::from_fn(|i| by[i] + weight * slopes[i]);
            by[0] += gap * precision;
            let direct = [-2.0 * a1 * gap, 1.0, gap * gap, variance];
            slopes = std::array::from_fn(|i| direct[i] + b1 * slopes[i]);
            variance = a0 + a1 * gap * gap + b1 * variance;
        }
        g.copy_from_slice(&[
            by[0],
            by[1] * a0 + 1.0,
            (by[2] - share * by[3]) * a1 * (1.0 - a1) + 1.0 - 3.0 * a1,
            by[3] * b1 * (1.0 - share) + 1.0 - 2.0 * share,
        ]);
        value + p[1] + (a1 * (1.0 - a1) * b1 * (1.0 - share)).ln()
    })
}
