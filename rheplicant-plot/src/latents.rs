//! Plots of latents that have a value for each channel, sample or term.

use rheplicant::{Array, Grid};
use rheplicant_infer::{Site, Statistics, Summary, Values};

use crate::chart::Labels;
use crate::{Chart, Figure, Ink, Quantity, Result};

const SIZE: [u32; 2] = [400, 170];

/// A centre line, and the 90% interval about it, for each element of something.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Band {
    /// The mean.
    pub centre: Vec<f64>,
    /// The 5% quantile.
    pub low: Vec<f64>,
    /// The 95% quantile.
    pub high: Vec<f64>,
}

impl Band {
    /// From a latent's entry in a summary.
    pub fn of(elements: &[Statistics]) -> Self {
        let column = |pick: fn(&Statistics) -> f64| elements.iter().map(pick).collect();
        Self {
            centre: column(|s| s.mean),
            low: column(|s| s.quantiles[0]),
            high: column(|s| s.quantiles[2]),
        }
    }

    /// From draws, one in each row.
    pub fn of_draws(draws: &Array) -> Self {
        let ([count, len], mut band) = (draws.shape(), Self::default());
        for element in (0..len).filter(|_| count > 0) {
            let mut values: Vec<_> = (0..count).map(|draw| draws.at(draw, element)).collect();
            values.sort_by(f64::total_cmp);
            band.centre.push(values.iter().sum::<f64>() / count as f64);
            band.low.push(values[count / 20]);
            band.high.push(values[count - 1 - count / 20]);
        }
        band
    }

    /// From values and the standard deviations of Gaussians about them.
    pub fn gaussian(centre: &[f64], sd: &[f64]) -> Self {
        let side = |z: f64| centre.iter().zip(sd).map(|(centre, sd)| centre + z * sd).collect();
        Self { centre: centre.to_vec(), low: side(-1.645), high: side(1.645) }
    }

    fn less(&self, base: &[f64]) -> Self {
        let [centre, low, high] = [&self.centre, &self.low, &self.high]
            .map(|line| line.iter().zip(base).map(|(a, b)| a - b).collect());
        Self { centre, low, high }
    }
}

/// Something of this `shape` with its band, and with the `truth` if that is known.
///
/// A row as long as the grid is drawn against frequency, a column against time, and anything else
/// element by element. The band is often too thin to see, so a second panel has the truth, or else
/// the centre line, taken away.
pub fn latent(
    grid: &Grid,
    shape: [usize; 2],
    quantity: &Quantity,
    band: &Band,
    truth: Option<&[f64]>,
) -> Result<Figure> {
    let [samples, channels] = grid.shape();
    let numbers: Vec<f64> = (0..band.centre.len()).map(|index| index as f64).collect();
    let (x_quantity, x, smooth) = match shape {
        [1, len] if len == channels => (Quantity::frequency(), grid.freq(), true),
        [len, 1] if len == samples => (Quantity::time(), grid.time(), true),
        _ => (Quantity::new("element", ""), &numbers[..], numbers.len() > 60),
    };
    let panel = |quantity: Quantity, band: &Band, truth: Option<&[f64]>| {
        let mut chart = Chart::new(x_quantity.clone(), quantity, SIZE);
        if !smooth && x.len() <= 12 {
            chart.labels[0] =
                Labels::Names(x.iter().map(|&index| (index, format!("[{index}]"))).collect());
        }
        let trace = if smooth { Chart::line } else { Chart::dots };
        let chart = if smooth {
            chart.band(x, &band.low, &band.high, Ink::BLUE)
        } else {
            chart.bars(x, &band.low, &band.high, Ink::BLUE)
        };
        let chart = trace(chart, x, &band.centre, Ink::BLUE).named("mean and 90% interval");
        truth
            .into_iter()
            .fold(chart, |chart, truth| trace(chart, x, truth, Ink::BLACK).named("truth"))
            .draw()
    };
    let (base, zeros) = (truth.unwrap_or(&band.centre), vec![0.0; x.len()]);
    let difference =
        quantity.renamed(if truth.is_some() { "less the truth" } else { "less the mean" });
    Ok(Figure::row([
        panel(quantity.clone(), band, truth)?,
        panel(difference, &band.less(base), truth.map(|_| &zeros[..]))?,
    ]))
}

/// Each element's distance from its `truth`, in its own standard deviations. About one in twenty
/// should lie outside the band. Gives `None` if no latent has both.
pub fn latent_pulls(sites: &[Site], summary: &Summary, truth: &Values) -> Result<Option<Figure>> {
    let pulls = |site: &Site| {
        let pairs = summary.latents.get(&site.name)?.iter().zip(truth.get(&site.name)?.values());
        Some((
            site.name.clone(),
            pairs.map(|(s, truth)| (s.mean - truth) / s.sd).collect::<Vec<_>>(),
        ))
    };
    let latents: Vec<_> = sites
        .iter()
        .filter_map(pulls)
        .filter(|(_, pulls)| pulls.iter().any(|pull| pull.is_finite()))
        .take(24)
        .collect();
    let ends = [0.0, latents.len() as f64];
    let mut chart = Chart::new(Quantity::default(), Quantity::new("estimate − truth", "sd"), SIZE)
        .band(&ends, &[-2.0; 2], &[2.0; 2], Ink::GREY);
    // Each latent gets the same width, however many elements it has.
    for (index, (_, pulls)) in latents.iter().enumerate() {
        let x: Vec<_> = (0..pulls.len())
            .map(|element| index as f64 + 0.1 + 0.8 * (element as f64 + 0.5) / pulls.len() as f64)
            .collect();
        chart = chart.dots(&x, pulls, Ink::series(index % 2));
    }
    chart.labels[0] = Labels::Names(
        (0..)
            .map(|index| f64::from(index) + 0.5)
            .zip(latents.iter().map(|latent| latent.0.clone()))
            .collect(),
    );
    (!latents.is_empty()).then(|| chart.draw()).transpose()
}
