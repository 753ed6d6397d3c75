//! A summary as text for a terminal.

use std::fmt;

use super::{Statistics, Summary};
use crate::{Site, Values};

/// A latent with more elements than this shows only its first and last few.
const MAX_ROWS: usize = 12;

/// A table of the values at which a forecast was made, and of its standard deviations.
pub fn forecast_table(sites: &[Site], at: &Values, sd: &Values) -> String {
    let [at, sd] = [at, sd].map(|values| {
        sites.iter().flat_map(|site| values[&site.name].values()).copied().collect::<Vec<_>>()
    });
    table(sites, ["latent", "at", "sd"], |i| vec![rounded(at[i], sd[i]), rounded(sd[i], sd[i])])
}

/// `cells` gives the numbers of the element at a flat position.
fn table<const N: usize>(
    sites: &[Site],
    header: [&str; N],
    cells: impl Fn(usize) -> Vec<String>,
) -> String {
    let mut rows = vec![header.map(String::from).to_vec()];
    for site in sites {
        let len = site.range.len();
        let hidden = if len > MAX_ROWS { 3..len - 3 } else { len..len };
        let shown = |element: usize| {
            [
                vec![site.label(element).escape_debug().to_string()],
                cells(site.range.start + element),
            ]
            .concat()
        };
        rows.extend((0..hidden.start).map(shown));
        rows.extend((!hidden.is_empty()).then(|| vec![format!("({} more)", hidden.len())]));
        rows.extend((hidden.end..len).map(shown));
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &Vec<String>| {
        let numbers: String = row
            .iter()
            .zip(widths)
            .skip(1)
            .map(|(cell, width)| format!("  {cell:>width$}"))
            .collect();
        format!("{:1$}{numbers}", row[0], widths[0]).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements: Vec<_> = self.latents.values().flatten().collect();
        f.write_str(&table(
            &self.sites,
            ["latent", "mean", "sd", "5%", "95%", "R-hat", "ESS"],
            |at| row(elements[at]),
        ))?;
        match self.shape {
            [1, 1] => write!(f, "\nEngine: {}.", self.engine)?,
            [chains, draws] => write!(f, "\nEngine: {}, {chains} x {draws} draws.", self.engine)?,
        }
        if let Some(log_evidence) = self.log_evidence {
            write!(f, " Log evidence {log_evidence:.3}.")?;
        }
        if let Some(fit) = self.fit {
            write!(
                f,
                "\nResidual RMS {}. Chi-squared {:.1}",
                rounded(fit.residual_rms, fit.residual_rms),
                fit.chi2
            )?;
            match fit.dof {
                0 => write!(f, " from {} data.", fit.count)?,
                dof => {
                    write!(f, " for {dof} degrees of freedom ({:.3} each).", fit.chi2 / dof as f64)?
                }
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))?;
        write!(
            f,
            "\n{}",
            if self.converged() {
                "Converged."
            } else {
                "NOT CONVERGED. Do not use these numbers:"
            }
        )?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n- {problem}"))
    }
}

fn row(s: &Statistics) -> Vec<String> {
    let fixed = |value: f64, places: usize| {
        if value.is_nan() { "-".into() } else { format!("{value:.places$}") }
    };
    let near = |value: f64| if s.sd.is_nan() { "-".into() } else { rounded(value, s.sd) };
    let mean = rounded(s.mean, if s.sd.is_nan() { s.mean * 1e-4 } else { s.sd });
    vec![
        mean,
        near(s.sd),
        near(s.quantiles[0]),
        near(s.quantiles[2]),
        fixed(s.r_hat, 3),
        fixed(s.ess_bulk.min(s.ess_tail), 0),
    ]
}

/// `value` to the third significant figure of `scale`.
fn rounded(value: f64, scale: f64) -> String {
    let order = |x: f64| if x.is_normal() { x.abs().log10().floor() as i32 } else { 0 };
    let last = order(scale) - 2;
    if (-7..=2).contains(&last) {
        format!("{value:.0$}", (-last).max(0) as usize)
    } else {
        format!("{value:.0$e}", (order(value) - last).clamp(0, 15) as usize)
    }
}
