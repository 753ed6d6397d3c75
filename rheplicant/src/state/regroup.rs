//! Moves a state to a coarser grid, with all that describes its samples.

use std::sync::Arc;

use super::{Aux, Context, State};
use crate::{Array, Error, Grid, Mask, Result, Switch};

impl State {
    /// This state, without its data and weights, on a grid that has a sample at each of `time` for
    /// each group of `samples`, and a channel for each block of `channels`.
    ///
    /// Coordinates and readings are averaged: on the circle for `pointing` and for names that end
    /// in `_deg`. A cell is in a mask if any of its parts is. Snapshots are kept as they are. A
    /// group that spans two switch positions is refused, as is any other by-product on the old grid.
    pub fn regrouped(
        &self,
        samples: &[Vec<usize>],
        time: Vec<f64>,
        channels: usize,
    ) -> Result<Self> {
        let [old_samples, old_channels] = self.grid.shape();
        let is_group =
            |group: &Vec<usize>| !group.is_empty() && group.iter().all(|&t| t < old_samples);
        if channels == 0 || samples.len() != time.len() || !samples.iter().all(is_group) {
            return Err(Error::setting(
                "a group",
                "empty or off the grid",
                "one or more cells, with a time",
            ));
        }
        let freq =
            self.grid.freq().chunks(channels).map(|block| mean(block.iter().copied(), false));
        let grid = Grid::new(time, freq.collect::<Vec<_>>())?;
        let averaged = |(name, values): (&String, &Array)| {
            let is_angle = name == "pointing" || name.ends_with("_deg");
            let entry = |row: usize, column| {
                mean(samples[row].iter().map(|&t| values.at(t, column)), is_angle)
            };
            let [rows, columns] = values.shape();
            (
                name.clone(),
                if rows == 1 {
                    values.clone()
                } else {
                    Array::from_fn([samples.len(), columns], entry)
                },
            )
        };
        let switches = self
            .context
            .switches
            .iter()
            .map(|(selector, switch)| Ok((selector.clone(), positions(switch, samples)?)));
        let context = Context {
            switches: switches.collect::<Result<_>>()?,
            coords: self.context.coords.iter().map(averaged).collect(),
            env: self.context.env.iter().map(averaged).collect(),
            meta: self.context.meta.clone(),
        };
        let mut state = Self { grid, data: None, context: context.into(), ..self.clone() }
            .without_aux(Self::WEIGHTS);
        let shape = state.grid.shape();
        let block = |n: usize| n * channels..old_channels.min((n + 1) * channels);
        for (name, aux) in &mut state.aux {
            let [rows, columns] = match &**aux {
                _ if name.starts_with("snapshot/") => continue,
                Aux::Mask(mask) if [Self::FLAGS, Self::PROTECTED].contains(&name.as_str()) => {
                    let any = |t, n| block(n).any(|n| mask.at(t, n));
                    *aux = Arc::new(Aux::Mask(match mask.shape()[0] {
                        1 => {
                            Mask::per_channel((0..shape[1]).map(|n| any(0, n)).collect::<Vec<_>>())
                        }
                        _ => Mask::from_fn(shape, |row, n| samples[row].iter().any(|&t| any(t, n))),
                    }));
                    continue;
                }
                Aux::Mask(mask) => mask.shape(),
                Aux::Field(field) => field.shape(),
                Aux::Values(values) => values.shape(),
            };
            if (rows == old_samples && rows != shape[0])
                || (columns == old_channels && columns != shape[1])
            {
                let expected = "removed first, since nothing says how to average it";
                return Err(Error::setting(
                    format!("the by-product `{name}`"),
                    "on the old grid",
                    expected,
                ));
            }
        }
        Ok(state)
    }
}

/// The one position of each group.
fn positions(switch: &Switch, samples: &[Vec<usize>]) -> Result<Switch> {
    let names: Vec<_> = switch.names().collect();
    let position = |group: &Vec<usize>| {
        let name = |t: usize| names[switch.index()[t]];
        match group.iter().find(|&&t| name(t) != name(group[0])) {
            None => Ok(name(group[0])),
            Some(&t) => Err(Error::setting(
                format!("the block that starts at sample {}", group[0]),
                format!("part `{}` and part `{}`", name(group[0]), name(t)),
                "at one switch position; a weighted average keeps positions apart",
            )),
        }
    };
    Ok(Switch::new(samples.iter().map(position).collect::<Result<Vec<_>>>()?))
}

/// Angles are in degrees. Their mean lies in [0, 360), or around zero if the first is negative.
fn mean(values: impl ExactSizeIterator<Item = f64> + Clone, is_angle: bool) -> f64 {
    let (first, count) = (values.clone().next().unwrap_or(0.0), values.len() as f64);
    if !is_angle {
        return values.sum::<f64>() / count;
    }
    let [sin, cos] = [f64::sin, f64::cos]
        .map(|part| values.clone().map(|x| part((x - first).to_radians())).sum::<f64>());
    let angle = first + sin.atan2(cos).to_degrees();
    if first < 0.0 { angle } else { angle.rem_euclid(360.0) }
}
