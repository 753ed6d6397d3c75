//! A calibration's measurements and settings, once they are known to be sound.

use rheplicant::{Array, Basis, Execution, Grid};
use rheplicant_radio::Complex64;

use crate::error::{require, require_each, require_len, require_rising};
use crate::scatter::mean;
use crate::source::Channel;
use crate::{Error, Load, Result, Terms};

const MAX_TERMS: usize = 48;
/// The most terms that the evidence is asked about, unless the settings say otherwise.
const SEARCHED: Terms = Terms { scale: 16, waves: 16 };
/// The most cells times unknowns for which the linear engine keeps an exact factor.
const MAX_VALUES: usize = 1 << 27;

/// How much each channel of each load counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weighting {
    /// By its noise, widened where the load's residuals call for it.
    Noise,
    /// Equally, as in a plain least-squares fit. The errors are those of the worst load.
    Equal,
}

/// How to calibrate.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The terms to fit, or with `choose_terms` the most to try. Without them, up to 16 are tried.
    pub terms: Option<Terms>,
    /// Whether the evidence chooses among all smaller numbers of `terms`.
    pub choose_terms: bool,
    /// The weights.
    pub weighting: Weighting,
    /// The nominal temperature of the internal load, in kelvin. The offset is taken from it.
    pub t_load: f64,
    /// The nominal excess of the noise source, in kelvin. The scale multiplies it.
    pub t_noise: f64,
    /// Where the model runs.
    pub execution: Execution,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            terms: None,
            choose_terms: false,
            weighting: Weighting::Noise,
            t_load: 300.0,
            t_noise: 1000.0,
            execution: Execution::default(),
        }
    }
}

/// Loads that were measured through one receiver, on one frequency axis.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// With a sample for each load.
    pub(crate) grid: Grid,
    pub(crate) receiver: Vec<Complex64>,
    pub(crate) loads: Vec<(Load, Vec<Channel>)>,
    pub(crate) settings: Settings,
    /// The most terms that are fitted, and that many Legendre polynomials in each channel.
    pub(crate) most: Terms,
    pub(crate) basis: Array,
}

impl Calibration {
    /// From rising frequencies in hertz, the receiver's reflection at each, and the loads.
    pub fn new(
        freq: &[f64],
        receiver: &[Complex64],
        loads: &[Load],
        mut settings: Settings,
    ) -> Result<Self> {
        require(loads.len() >= 2, "the number of loads", loads.len(), "at least 2, and usually 4")?;
        require(freq.len() >= 8, "the number of channels", freq.len(), "at least 8")?;
        require_rising(freq)?;
        require_len("the receiver's reflection", receiver.len(), freq.len())?;
        let bad =
            |at: usize| Some(receiver[at].norm()).filter(|size| size.is_nan() || *size >= 1.0);
        require_each("the magnitude of the receiver's reflection", freq, bad, "under 1")?;
        rheplicant::Error::require_positive("t_noise", settings.t_noise)?;
        require(settings.t_load.is_finite(), "t_load", settings.t_load, "finite")?;

        let cap = MAX_TERMS.min(freq.len() / 4);
        let searched = Terms { scale: SEARCHED.scale.min(cap), waves: SEARCHED.waves.min(cap) };
        let most = settings.terms.unwrap_or(searched);
        settings.choose_terms |= settings.terms.is_none();
        for terms in [most.scale, most.waves] {
            let expected = format!("between 1 and {cap}, for {} channels", freq.len());
            require((1..=cap).contains(&terms), "the number of terms", terms, expected)?;
        }
        let values = (loads.len() * most.unknowns()).saturating_mul(freq.len());
        let expected = format!("at most {MAX_VALUES}; average channels, or use fewer terms");
        require(values <= MAX_VALUES, "loads times channels times unknowns", values, expected)?;

        let prepare = |load: &Load| match load.channels(freq, receiver) {
            Ok(channels) => Ok((load.clone(), channels)),
            Err(error) => Err(Error::Load { name: load.name.clone(), error }),
        };
        let prepared = loads.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        // At one temperature a scale of zero fits every load exactly.
        let levels = || loads.iter().map(|load| mean(load.temperature.iter().copied()));
        if levels().fold(0.0, f64::max) - levels().fold(f64::INFINITY, f64::min) < 1.0 {
            return Err(Error::OneTemperature);
        }
        let data: usize = prepared.iter().map(|(_, channels)| channels.len()).sum();
        let expected = format!("over twice the {} unknowns; use fewer terms", most.unknowns());
        require(data > 2 * most.unknowns(), "the number of unflagged data", data, expected)?;
        Ok(Self {
            grid: Grid::new((0..loads.len()).map(|load| load as f64).collect::<Vec<_>>(), freq)?,
            receiver: receiver.into(),
            loads: prepared,
            settings,
            most,
            basis: Basis::Legendre.matrix_at(freq, most.scale.max(most.waves))?,
        })
    }

    /// The channels' frequencies, in hertz.
    pub fn freq(&self) -> &[f64] {
        self.grid.freq()
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
