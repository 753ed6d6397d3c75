//! The `report.html` of each command: the library's sections, and what only an experiment knows.

use std::path::Path;

use rheplicant::{Array, Assembly, Operator};
use rheplicant_infer::{Model, Posterior, Summary, Values};
use rheplicant_plot::{Band, FitReport, Page, Quantity, latent};
use serde_json::Value;

use crate::experiment::Experiment;
use crate::failure::Result;
use crate::output::write_text;

pub const REPORT: &str = "report.html";
const SIGNAL: &str = "global_signal";

pub fn start(experiment: &Experiment, what: &str) -> Page {
    Page::new(&format!("{what} of {}", experiment.name()))
}

/// Ends a page with the signal path and the settings, and writes it.
pub fn finish(page: Page, experiment: &Experiment, settings: &Value, folder: &Path) -> Result<()> {
    let mut rows = vec![vec!["setting".into(), "value".into()]];
    flatten("", settings, &mut rows);
    let page = page
        .signal_path(&experiment.twin.draw())
        .section("Settings")
        .paragraph(&experiment.describe_data())
        .table(&rows)
        .preformatted(&experiment.text());
    write_text(&folder.join(REPORT), &page.html())
}

fn flatten(path: &str, value: &Value, rows: &mut Vec<Vec<String>>) {
    match value {
        Value::Object(entries) => entries.iter().for_each(|(key, value)| {
            flatten(format!("{path}.{key}").trim_start_matches('.'), value, rows)
        }),
        Value::Null => rows.push(vec![path.into(), "automatic".into()]),
        Value::String(text) => rows.push(vec![path.into(), text.clone()]),
        other => rows.push(vec![path.into(), other.to_string()]),
    }
}

pub fn fit(
    experiment: &Experiment,
    model: &Model,
    posterior: &Posterior,
    summary: &Summary,
    truth: &Values,
) -> rheplicant_plot::Result<Page> {
    let report = FitReport { model, posterior, summary, truth, units: &experiment.units() };
    let page = report.add_results(start(experiment, "Fit"))?;
    report.add_details(signal(page, experiment, model, posterior)?)
}

/// Adds the 21 cm signal itself, if it was fitted. It is invisible in the data.
fn signal(
    page: Page,
    experiment: &Experiment,
    model: &Model,
    posterior: &Posterior,
) -> rheplicant_plot::Result<Page> {
    if experiment.twin.get(SIGNAL).is_err() {
        return Ok(page);
    }
    let grid = experiment.state.grid();
    let state = rheplicant::State::new(&rheplicant::Grid::new([0.0], grid.freq())?);
    let profile = |twin: &Assembly| {
        twin.get(SIGNAL).ok().map(|signal| signal.forward(&state)?.into_data()).transpose()
    };
    let (total, mut rows) = (posterior.shape().iter().product::<usize>(), Vec::new());
    for draw in (0..total).step_by(total.div_ceil(200)) {
        let at = posterior
            .sites()
            .iter()
            .map(|site| (site.name.clone(), site.array(posterior.draw(draw))))
            .collect();
        rows.extend(model.twin_at(&at)?.downcast().map(profile).transpose()?.flatten());
        if rows.len() == 20 && rows.iter().all(|row| *row == rows[0]) {
            return Ok(page);
        }
    }
    let own = profile(&experiment.twin)?;
    if rows.iter().all(|row| Some(row) == own.as_ref()) {
        return Ok(page);
    }
    let band = Band::of_draws(&Array::from_fn([rows.len(), grid.shape()[1]], |draw, channel| {
        rows[draw].at(0, channel)
    }));
    let truth = own.filter(|_| experiment.is_simulated());
    let figure = latent(
        grid,
        [1, grid.shape()[1]],
        &Quantity::new("global signal", "K"),
        &band,
        truth.as_ref().map(Array::values),
    )?;
    Ok(page.section("The 21 cm signal").figure(figure, "The profile, over the posterior's draws."))
}
