//! A summary as text for a terminal.

use std::fmt;

use super::{Statistics, Summary};

/// A latent with more elements than this shows only its first and last few.
const MAX_ROWS: usize = 12;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows =
            vec![["latent", "mean", "sd", "5%", "95%", "R-hat", "ESS"].map(String::from)];
        for (site, elements) in self.sites.iter().zip(self.latents.values()) {
            let hidden = if elements.len() > MAX_ROWS { 3..elements.len() - 3 } else { 0..0 };
            for (element, statistics) in elements.iter().enumerate() {
                if !hidden.contains(&element) {
                    rows.push(row(site.label(element).escape_debug().to_string(), statistics));
                } else if element == hidden.start {
                    rows.push(std::array::from_fn(|column| {
                        if column == 0 { format!("({} more)", hidden.len()) } else { String::new() }
                    }));
                }
            }
        }
        let widths: [usize; 7] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in &rows {
            let numbers: String = row
                .iter()
                .zip(widths)
                .skip(1)
                .map(|(cell, width)| format!("  {cell:>width$}"))
                .collect();
            writeln!(f, "{}", format!("{:1$}{numbers}", row[0], widths[0]).trim_end())?;
        }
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

fn row(label: String, s: &Statistics) -> [String; 7] {
    let fixed = |value: f64, places: usize| {
        if value.is_nan() { "-".into() } else { format!("{value:.places$}") }
    };
    let near = |value: f64| if s.sd.is_nan() { "-".into() } else { rounded(value, s.sd) };
    let mean = rounded(s.mean, if s.sd.is_nan() { s.mean * 1e-4 } else { s.sd });
    [
        label,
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
