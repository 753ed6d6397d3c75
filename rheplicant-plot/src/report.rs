//! The usual pages: of a fit, a simulation and a forecast.

use indexmap::IndexMap;
use rheplicant::{Array, Assembly, State};
use rheplicant_infer::{Covariance, Model, Posterior, Site, Summary, Table, Values};

use crate::samples::element_draws;
use crate::*;

/// The most latents that get a plot of their own, and the most elements in the other plots.
const MAX_LATENTS: usize = 16;
const MAX_PAIRS: usize = 5;
const MAX_TRACES: usize = 6;
const MAX_CORRELATED: usize = 64;

/// The units of the data and of the latents, for axes and tables. What is left out has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Units {
    /// Such as `K` or `counts`.
    pub data: String,
    /// By latent.
    pub latents: IndexMap<String, String>,
}

impl Units {
    pub(crate) fn of(&self, latent: &str) -> Quantity {
        Quantity::new(latent, self.latents.get(latent).cloned().unwrap_or_default())
    }

    fn data(&self, name: &str) -> Quantity {
        Quantity::new(name, &self.data)
    }

    fn table(&self, table: &Table) -> Vec<Vec<String>> {
        let unit = |latent: &Option<String>| {
            latent.as_ref().map(|name| self.of(name).unit).unwrap_or_default()
        };
        let rows = table.rows.iter().map(|(latent, cells)| (cells, unit(latent)));
        std::iter::once((&table.header, "unit".into()))
            .chain(rows)
            .map(|(cells, unit)| [&cells[..1], &[unit], &cells[1..]].concat())
            .collect()
    }
}

/// What the page of a fit shows.
pub struct FitReport<'a> {
    /// The model that was fitted.
    pub model: &'a Model,
    /// Its posterior.
    pub posterior: &'a Posterior,
    /// The posterior's summary.
    pub summary: &'a Summary,
    /// The values that a simulation used, for any of the latents.
    pub truth: &'a Values,
    /// The units.
    pub units: &'a Units,
}

impl FitReport<'_> {
    /// The whole page: the results, the details, and the twin's signal path.
    pub fn page(&self, title: &str) -> Result<Page> {
        let page = self.add_details(self.add_results(Page::new(title))?)?;
        Ok(self
            .model
            .twin()
            .downcast::<Assembly>()
            .into_iter()
            .fold(page, |page, twin| page.signal_path(&twin.draw())))
    }

    /// Adds the verdict, the data with the model and residuals, and the pulls.
    pub fn add_results(&self, page: Page) -> Result<Page> {
        self.data(self.verdict(page))
    }

    /// Adds the latents' bands, the table of estimates, and plots of the draws.
    pub fn add_details(&self, page: Page) -> Result<Page> {
        self.draws(
            self.bands(page)?.section("Estimates").table(&self.units.table(&self.summary.table())),
        )
    }

    fn verdict(&self, page: Page) -> Page {
        let summary = self.summary;
        let fits = summary.fit.is_none_or(|fit| fit.matches_noise());
        let headline = match (summary.converged(), fits) {
            (true, true) => "The fit converged, and its residuals match the noise.",
            (true, false) => "The fit converged, but its residuals do not match the noise.",
            (false, _) => "The fit did not converge. Do not use these numbers.",
        };
        let reasons = summary
            .problems
            .iter()
            .map(ToString::to_string)
            .chain(summary.overview())
            .chain(summary.notes.iter().cloned());
        page.verdict(summary.converged() && fits, headline, &reasons.collect::<Vec<_>>())
    }

    fn data(&self, page: Page) -> Result<Page> {
        let (best, state, units) = (self.posterior.best(), self.model.data_state(), self.units);
        let (model, sigma, observed) =
            (self.model.predict(&best)?, self.model.sigma(&best)?, self.model.data());
        if model.shape() != state.grid().shape() {
            return Ok(page);
        }
        let on_grid = |value: &dyn Fn(usize, usize) -> f64| {
            Array::from_fn(model.shape(), |t, n| {
                if sigma.at(t, n).is_finite() { value(t, n) } else { f64::NAN }
            })
        };
        let (data, residuals) = (
            on_grid(&|t, n| observed.at(t, n)),
            on_grid(&|t, n| observed.at(t, n) - model.at(t, n)),
        );
        let mut page = page.section("Data, model and residuals");
        let means = spectra(state, &data, Some(&model), &units.data("data"))?;
        page = if model.shape().contains(&1) {
            let below = residual_spectrum(
                state,
                &residuals,
                &on_grid(&|t, n| sigma.at(t, n)),
                &units.data("residual"),
            )?;
            page.figure(means, "The data, and the model at the best point.")
                .figure(below, "What is left. It should look like the noise.")
        } else {
            page.figure(
                waterfall(state, &data, &units.data("data"), Colours::Sequential)?,
                "The data. Grey cells are flagged.",
            )
            .figure(
                waterfall(state, &model, &units.data("model"), Colours::Sequential)?,
                "The model at the best point.",
            )
            .figure(
                waterfall(state, &residuals, &units.data("data − model"), Colours::Diverging)?,
                "The residuals, averaged within each pixel. They should show no pattern.",
            )
            .figure(means, "Means over time, of the data (dots) and the model (lines).")
        };
        let pulls = on_grid(&|t, n| residuals.at(t, n) / sigma.at(t, n));
        page = page.section("Pulls").figure(
            pull_histogram(pulls.values(), "data − model")?,
            "The residuals, in units of the noise.",
        );
        let caption = "Each estimate's distance from the simulation's truth. About one in twenty \
                       should lie outside the band.";
        Ok(latent_pulls(self.posterior.sites(), self.summary, self.truth)?
            .into_iter()
            .fold(page, |page, figure| page.figure(figure, caption)))
    }

    fn bands(&self, page: Page) -> Result<Page> {
        let band = |site: &Site| Band::of(&self.summary.latents[&site.name]);
        bands(page, self.model.state(), self.posterior.sites(), self.units, self.truth, band)
    }

    fn draws(&self, page: Page) -> Result<Page> {
        let (posterior, sites) = (self.posterior, self.posterior.sites());
        if posterior.shape()[1] < 2 {
            return Ok(page);
        }
        let leading = |count: usize| spread(sites, count);
        let truth = |&element: &usize| {
            let site = sites.iter().find(|site| site.range.contains(&element))?;
            self.truth.get(&site.name)?.values().get(element - site.range.start).copied()
        };
        let (paired, mut correlated) = (leading(MAX_PAIRS), leading(MAX_CORRELATED));
        let truths: Vec<_> =
            paired.iter().map(|element| truth(element).unwrap_or(f64::NAN)).collect();
        let mut page = page.section("Draws").figure(
            pairs(posterior, self.units, &paired, &truths)?,
            "A few of the unknowns against each other. Red marks a simulation's truth.",
        );
        if correlated.len() > 1 {
            correlated.sort_unstable();
            let centred = |&element: &usize| {
                let draws = element_draws(posterior, self.units, element)?.1;
                let mean = draws.iter().sum::<f64>() / draws.len() as f64;
                Ok(draws.into_iter().map(|draw| draw - mean).collect())
            };
            let draws = correlated.iter().map(centred).collect::<Result<Vec<Vec<f64>>>>()?;
            let scatter = Array::from_fn([draws.len(); 2], |i, j| {
                draws[i].iter().zip(&draws[j]).map(|(a, b)| a * b).sum()
            });
            page = page.figure(
                correlation_matrix(sites, &correlated, &scatter)?,
                &correlation_caption(sites, correlated.len()),
            );
        }
        Ok(page.figure(
            traces(posterior, self.units, &leading(MAX_TRACES))?,
            "Traces, with a colour for each chain. The chains should be hard to tell apart.",
        ))
    }
}

/// Adds a simulated or recorded night: its waterfall, where it has two axes, and its mean spectra.
pub fn add_night(page: Page, state: &State, data: &Array, units: &Units) -> Result<Page> {
    let mut page = page.section("Data");
    if !data.shape().contains(&1) {
        page = page.figure(
            waterfall(state, data, &units.data("data"), Colours::Sequential)?,
            "The waterfall.",
        );
    }
    Ok(page.figure(spectra(state, data, None, &units.data("data"))?, "Means over time."))
}

/// Adds a forecast made `at` some values: its error bars, their correlations, and the standard
/// deviation of the prediction, as [`Covariance::propagate`] gives it.
pub fn add_forecast(
    page: Page,
    model: &Model,
    at: &Values,
    covariance: &Covariance,
    prediction_sd: &Array,
    units: &Units,
) -> Result<Page> {
    let (sites, sd, state) = (covariance.sites(), covariance.sd(), model.data_state());
    let page =
        page.section("Expected errors").table(&units.table(&Table::forecast(sites, at, &sd)));
    let page = bands(page, model.state(), sites, units, &Values::new(), |site| {
        Band::gaussian(at[&site.name].values(), sd[&site.name].values())
    })?;
    let mut elements = spread(sites, MAX_CORRELATED);

    elements.sort_unstable();
    let matrix = correlation_matrix(sites, &elements, &covariance.among(&elements)?)?;
    let (page, quantity) = (
        page.section("Correlations").figure(matrix, &correlation_caption(sites, elements.len())),
        units.data("sd of the model"),
    );
    let figure = if prediction_sd.shape().contains(&1) {
        spectra(state, prediction_sd, None, &quantity)?
    } else {
        waterfall(state, prediction_sd, &quantity, Colours::Sequential)?
    };
    Ok(page
        .section("The prediction")
        .figure(figure, "How well the fitted model would be known in each cell."))
}

fn bands(
    page: Page,
    state: &State,
    sites: &[Site],
    units: &Units,
    truth: &Values,
    band: impl Fn(&Site) -> Band,
) -> Result<Page> {
    let long: Vec<_> = sites.iter().filter(|site| site.range.len() > 1).collect();
    let mut page = if long.is_empty() { page } else { page.section("Latents") };
    for site in long.iter().take(MAX_LATENTS) {
        let figure = latent(
            state.grid(),
            site.shape,
            &units.of(&site.name),
            &band(site),
            truth.get(&site.name).map(Array::values),
        )?;
        page = page.figure(figure, &format!("`{}`, and its band on a finer scale.", site.name));
    }
    Ok(if long.len() > MAX_LATENTS {
        page.paragraph(&format!("{} more are not drawn.", long.len() - MAX_LATENTS))
    } else {
        page
    })
}

/// Up to `count` elements: the scalars first, and then evenly spaced ones from each longer latent.
fn spread(sites: &[Site], count: usize) -> Vec<usize> {
    let (scalars, long): (Vec<_>, Vec<_>) = sites.iter().partition(|site| site.range.len() == 1);
    let share = (count.saturating_sub(scalars.len()) / long.len().max(1)).max(1);
    let some = |site: &&Site| {
        let (start, len) = (site.range.start, site.range.len());
        (0..share.min(len)).map(move |index| start + index * len / share.min(len))
    };
    scalars.iter().chain(&long).flat_map(some).take(count).collect()
}

fn correlation_caption(sites: &[Site], shown: usize) -> String {
    match sites.last().map_or(0, |site| site.range.end) {
        total if total > shown => format!(
            "Correlations among {shown} of the {total} unknowns, evenly spaced within each latent."
        ),
        _ => "Correlations among the unknowns.".into(),
    }
}
