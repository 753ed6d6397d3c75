//! The sky-averaged 21 cm signal.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Operator, Parameter, Result, State, Varies};

use crate::interpolate::interpolate;

/// A Gaussian absorption trough: `-depth exp(-((freq - centre) / width)^2 / 2)`.
#[derive(Module, Debug)]
pub struct GlobalSignal {
    depth: Parameter,
    centre: Parameter,
    width: Parameter,
}

impl GlobalSignal {
    /// A trough of `depth` (K) at `centre` (Hz), whose standard deviation is `width` (Hz).
    pub fn gaussian(depth: f64, centre: f64, width: f64) -> Self {
        Self { depth: depth.into(), centre: centre.into(), width: width.into() }
    }

    /// A flat-bottomed trough of `depth` (K) at `centre` (Hz). Here `width` (Hz) is the full width
    /// at half depth. It tends to a Gaussian as `flattening` tends to zero.
    pub fn flattened(depth: f64, centre: f64, width: f64, flattening: f64) -> FlattenedGaussian {
        let Self { depth, centre, width } = Self::gaussian(depth, centre, width);
        FlattenedGaussian { depth, centre, width, flattening: flattening.into() }
    }

    /// A table of `temperature` (K) at `freq` (Hz), in rising or falling order, times `scale`.
    pub fn tabulated(freq: &[f64], temperature: &[f64], scale: f64) -> Result<TabulatedSignal> {
        if freq.len() < 2 || freq.len() != temperature.len() {
            let found = format!("{} temperatures at {} frequencies", temperature.len(), freq.len());
            return Err(Error::shape("the table", found, "two or more of each, and as many"));
        }
        let mut columns = [freq.to_vec(), temperature.to_vec()];
        if freq[0] > freq[1] {
            columns.iter_mut().for_each(|column| column.reverse());
        }
        if !columns[0].is_sorted_by(|a, b| a < b)
            || !columns.iter().flatten().all(|x| x.is_finite())
        {
            let expected = "finite, with frequencies that only rise or only fall";
            return Err(Error::setting("the table", "out of order or not finite", expected));
        }
        Ok(TabulatedSignal { scale: scale.into(), table: columns.map(Array::row) })
    }
}

impl Operator for GlobalSignal {
    fn forward(&self, state: &State) -> Result<State> {
        let number = |name, parameter: &Parameter| parameter.on(state, name, Varies::Never);
        let offset =
            (state.freq() - number("centre", &self.centre)?) / number("width", &self.width)?;
        state.with_data(-number("depth", &self.depth)? * (offset.square() * -0.5).exp())
    }

    fn node(&self) -> Option<&str> {
        Some("global_signal")
    }
}

/// The flattened Gaussian of Bowman et al. (2018), made by [`GlobalSignal::flattened`].
///
/// With `tau` the flattening, it is `-depth (1 - exp(-tau e^B)) / (1 - e^-tau)`, where
/// `B = 4 ((freq - centre) / width)^2 ln(-ln((1 + e^-tau) / 2) / tau)`.
#[derive(Module, Debug)]
pub struct FlattenedGaussian {
    depth: Parameter,
    centre: Parameter,
    width: Parameter,
    flattening: Parameter,
}

impl Operator for FlattenedGaussian {
    fn forward(&self, state: &State) -> Result<State> {
        let number = |name, parameter: &Parameter| parameter.on(state, name, Varies::Never);
        let tau = number("flattening", &self.flattening)?;
        let offset =
            (state.freq() - number("centre", &self.centre)?) / number("width", &self.width)?;
        let floor = (-&tau).expm1();
        let sharpness = 4.0 * (-(&floor * 0.5).ln1p() / &tau).ln();
        let shape = (-tau * (offset.square() * sharpness).exp()).expm1();
        state.with_data(-number("depth", &self.depth)? / floor * shape)
    }

    fn node(&self) -> Option<&str> {
        Some("global_signal")
    }
}

/// `scale` times a table, made by [`GlobalSignal::tabulated`]. It is interpolated linearly, and
/// never extrapolated.
#[derive(Module, Debug)]
pub struct TabulatedSignal {
    scale: Parameter,
    #[module(skip)]
    table: [Array; 2],
}

impl Operator for TabulatedSignal {
    fn forward(&self, state: &State) -> Result<State> {
        let [knots, values] = self.table.each_ref().map(Array::values);
        let template = interpolate(knots, |i| values[i], state.grid().freq()).map_err(|outside| {
            let found = format!("{} to {} Hz", knots[0], knots[knots.len() - 1]);
            Error::setting("the table", found, format!("extended to {} Hz", outside.target))
        });
        let template = Field::per_channel(template?);
        state.with_data(self.scale.on(state, "scale", Varies::Never)? * template)
    }

    fn node(&self) -> Option<&str> {
        Some("global_signal")
    }
}
