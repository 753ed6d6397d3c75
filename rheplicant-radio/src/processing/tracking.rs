//! The gain of each sample, from the height of a calibration tone.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Grid, Mask, Operator, Result, State, linspace};

use super::bins::flag_non_finite;
use crate::CwTone;

/// Channels on each side of the tone that show the spectrum under it.
const MARGIN: usize = 16;

/// Divides each sample by the tone's height over its known height.
///
/// The height is fitted together with a parabola for the spectrum under the tone. Its error is
/// shared by all channels of a sample, which weights cannot express.
#[derive(Module, Debug)]
pub struct ToneCalibration {
    tone: CwTone,
    #[module(skip)]
    grid: Grid,
}

impl ToneCalibration {
    /// From the tone, and the grid on which it was injected.
    pub fn new(tone: &CwTone, grid: &Grid) -> Self {
        Self { tone: tone.clone(), grid: grid.clone() }
    }

    /// The gain of each sample that reaches the stage, and the state with those samples flagged in
    /// which flags hide the tone. Their gain is 1.
    pub fn gain(&self, state: &State) -> Result<(Field, State)> {
        let (state, [samples, channels]) = (flag_non_finite(state)?, state.grid().shape());
        let (tone, protected) = self.tone.injected(&State::new(&self.grid))?;
        let (tone, weight) = (tone.to_array()?, state.weigher());
        if state.grid().freq() != self.grid.freq()
            || (tone.shape()[0] > 1 && *state.grid() != self.grid)
        {
            let expected = "the tone's own; only a steady tone can be tracked after averaging, and only in time";
            return Err(Error::setting("the grid", "averaged", expected));
        }
        let is_lit = |&n: &usize| (0..protected.shape()[0]).any(|t| protected.at(t, n));
        let first = (0..channels).find(is_lit).unwrap_or(0).saturating_sub(MARGIN);
        let width = ((0..channels).rfind(is_lit).unwrap_or(0) + MARGIN + 1).min(channels) - first;
        let readers: Vec<_> = (0..samples)
            .map(|t| {
                reader(
                    &(first..first + width)
                        .map(|n| [tone.at(t, n), weight(t, n)])
                        .collect::<Vec<_>>(),
                )
            })
            .collect();
        let shares = Array::from_fn([samples, width], |t, n| {
            readers[t].as_ref().map_or(0.0, |shares| shares[n])
        });
        let hidden = Field::per_sample(
            readers.iter().map(|reader| f64::from(reader.is_none())).collect::<Vec<_>>(),
        );
        let (window, shares) = (
            state.data()?.expand([samples, channels]).tensor().narrow(1, first, width),
            Field::per_cell(shares),
        );
        let gain =
            (Field::scalar(0.0).replace(&shares, &window.into()) * shares).tensor().sum_dim(1);
        let state = match readers.iter().any(Option::is_none) {
            true => state.mark(
                State::FLAGS,
                Mask::from_fn([samples, channels], |t, _| readers[t].is_none()),
            )?,
            false => state,
        };
        Ok((Field::from(gain) + hidden, state))
    }
}

impl Operator for ToneCalibration {
    fn forward(&self, state: &State) -> Result<State> {
        let (gain, state) = self.gain(state)?;
        state.with_data(state.data()? / gain)
    }

    fn node(&self) -> Option<&str> {
        Some("apply_cal")
    }

    fn keeps_fractional_noise(&self) -> bool {
        true
    }
}

/// From each channel's tone and weight, the shares of the data that sum to the tone's least-squares
/// height. There are none if the flags and the parabola leave less than half of the tone.
fn reader(channels: &[[f64; 2]]) -> Option<Vec<f64>> {
    let dot = |a: &[f64], b: &[f64]| {
        channels
            .iter()
            .zip(a.iter().zip(b))
            .map(|([_, weight], (a, b))| weight * a * b)
            .sum::<f64>()
    };
    let x = linspace(-1.0, 1.0, channels.len());
    let mut columns: Vec<Vec<f64>> =
        (0..3).map(|power| x.iter().map(|x| x.powi(power)).collect()).collect();
    columns.push(channels.iter().map(|[tone, _]| *tone).collect());
    for k in 0..3 {
        let pivot = columns[k].clone();
        for column in &mut columns[k + 1..] {
            let overlap = dot(&pivot, column) / dot(&pivot, &pivot);
            column.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= overlap * pivot);
        }
    }
    let (left, seen) =
        (dot(&columns[3], &columns[3]), channels.iter().filter(|[_, weight]| *weight > 0.0));
    let (count, total) =
        seen.fold((0.0, 0.0), |(count, total), [_, weight]| (count + 1.0, total + weight));
    let whole = channels.iter().map(|[tone, _]| tone * tone).sum::<f64>() * total / count;
    (left > 0.25 * whole).then(|| {
        channels.iter().zip(&columns[3]).map(|([_, weight], rest)| weight * rest / left).collect()
    })
}
