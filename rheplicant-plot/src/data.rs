//! Plots of values on the grid: data, predictions and residuals. NaN stands for a flagged cell.

use std::f64::consts::TAU;

use rheplicant::{Array, Field, State, linspace};

use crate::chart::{LEFT, Labels};
use crate::raster::{beside, heat_map, image};
use crate::{Chart, Colours, Figure, Ink, Quantity, Result};

/// The pixels of a waterfall, across and up. It never has more cells than this.
const PIXELS: [usize; 2] = [320, 280];
const WIDE: [u32; 2] = [400, 220];

/// A waterfall, with the switch position of each row in a strip beside it.
///
/// `values` has a row for each sample of the state and a column for each channel. A large one is
/// averaged down to the picture's pixels, each switch position on its own.
pub fn waterfall(
    state: &State,
    values: &Array,
    quantity: &Quantity,
    colours: Colours,
) -> Result<Figure> {
    let grid = state.grid();
    check(state, values)?;
    let switch = state.main_switch();
    let positions = switch.map_or(1, |switch| switch.names().len());
    let rows = row_groups(grid.shape()[0], positions, |sample| {
        switch.map_or(0, |switch| switch.index()[sample])
    });
    let (channels, columns) = (grid.shape()[1], grid.shape()[1].min(PIXELS[0]));
    let binned = Array::from_fn([rows.len(), columns], |row, column| {
        let cells = rows[row].iter().flat_map(|&sample| {
            &values.values()[sample * channels..]
                [column * channels / columns..(column + 1) * channels / columns]
        });
        let (sum, count) = cells
            .filter(|value| value.is_finite())
            .fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
        sum / count
    });

    let ((x, across), (y, up)) = (
        axis(grid.freq(), Quantity::frequency(), "channel"),
        axis(grid.time(), Quantity::time(), "sample"),
    );
    let [width, height] = PIXELS.map(|pixels| pixels as u32);
    let mut chart = Chart::new(x, y.clone(), [width, height]);
    chart.ranges = [Some(across), Some(up)];
    let Some(switch) = switch else { return heat_map(chart, &binned, quantity, colours, height) };

    let mut strip = Chart::new(Quantity::default(), y, [12, height]);
    let inks: Vec<_> = (0..8).map(|index| Ink::series(index).0).collect();
    strip.image = Some(image([rows.len(), 1], &inks, |row, _| {
        (switch.index()[rows[row][0]] % inks.len()) as u8
    })?);
    (strip.ranges[1], strip.labels[0], chart.labels[1]) =
        (Some(up), Labels::Hidden, Labels::Hidden);
    let picture = beside(strip.draw()?, heat_map(chart, &binned, quantity, colours, height)?);
    let legend: Vec<_> =
        switch.names().map(String::from).zip(inks.into_iter().cycle()).take(16).collect();
    Ok(Figure::column([Figure::legend(&legend, LEFT, picture.size[0]), picture]))
}

/// The samples behind each row of a picture. They are neighbours, and on one switch position.
fn row_groups(
    samples: usize,
    positions: usize,
    position: impl Fn(usize) -> usize,
) -> Vec<Vec<usize>> {
    if samples <= PIXELS[1] {
        return (0..samples).map(|sample| vec![sample]).collect();
    }
    let (bins, depth) = ((PIXELS[1] / positions).max(1), positions.min(PIXELS[1]));
    let rows_of = |bin: usize| {
        let mut members: Vec<_> = (bin * samples / bins..(bin + 1) * samples / bins).collect();
        members.sort_by_key(|&sample| position(sample));
        // Each position gets rows in proportion to its samples, so that every stretch is as tall.
        let pick = |row: usize| position(members[(2 * row + 1) * members.len() / (2 * depth)]);
        (0..depth)
            .map(|row| {
                members.iter().copied().filter(|&sample| position(sample) == pick(row)).collect()
            })
            .collect::<Vec<_>>()
    };
    (0..bins).flat_map(rows_of).collect()
}

/// An axis in its own unit if its values rise evenly. Otherwise equal pixels would misplace them,
/// and it is numbered instead.
fn axis(values: &[f64], quantity: Quantity, numbered: &str) -> (Quantity, [f64; 2]) {
    let (first, last, count) = (values[0], values[values.len() - 1], values.len());
    let step = (last - first) / (count - 1) as f64;
    if step > 0.0
        && values
            .iter()
            .zip(linspace(first, last, count))
            .all(|(value, even)| (value - even).abs() < 0.5 * step)
    {
        (quantity, [first - 0.5 * step, last + 0.5 * step])
    } else {
        (Quantity::new(format!("{numbered} number"), ""), [-0.5, count as f64 - 0.5])
    }
}

fn check(state: &State, values: &Array) -> Result<()> {
    if values.shape() == state.grid().shape() {
        Ok(())
    } else {
        Ok(Field::per_cell(values.clone()).check("the array to plot", state.grid().shape())?)
    }
}

/// The axis that a grid of one sample, or of one channel, lies along.
fn along(state: &State) -> (Quantity, &[f64]) {
    if state.grid().shape()[1] > 1 {
        (Quantity::frequency(), state.grid().freq())
    } else {
        (Quantity::time(), state.grid().time())
    }
}

/// For each switch position, the mean over time of the data, as dots, and of the `model`, as a line.
/// A grid of one channel is drawn against time.
pub fn spectra(
    state: &State,
    data: &Array,
    model: Option<&Array>,
    quantity: &Quantity,
) -> Result<Figure> {
    std::iter::once(data).chain(model).try_for_each(|values| check(state, values))?;
    let ((x_quantity, x), channels, switch) = (along(state), data.shape()[1], state.main_switch());
    let names = switch.map_or(vec!["data"], |switch| switch.names().take(16).collect());
    let mut chart = Chart::new(x_quantity, quantity.clone(), WIDE);
    for (position, name) in names.into_iter().enumerate() {
        let mean = |values: &Array| {
            let mut sums = vec![[0.0; 2]; x.len()];
            let rows =
                values.values().chunks(channels).zip(data.values().chunks(channels)).enumerate();
            for (sample, (row, seen)) in rows.filter(|(sample, _)| {
                switch.is_none_or(|switch| switch.index()[*sample] == position)
            }) {
                let cells = sums[if channels > 1 { 0 } else { sample }..]
                    .iter_mut()
                    .zip(row.iter().zip(seen));
                cells
                    .filter(|(_, (_, seen))| seen.is_finite())
                    .for_each(|(sum, (value, _))| *sum = [sum[0] + value, sum[1] + 1.0]);
            }
            sums.into_iter().map(|[sum, count]| sum / count).collect::<Vec<_>>()
        };
        let [dots, line] =
            if switch.is_some() { [Ink::series(position); 2] } else { [Ink::BLACK, Ink::RED] };
        chart = if x.len() > 300 && model.is_none() {
            chart.line(x, &mean(data), dots)
        } else {
            chart.dots(x, &mean(data), dots)
        }
        .named(name);
        if let Some(model) = model {
            chart = chart.line(x, &mean(model), line);
            chart = if switch.is_none() { chart.named("model") } else { chart };
        }
    }
    chart.draw()
}

/// Residuals on a grid of one sample or one channel, over a band of one `sigma` either way.
pub fn residual_spectrum(
    state: &State,
    residuals: &Array,
    sigma: &Array,
    quantity: &Quantity,
) -> Result<Figure> {
    [residuals, sigma].into_iter().try_for_each(|values| check(state, values))?;
    let (x_quantity, x) = along(state);
    let chart = Chart::new(x_quantity, quantity.clone(), WIDE)
        .band(x, sigma.map(|sigma| -sigma).values(), sigma.values(), Ink::GREY)
        .named("noise, 1 sd");
    chart.line(x, residuals.values(), Ink::BLACK).named("data − model").draw()
}

/// A histogram of values that should be standard normal, against that density.
pub fn pull_histogram(pulls: &[f64], name: &str) -> Result<Figure> {
    let [low, high] = crate::scale::extent(pulls.iter().copied());
    let (reach, count) =
        (high.max(-low).max(4.0), pulls.iter().filter(|pull| pull.is_finite()).count());
    let bins = count.isqrt().clamp(8, 60);
    let (width, mut heights) = (2.0 * reach / bins as f64, vec![0.0; bins]);
    for pull in pulls.iter().filter(|pull| pull.is_finite()) {
        heights[(((pull + reach) / width) as usize).min(bins - 1)] += 1.0 / (count as f64 * width);
    }
    let steps = heights.iter().enumerate().flat_map(|(bin, &height)| {
        [0, 1].map(|side| ((bin + side) as f64 * width - reach, height))
    });
    let ((x, y), smooth): ((Vec<_>, Vec<_>), _) = (steps.unzip(), linspace(-4.0, 4.0, 120));
    let normal: Vec<_> = smooth.iter().map(|z| (-0.5 * z * z).exp() / TAU.sqrt()).collect();
    let chart = Chart::new(Quantity::new(name, "sd"), Quantity::new("density", ""), WIDE).band(
        &x,
        &vec![0.0; x.len()],
        &y,
        Ink::BLUE,
    );
    chart
        .named(format!("{count} values"))
        .line(&smooth, &normal, Ink::BLACK)
        .named("standard normal")
        .draw()
}
