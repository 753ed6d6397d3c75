//! From recorded power to temperature.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Operator, Parameter, Result, State, Varies};

use super::bins::flag_non_finite;

/// Divides each sample by a known `gain`.
#[derive(Module, Debug)]
pub struct ApplyCalibration {
    gain: Parameter,
}

impl ApplyCalibration {
    /// From one number, or one for each sample that reaches the stage.
    pub fn new(gain: impl Into<Parameter>) -> Self {
        Self { gain: gain.into() }
    }
}

impl Operator for ApplyCalibration {
    fn forward(&self, state: &State) -> Result<State> {
        let gain = self.gain.on(state, "gain", Varies::InTime)?;
        let after = state.with_data(state.data()? / &gain)?;
        if !state.checks_values() {
            return Ok(after);
        }
        // A scaling leaves a fractional noise as it was.
        let factor =
            if state.fractional_noise().is_some() { Field::scalar(1.0) } else { gain.square() };
        let (factor, weights) = (factor.to_array()?, state.weights());
        let shape = [factor.shape()[0].max(weights.shape()[0]), weights.shape()[1]];
        after.with_weights(Array::from_fn(shape, |t, n| weights.at(t, n) * factor.at(t, 0)))
    }

    fn node(&self) -> Option<&str> {
        Some("apply_cal")
    }

    fn keeps_fractional_noise(&self) -> bool {
        true
    }
}

/// Three-position switching: `t_load + t_excess Q`, with `Q = (P - P_load) / (P_noise - P_load)`.
///
/// The ratio cancels the gain, the bandpass and the receiver's own temperature. The two references
/// are interpolated to the time of each other sample, and then dropped from the grid.
#[derive(Module, Debug)]
pub struct SwitchRatio {
    load: String,
    noise_source: String,
    t_load: Parameter,
    t_excess: Parameter,
}

/// A reference at the time of each source sample: the samples around it, and the share of each.
struct Reference {
    samples: [Vec<usize>; 2],
    shares: [Vec<f64>; 2],
    /// For each sample of the grid, the sum of its shares.
    uses: Vec<f64>,
}

impl SwitchRatio {
    /// From the names of the two reference positions. The output is `Q` itself.
    pub fn new(load: impl Into<String>, noise_source: impl Into<String>) -> Self {
        Self {
            load: load.into(),
            noise_source: noise_source.into(),
            t_load: 0.0.into(),
            t_excess: 1.0.into(),
        }
    }

    /// The load's temperature, and how much hotter the noise source is: each one number, or one for
    /// each channel that reaches the stage.
    pub fn temperatures(
        self,
        t_load: impl Into<Parameter>,
        t_excess: impl Into<Parameter>,
    ) -> Self {
        Self { t_load: t_load.into(), t_excess: t_excess.into(), ..self }
    }

    /// The source samples, and the load and the noise source at their times.
    fn pair(&self, state: &State) -> Result<(Vec<usize>, [Reference; 2])> {
        let (switch, time) = (state.main_switch(), state.grid().time());
        let names: Vec<_> = switch.iter().flat_map(|switch| switch.names()).collect();
        let name = |t: usize| switch.map_or("", |switch| names[switch.index()[t]]);
        let references = [&*self.load, &*self.noise_source];
        if let Some(missing) = references.iter().find(|name| !names.contains(name)) {
            return Err(Error::unknown("switch position", missing, &names));
        }
        let sources: Vec<_> = (0..time.len()).filter(|&t| !references.contains(&name(t))).collect();
        if sources.is_empty() || self.load == self.noise_source {
            return Err(Error::setting(
                "the switch",
                "without a third position",
                "on the load, the noise source and a source",
            ));
        }
        // A sample that is all flagged, as one is while the switch settles, is passed over.
        let (weight, channels) = (state.weigher(), state.grid().shape()[1]);
        let [load, noise] = references.map(|reference| {
            let is_usable =
                |&t: &usize| name(t) == reference && (0..channels).any(|n| weight(t, n) > 0.0);
            let mut own: Vec<_> = (0..time.len()).filter(is_usable).collect();
            own.sort_by(|&a, &b| time[a].total_cmp(&time[b]));
            (!own.is_empty()).then(|| Reference::new(&own, &sources, time)).ok_or_else(|| {
                Error::setting(
                    format!("the position `{reference}`"),
                    "all flagged",
                    "measured at least once",
                )
            })
        });
        Ok((sources, [load?, noise?]))
    }
}

impl Reference {
    /// Beyond its first or last sample, a reference keeps that sample's value.
    fn new(own: &[usize], sources: &[usize], time: &[f64]) -> Self {
        let mut this = Self {
            samples: Default::default(),
            shares: Default::default(),
            uses: vec![0.0; time.len()],
        };
        for &t in sources {
            let next = own.partition_point(|&other| time[other] <= time[t]);
            let [before, after] = [own[next.saturating_sub(1)], own[next.min(own.len() - 1)]];
            let late = if before == after {
                0.0
            } else {
                (time[t] - time[before]) / (time[after] - time[before])
            };
            // A neighbour with no share must not bring its flags.
            for (side, (sample, share)) in
                [(before, 1.0 - late), (if late > 0.0 { after } else { before }, late)]
                    .into_iter()
                    .enumerate()
            {
                this.samples[side].push(sample);
                this.shares[side].push(share);
                this.uses[sample] += share;
            }
        }
        this
    }

    fn of(&self, data: &Field) -> Field {
        let [early, late] = [0, 1]
            .map(|side| data.rows(&self.samples[side]) * Field::per_sample(&*self.shares[side]));
        early + late
    }

    /// Rows that share a reference sample share its noise. Charging each of them for all its uses
    /// makes the variance of any sum over rows right or too large, and never too small.
    fn variance(&self, row: usize, weight: impl Fn(usize) -> f64) -> f64 {
        let part = |side: usize| {
            let (sample, share) = (self.samples[side][row], self.shares[side][row]);
            if share > 0.0 { share * self.uses[sample] / weight(sample) } else { 0.0 }
        };
        part(0) + part(1)
    }
}

impl Operator for SwitchRatio {
    fn forward(&self, state: &State) -> Result<State> {
        let state = flag_non_finite(state)?;
        let state = if state.checks_values() { state.with_absolute_weights()? } else { state };
        let ((sources, [load, noise]), weight) = (self.pair(&state)?, state.weigher());
        let (data, shape) =
            (state.data()?.expand(state.grid().shape()), [sources.len(), state.grid().shape()[1]]);
        let variances = |row: usize, n: usize| {
            [
                weight(sources[row], n).recip(),
                load.variance(row, |t| weight(t, n)),
                noise.variance(row, |t| weight(t, n)),
            ]
        };
        let good = Array::from_fn(shape, |row, n| {
            variances(row, n).iter().sum::<f64>().is_finite().into()
        });
        // An empty bin holds zero, and a ratio of zeros would spoil every gradient.
        let (cold, good) = (load.of(&data), Field::from(good.to_tensor(state.device())));
        let step = Field::scalar(1.0).replace(&good, &(noise.of(&data) - &cold));
        let ratio = Field::scalar(0.0).replace(&good, &(data.rows(&sources) - cold)) / &step;
        let [t_load, t_excess] = [(&self.t_load, "t_load"), (&self.t_excess, "t_excess")]
            .map(|(parameter, name)| parameter.on(&state, name, Varies::InFreq));
        let (rows, time): (Vec<_>, _) =
            sources.iter().map(|&t| (vec![t], state.grid().time()[t])).unzip();
        let t_excess = t_excess?;
        let after = state.regrouped(&rows, time, 1)?.with_data(&ratio * &t_excess + t_load?)?;
        if !state.checks_values() {
            return Ok(after);
        }
        let (ratio, gain) = (ratio.to_array()?, (step / t_excess).to_array()?);
        after.weighted_and_flagged(Array::from_fn(shape, |row, n| {
            let ([source, load, noise], q) = (variances(row, n), ratio.at(row, n));
            let weight =
                gain.at(row, n).powi(2) / (source + (1.0 - q).powi(2) * load + q * q * noise);
            if weight.is_finite() { weight } else { 0.0 }
        }))
    }

    fn node(&self) -> Option<&str> {
        Some("apply_cal")
    }
}
