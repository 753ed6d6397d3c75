//! Summaries in words and rounded numbers.

use std::fmt;

use super::{Statistics, Summary};
use crate::{Site, Values};

/// A latent with more elements than this shows only its first and last few.
const MAX_ROWS: usize = 12;

/// Numbers for each element of some latents, rounded to their errors. It prints in columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// The columns' names.
    pub header: Vec<String>,
    /// Each row's latent and cells. A row that stands for elements left out has no latent.
    pub rows: Vec<(Option<String>, Vec<String>)>,
}

impl Table {
    /// The values `at` which a forecast was made, and its standard deviations. Both must hold every
    /// latent of `sites`.
    pub fn forecast(sites: &[Site], at: &Values, sd: &Values) -> Self {
        Self::new(sites, &["latent", "at", "sd"], |site, element| {
            let [at, sd] = [at, sd].map(|values| {
                values
                    .get(&site.name)
                    .and_then(|array| array.values().get(element).copied())
                    .unwrap_or(f64::NAN)
            });
            vec![rounded(at, sd), rounded(sd, sd)]
        })
    }

    /// The header, and then the cells of each row.
    pub fn cells(&self) -> Vec<Vec<String>> {
        std::iter::once(&self.header).chain(self.rows.iter().map(|row| &row.1)).cloned().collect()
    }

    fn new(sites: &[Site], header: &[&str], cells: impl Fn(&Site, usize) -> Vec<String>) -> Self {
        let mut rows = Vec::new();
        for site in sites {
            let len = site.range.len();
            let hidden = if len > MAX_ROWS { 3..len - 3 } else { len..len };
            let shown = |element: usize| {
                (
                    Some(site.name.clone()),
                    [vec![site.label(element)], cells(site, element)].concat(),
                )
            };
            rows.extend((0..hidden.start).map(shown));
            rows.extend(
                (!hidden.is_empty()).then(|| (None, vec![format!("({} more)", hidden.len())])),
            );
            rows.extend((hidden.end..len).map(shown));
        }
        Self { header: header.iter().map(|&name| name.into()).collect(), rows }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.cells();
        let width = |column: usize| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(|cell| cell.chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.header.len()).map(width).collect();
        rows.iter().try_for_each(|row| {
            let numbers: String = row
                .iter()
                .zip(&widths)
                .skip(1)
                .map(|(cell, &width)| format!("  {cell:>width$}"))
                .collect();
            writeln!(
                f,
                "{}",
                format!("{:1$}{numbers}", row[0].replace(char::is_control, " "), widths[0])
                    .trim_end()
            )
        })
    }
}

impl Summary {
    /// The main statistics of each element.
    pub fn table(&self) -> Table {
        let header = ["latent", "mean", "sd", "5%", "95%", "R-hat", "ESS"];
        Table::new(&self.sites, &header, |site, element| row(&self.latents[&site.name][element]))
    }

    /// A sentence or two on the run, and on its residuals.
    pub fn overview(&self) -> Vec<String> {
        let run = match self.shape {
            [1, 1] => format!("Engine: {}.", self.engine),
            [chains, draws] => format!("Engine: {}, {chains} x {draws} draws.", self.engine),
        };
        let error = self.log_evidence_error.map_or(String::new(), |sd| format!(" +- {sd:.3}"));
        let evidence = self
            .log_evidence
            .map_or(String::new(), |value| format!(" Log evidence {value:.3}{error}."));
        let residuals = self.fit.map(|fit| {
            let size = format!(
                "Residual RMS {}. Chi-squared {:.1}",
                rounded(fit.residual_rms, fit.residual_rms),
                fit.chi2
            );
            match fit.dof {
                0 => format!("{size} from {} data.", fit.count),
                dof => format!(
                    "{size} for {dof} degrees of freedom ({:.3} each).",
                    fit.chi2 / dof as f64
                ),
            }
        });
        std::iter::once(run + &evidence).chain(residuals).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.table())?;
        self.overview().iter().chain(&self.notes).try_for_each(|line| writeln!(f, "{line}"))?;
        f.write_str(if self.converged() {
            "Converged."
        } else {
            "NOT CONVERGED. Do not use these numbers:"
        })?;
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
    if (-10..=2).contains(&last) {
        format!("{value:.0$}", (-last).max(0) as usize)
    } else {
        format!("{value:.0$e}", (order(value) - last).clamp(0, 15) as usize)
    }
}
