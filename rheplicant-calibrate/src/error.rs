//! Why a calibration is refused, or should not be trusted.

pub(crate) use rheplicant::require;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in calibrating.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("the load `{name}`: {error}")]
    Load { name: String, error: rheplicant::Error },
    #[error(
        "the loads' temperatures differ by under 1 K, so nothing sets the scale; add a hot or a \
         cold load"
    )]
    OneTemperature,
    #[error(
        "the loads do not determine the solution; add loads that reflect strongly, such as an \
         open and a shorted cable, or use fewer terms"
    )]
    Undetermined,
    #[error(
        "two of the standards read alike, or are alike, at {} MHz; check which file is which",
        .freq / 1e6
    )]
    Standards { freq: f64 },
    #[error(transparent)]
    Input(#[from] rheplicant::Error),
    #[error(transparent)]
    Model(#[from] rheplicant_infer::Error),
}

/// A reason not to trust a solution.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Problem {
    #[error(
        "The scale is not clearly above zero at {:.3} MHz. Check that each load has its own \
         spectrum and temperature, and that the band has data throughout.",
        .freq / 1e6
    )]
    Scale { freq: f64 },
    #[error(
        "The loads say little about `{spectrum}`, so its prior shapes it. Add an open and a \
         shorted cable, or use fewer terms."
    )]
    Prior { spectrum: &'static str },
    #[error(
        "The solution misses the load `{load}` by {rms:.1} K, far more than its noise. Check the \
         reflections and temperatures, flag interference, or use more terms."
    )]
    Misfit { load: String, rms: f64 },
    #[error(
        "Noise in the switch ratios biases the equal-weight fit by {distance:.1} standard \
         deviations. Weight the loads by their noise, which removes the bias."
    )]
    Diluted { distance: f64 },
    #[error(
        "The solution was still moving after {passes} passes. Average more, or use fewer terms."
    )]
    Unsettled { passes: usize },
}

/// Refuses the first channel that is `bad`.
pub(crate) fn require_each(
    name: &str,
    freq: &[f64],
    bad: impl Fn(usize) -> Option<f64>,
    expected: &str,
) -> rheplicant::Result<()> {
    freq.iter().enumerate().try_for_each(|(channel, freq)| match bad(channel) {
        Some(value) => require(false, name, format!("{value} at {} MHz", freq / 1e6), expected),
        None => Ok(()),
    })
}

pub(crate) fn require_len(name: &str, len: usize, channels: usize) -> rheplicant::Result<()> {
    require(len == channels, name, format!("{len} long"), format!("{channels}, as the frequencies"))
}

pub(crate) fn require_rising(freq: &[f64]) -> rheplicant::Result<()> {
    let before = |at: usize| at.checked_sub(1).map_or(0.0, |at| freq[at]);
    let bad = |at: usize| (!(freq[at] > before(at) && freq[at].is_finite())).then_some(freq[at]);
    require_each("a frequency", freq, bad, "above zero, and above the one before it")
}
