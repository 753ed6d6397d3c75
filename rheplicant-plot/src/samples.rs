//! Plots of a posterior's draws. `elements` are positions in a flat vector of the latents.

use rheplicant::Array;
use rheplicant_infer::{Posterior, Site};

use crate::chart::Labels;
use crate::raster::heat_map;
use crate::scale::extent;
use crate::{Chart, Colours, Figure, Ink, Quantity, Result, Units};

/// The draws that a scatter plot shows.
const DOTS: usize = 400;

fn site_of(sites: &[Site], element: usize) -> Result<&Site> {
    let outside = || {
        rheplicant::Error::setting("the element to plot", element, "one of the latents' positions")
            .into()
    };
    sites.iter().find(|site| site.range.contains(&element)).ok_or_else(outside)
}

/// An element's name and unit, and all its draws.
pub(crate) fn element_draws(
    posterior: &Posterior,
    units: &Units,
    element: usize,
) -> Result<(Quantity, Vec<f64>)> {
    let (site, [chains, draws]) = (site_of(posterior.sites(), element)?, posterior.shape());
    let values = (0..chains * draws).map(|draw| posterior.draw(draw)[element]).collect();
    Ok((units.of(&site.name).renamed(site.label(element - site.range.start)), values))
}

/// Each element against each other, with its own histogram on the diagonal and any `truth`, one
/// value or NaN for each element, in red.
pub fn pairs(
    posterior: &Posterior,
    units: &Units,
    elements: &[usize],
    truth: &[f64],
) -> Result<Figure> {
    let all = elements
        .iter()
        .map(|&element| element_draws(posterior, units, element))
        .collect::<Result<Vec<_>>>()?;
    let truth = |index: usize| truth.get(index).copied().unwrap_or(f64::NAN);
    let range = |index: usize| {
        let [low, high] = extent(all[index].1.iter().copied().chain([truth(index)]));
        [low - 0.05 * (high - low), high + 0.05 * (high - low)]
    };
    let side = if all.len() > 4 { 172 } else { 200 };
    let panel = |row: usize, column: usize| {
        let ((x_quantity, x), (y_quantity, y)) = (&all[column], &all[row]);
        let mut chart = Chart::new(x_quantity.clone(), y_quantity.clone(), [side; 2]);
        chart.ranges = [Some(range(column)), (row > column).then(|| range(row))];
        chart.labels = [row + 1 == all.len(), column == 0 && row > 0]
            .map(|shown| if shown { Labels::Numbers } else { Labels::Hidden });
        let chart = if row == column {
            let (edges, counts) = histogram(x, range(column));
            let top = extent(counts.iter().copied())[1];
            chart.band(&edges, &vec![0.0; edges.len()], &counts, Ink::BLUE).bars(
                &[truth(column)],
                &[0.0],
                &[top],
                Ink::RED,
            )
        } else {
            let [x, y] = [x, y].map(|values| {
                values.iter().step_by(values.len().div_ceil(DOTS)).copied().collect::<Vec<_>>()
            });
            chart.dots(&x, &y, Ink::BLUE).dots(&[truth(column)], &[truth(row)], Ink::RED)
        };
        // The first histogram has no axis on its left, but must keep the column's place.
        let gap = Figure {
            size: [if row == 0 { crate::chart::LEFT } else { 0 }, 0],
            body: String::new(),
        };
        Ok(Figure::row([gap, chart.draw()?]))
    };
    let rows = (0..all.len()).map(|row| {
        (0..=row).map(|column| panel(row, column)).collect::<Result<Vec<_>>>().map(Figure::row)
    });
    rows.collect::<Result<Vec<_>>>().map(Figure::column)
}

/// The outline of a histogram: each bin's two edges, and its count at both.
fn histogram(values: &[f64], [low, high]: [f64; 2]) -> (Vec<f64>, Vec<f64>) {
    const BINS: usize = 30;
    let (width, mut counts) = ((high - low) / BINS as f64, [0.0; BINS]);
    values.iter().for_each(|value| counts[(((value - low) / width) as usize).min(BINS - 1)] += 1.0);
    (0..BINS)
        .flat_map(|bin| [bin, bin + 1].map(|edge| (low + edge as f64 * width, counts[bin])))
        .unzip()
}

/// Each element's value along each chain, for up to eight chains. They should be hard to tell apart.
pub fn traces(posterior: &Posterior, units: &Units, elements: &[usize]) -> Result<Figure> {
    let draws = posterior.shape()[1];
    let stride = draws.div_ceil(DOTS);
    let numbers: Vec<f64> = (0..draws).step_by(stride).map(|draw| draw as f64).collect();
    let panel = |&element: &usize| {
        let (quantity, values) = element_draws(posterior, units, element)?;
        let chains = values
            .chunks(draws)
            .take(8)
            .map(|chain| chain.iter().step_by(stride).copied().collect::<Vec<_>>());
        let chart = Chart::new(Quantity::new("draw", ""), quantity, [400, 170]);
        chains
            .enumerate()
            .fold(chart, |chart, (index, chain)| chart.line(&numbers, &chain, Ink::series(index)))
            .draw()
    };
    let rows = elements
        .chunks(2)
        .map(|pair| pair.iter().map(panel).collect::<Result<Vec<_>>>().map(Figure::row));
    rows.collect::<Result<Vec<_>>>().map(Figure::column)
}

/// The correlations that a `covariance` over `elements` implies. Each run of one latent's elements
/// is named once.
pub fn correlation_matrix(
    sites: &[Site],
    elements: &[usize],
    covariance: &Array,
) -> Result<Figure> {
    let count = elements.len();
    if covariance.shape() != [count; 2] || count == 0 {
        return Err(rheplicant::Error::shape(
            "the covariance",
            format!("{:?}", covariance.shape()),
            format!("{count} x {count}, and not empty"),
        )
        .into());
    }
    let correlation = Array::from_fn([count; 2], |i, j| {
        covariance.at(i, j) / (covariance.at(i, i) * covariance.at(j, j)).sqrt()
    });
    let owners =
        elements.iter().map(|&element| site_of(sites, element)).collect::<Result<Vec<_>>>()?;
    let side = (36 * count as u32).clamp(200, 520);
    let (mut names, mut start) = (Vec::<(f64, String)>::new(), 0.0);
    for run in owners.chunk_by(|a, b| a == b) {
        let centre = start + 0.5 * run.len() as f64;
        // A name that would touch the last is left out.
        if names
            .last()
            .is_none_or(|last| (centre - last.0) * f64::from(side) / count as f64 >= 13.0)
        {
            names.push((centre, run[0].name.clone()));
        }
        start += run.len() as f64;
    }
    let mut chart = Chart::new(Quantity::default(), Quantity::default(), [side; 2]);
    (chart.ranges, chart.labels) =
        ([Some([0.0, count as f64]); 2], [Labels::Names(names.clone()), Labels::Names(names)]);
    heat_map(chart, &correlation, &Quantity::new("correlation", ""), Colours::Diverging, side)
}
