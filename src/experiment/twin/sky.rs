//! The nodes before the beam.

use rheplicant::Dimension::{Frequency, Temperature, Time};
use rheplicant::{AnyOperator, Array, Operator};
use rheplicant_radio::ForegroundFamily::{self, *};
use rheplicant_radio::{
    Foreground, GlobalSignal, Ionosphere, Lineshape, PointSources, Rfi, TanhSignal, TanhStep,
    Troposphere, UniformSky,
};

use super::form::{FRACTION, NOT_NEGATIVE, POSITIVE};
use super::{Entry, Form, Key};
use crate::failure::Result;

pub(super) const REF_FREQ: Key =
    Key::setting("ref_freq", "where x = freq / ref_freq is 1").unit(Frequency);
pub(super) const LINE_WIDTH: Key =
    Key::setting("line_width", "at least one channel; for a Gaussian, a quarter of one")
        .unit(Frequency);
pub(super) const LINESHAPE: Key =
    Key::setting("lineshape", "\"sinc2\" (the default) or \"gaussian\"").optional();

const DEPTH: Key = Key::parameter("depth", "of the trough").unit(Temperature);
const CENTRE: Key = Key::parameter("centre", "of the trough").unit(Frequency);
const SERIES: &[Key] =
    &[Key::parameter("coefficients", "a list: a_0, a_1, ...").unit(Temperature), REF_FREQ];
const ELEVATION: Key = Key::setting("elevation", "of the line of sight, in degrees").or(90.0);
const SCATTER: Key = Key::parameter("scatter", "standard deviation of the amplitude's logarithm")
    .or(0.0)
    .within(NOT_NEGATIVE);

const fn step(height: Key) -> [Key; 3] {
    [
        height,
        Key::parameter("z_half", "redshift at half height"),
        Key::parameter("dz", "width in redshift").within(POSITIVE),
    ]
}

pub(super) const FORMS: &[Form] = &[
    Form {
        node: "global_signal",
        model: "gaussian",
        about: "-depth exp(-((freq - centre) / width)^2 / 2)",
        keys: &[DEPTH, CENTRE, Key::parameter("width", "standard deviation").unit(Frequency)],
        read: |e| {
            Ok(GlobalSignal::gaussian(e.number("depth")?, e.number("centre")?, e.number("width")?)
                .erase())
        },
    },
    Form {
        node: "global_signal",
        model: "flattened_gaussian",
        about: "a flat-bottomed trough",
        keys: &[
            DEPTH,
            CENTRE,
            Key::parameter("width", "full width at half depth").unit(Frequency),
            Key::parameter("flattening", "near 0 it is a Gaussian"),
        ],
        read: |e| {
            let [depth, centre, width, flattening] =
                ["depth", "centre", "width", "flattening"].map(|key| e.number(key));
            Ok(GlobalSignal::flattened(depth?, centre?, width?, flattening?).erase())
        },
    },
    Form {
        node: "global_signal",
        model: "tanh",
        about: "the signal of three steps, each height (1 + tanh((z_half - z) / dz)) / 2",
        keys: &[
            Key::table(
                "lyman_alpha",
                "the Lyman-alpha flux",
                &step(Key::parameter("height", "in 1e-21 erg/s/cm^2/Hz/sr").within(NOT_NEGATIVE)),
            ),
            Key::table(
                "heating",
                "what is added to the gas temperature",
                &step(Key::parameter("height", "in kelvin, without a unit").within(NOT_NEGATIVE)),
            ),
            Key::table(
                "ionisation",
                "the ionised fraction",
                &step(Key::parameter("height", "its final value").or(1.0).within(FRACTION)),
            ),
            Key::setting("omega_b_h2", "density of baryons").or(0.0224),
            Key::setting("omega_m_h2", "density of matter").or(0.143),
        ],
        read: |e| {
            let step = |name| -> Result<_> {
                let step = e.table(name)?;
                Ok(TanhStep::new(
                    step.number("height")?,
                    step.number("z_half")?,
                    step.number("dz")?,
                ))
            };
            let signal =
                TanhSignal::new(step("lyman_alpha")?, step("heating")?, step("ionisation")?);
            Ok(signal.cosmology(e.number("omega_b_h2")?, e.number("omega_m_h2")?).erase())
        },
    },
    Form {
        node: "global_signal",
        model: "tabulated",
        about: "scale times a table, interpolated linearly",
        keys: &[
            Key::setting("freq", "a list, or { file, column }").unit(Frequency),
            Key::setting("temperature", "the signal at those frequencies").unit(Temperature),
            Key::parameter("scale", "multiplies the table").or(1.0),
        ],
        read: |e| {
            let signal = GlobalSignal::tabulated(
                &e.list("freq")?,
                &e.list("temperature")?,
                e.number("scale")?,
            );
            Ok(e.item.blame(signal)?.erase())
        },
    },
    Form {
        node: "foregrounds",
        model: "power_law",
        about: "amplitude x^-spectral_index",
        keys: &[
            Key::parameter("amplitude", "at ref_freq").unit(Temperature),
            Key::parameter("spectral_index", "positive for a falling spectrum"),
            REF_FREQ,
        ],
        read: |e| {
            let [amplitude, index, freq] =
                ["amplitude", "spectral_index", "ref_freq"].map(|key| e.number(key));
            Ok(Foreground::power_law(amplitude?, index?, freq?).erase())
        },
    },
    Form {
        node: "foregrounds",
        model: "log_polynomial",
        about: "exp(sum a_n (ln x)^n) in kelvin; the coefficients are plain numbers",
        keys: SERIES,
        read: |e| smooth(e, LogPolynomial),
    },
    Form {
        node: "foregrounds",
        model: "linlog",
        about: "x^-2.5 sum a_n (ln x)^n",
        keys: SERIES,
        read: |e| smooth(e, LinLog),
    },
    Form {
        node: "foregrounds",
        model: "edges_polynomial",
        about: "sum a_n x^(n - 2.5)",
        keys: SERIES,
        read: |e| smooth(e, EdgesPolynomial),
    },
    Form {
        node: "foregrounds",
        model: "physical",
        about: "a_0 x^(-2.5 + a_1 + a_2 ln x) exp(-a_3 / x^2) + a_4 / x^2; only a_0 and a_4 are in kelvin",
        keys: SERIES,
        read: |e| smooth(e, Physical),
    },
    Form {
        node: "foregrounds",
        model: "physical_linear",
        about: "x^-2.5 (a_0 + a_1 ln x + a_2 (ln x)^2) + a_3 x^-4.5 + a_4 x^-2",
        keys: SERIES,
        read: |e| smooth(e, PhysicalLinear),
    },
    Form {
        node: "point_sources",
        model: "constant",
        about: "level",
        keys: &[Key::parameter("level", "of all sources together").unit(Temperature)],
        read: |e| Ok(PointSources::new(e.number("level")?).erase()),
    },
    Form {
        node: "uniform_sky",
        model: "constant",
        about: "amplitude",
        keys: &[Key::parameter("amplitude", "2.7255 K for the CMB").unit(Temperature)],
        read: |e| Ok(UniformSky::new(e.number("amplitude")?).erase()),
    },
    Form {
        node: "ionosphere",
        model: "distortion",
        about: "d (1 + delta x^-2)",
        keys: &[Key::parameter("delta", "negative for absorption"), REF_FREQ],
        read: |e| Ok(Ionosphere::new(e.number("delta")?, e.number("ref_freq")?).erase()),
    },
    Form {
        node: "ionosphere",
        model: "slab",
        about: "d e^-tau + t_e (1 - e^-tau), with tau = tau0 x^-2 at the zenith",
        keys: &[
            Key::parameter("tau0", "optical depth; may vary in time").within(NOT_NEGATIVE),
            Key::parameter("t_e", "of the electrons; may vary in time")
                .unit(Temperature)
                .within(NOT_NEGATIVE),
            REF_FREQ,
            ELEVATION,
        ],
        read: |e| {
            let slab = Ionosphere::slab(e.series("tau0")?, e.series("t_e")?, e.number("ref_freq")?);
            Ok(slab.elevation(e.number("elevation")?).erase())
        },
    },
    Form {
        node: "atmosphere_field",
        model: "slab",
        about: "d e^-tau + t_atm (1 - e^-tau), with tau = tau_zenith / sin(elevation)",
        keys: &[
            Key::parameter("tau_zenith", "optical depth; may vary over the grid")
                .within(NOT_NEGATIVE),
            Key::parameter("t_atm", "of the air; may vary over the grid")
                .unit(Temperature)
                .within(NOT_NEGATIVE),
            ELEVATION,
        ],
        read: |e| {
            let air = Troposphere::new(e.spectrum("tau_zenith")?, e.spectrum("t_atm")?);
            Ok(air.elevation(e.number("elevation")?).erase())
        },
    },
    Form {
        node: "rfi_field",
        model: "scattered",
        about: "amplitude in random cells",
        keys: &[
            Key::parameter("amplitude", "in a cell that is hit").unit(Temperature),
            Key::setting("occupancy", "the chance of a hit").within(FRACTION),
        ],
        read: |e| Ok(Rfi::scattered(e.number("amplitude")?, e.number("occupancy")?).erase()),
    },
    Form {
        node: "rfi_field",
        model: "lines",
        about: "transmitters that go on and off at random",
        keys: &[
            Key::parameter(
                "amplitude",
                "median over all channels together; one, or one for each line",
            )
            .unit(Temperature),
            Key::setting("centres", "a list, or { file, column }").unit(Frequency),
            LINE_WIDTH,
            LINESHAPE,
            Key::setting("duty", "the share of the time that a line is on")
                .or(1.0)
                .within(FRACTION),
            Key::setting("duration", "mean length of a spell; needed if duty is below 1")
                .unit(Time)
                .optional(),
            SCATTER,
        ],
        read: |e| {
            let amplitude = Array::row(e.list("amplitude")?);
            let mut lines = Rfi::lines(amplitude, e.list("centres")?, e.number("line_width")?);
            match (e.number("duty")?, e.get("duration")) {
                (1.0, None) => {}
                (1.0, Some(item)) => {
                    return Err(item
                        .error("a line that is always on has no duration; add a `duty` below 1"));
                }
                (duty, _) => lines = lines.intermittent(duty, e.number("duration")?),
            }
            Ok(lines.lineshape(lineshape(e)?).scatter(e.number("scatter")?).erase())
        },
    },
    Form {
        node: "rfi_field",
        model: "bursts",
        about: "broadband bursts of one sample, at random times",
        keys: &[
            Key::parameter("amplitude", "median in one channel; may vary in frequency")
                .unit(Temperature),
            Key::setting("interval", "mean time between bursts").unit(Time),
            SCATTER,
        ],
        read: |e| {
            let bursts = Rfi::bursts(e.spectrum("amplitude")?, e.number("interval")?);
            Ok(bursts.scatter(e.number("scatter")?).erase())
        },
    },
];

pub(super) fn lineshape(entry: &Entry) -> Result<Lineshape> {
    let shapes = [("sinc2", Lineshape::Sinc2), ("gaussian", Lineshape::Gaussian)];
    entry.get("lineshape").map_or(Ok(Lineshape::default()), |item| item.choice(&shapes))
}

fn smooth(entry: &Entry, family: ForegroundFamily) -> Result<AnyOperator> {
    Ok(Foreground::smooth(family, entry.list("coefficients")?, entry.number("ref_freq")?).erase())
}
