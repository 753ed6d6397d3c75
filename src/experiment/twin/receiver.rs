//! The nodes from the receiver's input to the digitiser.

use rheplicant::Dimension::{Frequency, Temperature, Time};
use rheplicant::{AnyOperator, Array, Operator};
use rheplicant_radio::{
    Adc, Bandpass, Butterworth, CwTone, Emi, Flicker, Gain, GainDrift, Noise, NoiseWave,
    RadiometerNoise, StandingWave, ThermalGain,
};

use super::form::{AMBIENT, FRACTION, NOT_NEGATIVE, POSITIVE};
use super::reflection::{self, gamma};
use super::sky::{LINE_WIDTH, LINESHAPE, lineshape};
use super::{Entry, Form, Item, Key, LOADS};
use crate::failure::Result;

const EDGE: &[Key] = &[
    Key::parameter("corner", "where the power is halved").unit(Frequency).within(POSITIVE),
    Key::setting("order", "the number of poles"),
];
const DIGITISER: &[Key] =
    &[Key::parameter("scale", "counts for each unit of d"), Key::setting("n_bits", "1 to 64")];

const fn wave(name: &'static str, about: &'static str) -> Key {
    Key::parameter(name, about).unit(Temperature).or(0.0)
}

pub(super) const FORMS: &[Form] = &[
    Form {
        node: "noise_wave",
        model: "waves",
        about: "mismatch and the receiver's noise; each temperature may vary over the grid",
        keys: &[
            wave("t_unc", "uncorrelated"),
            wave("t_cos", "correlated, in phase"),
            wave("t_sin", "correlated, in quadrature"),
            wave("t_rx", "the receiver's own"),
            Key::table("gamma_rec", "the receiver's reflection", reflection::KEYS),
            Key::table(
                "gamma_src",
                "a reflection under the name of each switch position",
                reflection::KEYS,
            )
            .optional(),
        ],
        read: noise_wave,
    },
    Form {
        node: "cw_tone",
        model: "tone",
        about: "d plus a line of known power, whose channels are protected from flagging",
        keys: &[
            Key::setting("amplitude", "in all channels together").unit(Temperature),
            Key::setting("tone_freq", "at the first sample").unit(Frequency),
            LINE_WIDTH,
            LINESHAPE,
            Key::setting("drift_rate", "in Hz/s").or(0.0),
            Key::setting("amplitude_drift_rate", "fractional change in each second").or(0.0),
            Key::setting(
                "protect_floor",
                "the share of the peak above which a channel is protected",
            )
            .or(0.01),
        ],
        read: |e| {
            let tone = CwTone::new(
                e.number("amplitude")?,
                e.number("tone_freq")?,
                e.number("line_width")?,
            )
            .lineshape(lineshape(e)?)
            .drift_rate(e.number("drift_rate")?)
            .amplitude_drift_rate(e.number("amplitude_drift_rate")?);
            Ok(tone.protect_floor(e.number("protect_floor")?).erase())
        },
    },
    Form {
        node: "bandpass",
        model: "profile",
        about: "d bandpass",
        keys: &[Key::parameter("bandpass", "may vary in frequency")],
        read: |e| Ok(Bandpass::new(e.spectrum("bandpass")?).erase()),
    },
    Form {
        node: "bandpass",
        model: "measured",
        about: "d |S21|^2, which is then the parameter `bandpass`",
        keys: &[Key::setting("file", "a Touchstone two-port")],
        read: |e| {
            let file = e.require("file")?;
            Ok(file.blame(Bandpass::measured(&reflection::two_port(file)?, e.grid.freq()))?.erase())
        },
    },
    Form {
        node: "bandpass",
        model: "low_pass",
        about: "d / (1 + (freq / corner)^(2 order))",
        keys: EDGE,
        read: |e| {
            Ok(Butterworth::low_pass(e.number("corner")?, e.require("order")?.whole()?).erase())
        },
    },
    Form {
        node: "bandpass",
        model: "high_pass",
        about: "d / (1 + (corner / freq)^(2 order))",
        keys: EDGE,
        read: |e| {
            Ok(Butterworth::high_pass(e.number("corner")?, e.require("order")?.whole()?).erase())
        },
    },
    Form {
        node: "bandpass",
        model: "standing_wave",
        about: "d / |1 - reflection exp(i phase - 2 pi i freq delay)|^2",
        keys: &[
            Key::parameter(
                "reflection",
                "the product of the two magnitudes; may vary in frequency",
            )
            .within(FRACTION),
            Key::parameter("phase", "in radians; may vary in frequency").or(0.0),
            Key::parameter("delay", "there and back").unit(Time).within(NOT_NEGATIVE),
        ],
        read: |e| {
            Ok(StandingWave::new(
                e.spectrum("reflection")?,
                e.spectrum("phase")?,
                e.number("delay")?,
            )
            .erase())
        },
    },
    Form {
        node: "gain",
        model: "profile",
        about: "d gain",
        keys: &[Key::parameter("gain", "may vary in time")],
        read: |e| Ok(Gain::new(e.series("gain")?).erase()),
    },
    Form {
        node: "gain",
        model: "flicker",
        about: "d (1 + delta), where delta is random with the two-sided spectrum (knee / f)^alpha / bandwidth",
        keys: &[
            Key::setting("knee", "where the drift equals the radiometer noise of that bandwidth")
                .unit(Frequency),
            Key::setting("alpha", "the slope, from 0 to 4"),
            Key::setting("cutoff", "the lowest frequency with any power").unit(Frequency),
            Key::setting("bandwidth", "for which the knee is quoted").unit(Frequency),
            Key::setting("seed", "fixes one drift, whose standard normals are the parameter `z`")
                .optional(),
            Key::setting("modes", "with a seed, keeps only so many of the slowest modes")
                .optional(),
        ],
        read: flicker,
    },
    Form {
        node: "gain",
        model: "thermal",
        about: "d (1 + kappa (T - t_ref)), where T is the environment's temperature",
        keys: &[
            Key::parameter("kappa", "fractional change for each kelvin; may vary in frequency"),
            Key::setting("t_ref", "where the factor is 1").unit(Temperature).within(AMBIENT),
        ],
        read: |e| Ok(ThermalGain::new(e.spectrum("kappa")?, e.number("t_ref")?).erase()),
    },
    Form {
        node: "noise",
        model: "white",
        about: "d + sigma n, or d (1 + n / sqrt(channel_width integration_time)), for a standard normal n",
        keys: &[
            Key::setting("sigma", "in the units of d; may vary over the grid")
                .unit(Temperature)
                .optional()
                .within(NOT_NEGATIVE),
            Key::setting("channel_width", "for radiometer noise").unit(Frequency).optional(),
            Key::setting("integration_time", "for radiometer noise").unit(Time).optional(),
        ],
        read: |e| match (e.get("sigma"), e.get("channel_width").or(e.get("integration_time"))) {
            (Some(_), None) => Ok(Noise::new(e.spectrum("sigma")?).erase()),
            (None, Some(_)) => {
                Ok(RadiometerNoise::new(e.number("channel_width")?, e.number("integration_time")?)
                    .erase())
            }
            _ => Err(e.item.expected("either `sigma`, or `channel_width` with `integration_time`")),
        },
    },
    Form {
        node: "emi",
        model: "comb",
        about: "d plus amplitude in channels 0, period, 2 period, ...",
        keys: &[
            Key::parameter("amplitude", "in the units of d").unit(Temperature),
            Key::setting("period", "a number of channels"),
        ],
        read: |e| Ok(Emi::comb(e.number("amplitude")?, e.require("period")?.whole()?).erase()),
    },
    Form {
        node: "emi",
        model: "harmonics",
        about: "d plus a line of amplitude k^-roll_off at each frequency k fundamental in the band",
        keys: &[
            Key::parameter("amplitude", "in the units of d, in all channels together")
                .unit(Temperature),
            Key::setting("fundamental", "of the clock").unit(Frequency),
            LINE_WIDTH,
            LINESHAPE,
            Key::setting("roll_off", "2 for square pulses").or(0.0),
        ],
        read: |e| {
            let emi = Emi::harmonics(
                e.number("amplitude")?,
                e.number("fundamental")?,
                e.number("line_width")?,
            );
            Ok(emi.lineshape(lineshape(e)?).roll_off(e.number("roll_off")?).erase())
        },
    },
    Form {
        node: "adc",
        model: "clipping",
        about: "scale d, clipped at 2^(n_bits - 1) either way",
        keys: DIGITISER,
        read: |e| Ok(adc(e)?.erase()),
    },
    Form {
        node: "adc",
        model: "quantiser",
        about: "scale d, rounded to whole counts from -2^(n_bits - 1) to 2^(n_bits - 1) - 1",
        keys: DIGITISER,
        read: |e| Ok(adc(e)?.quantised().erase()),
    },
];

fn noise_wave(e: &Entry) -> Result<AnyOperator> {
    let mut waves = NoiseWave::new(gamma(&e.table("gamma_rec")?)?)
        .t_unc(e.spectrum("t_unc")?)
        .t_cos(e.spectrum("t_cos")?)
        .t_sin(e.spectrum("t_sin")?)
        .t_rx(e.spectrum("t_rx")?);
    let listed = e.get("gamma_src").map(Item::entries).transpose()?;
    let mut sources: Vec<_> = listed.into_iter().flatten().collect();
    for (name, load) in e.section.optional(LOADS, Item::entries)?.into_iter().flatten() {
        let Some(item) = load.get("gamma") else { continue };
        if listed.is_some_and(|listed| listed.contains_key(name)) {
            return Err(
                item.error(format!("noise_wave.gamma_src.{name} gives this too; remove one"))
            );
        }
        sources.push((name, item));
    }
    for (name, item) in sources {
        waves = waves.source(name, gamma(&e.at(item, reflection::KEYS)?)?);
    }
    Ok(waves.erase())
}

fn flicker(e: &Entry) -> Result<AnyOperator> {
    let [knee, alpha, cutoff, bandwidth] =
        ["knee", "alpha", "cutoff", "bandwidth"].map(|key| e.number(key));
    let spectrum = Flicker { knee: knee?, alpha: alpha?, cutoff: cutoff?, bandwidth: bandwidth? };
    let all = e.item.blame(spectrum.modes(e.grid))?;
    let (seed, modes) = match (e.get("seed"), e.get("modes")) {
        (None, None) => return Ok(GainDrift::new(spectrum).erase()),
        (None, Some(modes)) => return Err(modes.error("this applies only with `seed`; add one")),
        (Some(seed), None) => (seed, all),
        (Some(seed), Some(modes)) if (1..=all).contains(&modes.whole()?) => (seed, modes.whole()?),
        (_, Some(modes)) => {
            return Err(modes.expected(&format!("1 to {all}, the modes of this grid")));
        }
    };
    // A child that no night or engine uses, in case the experiment has the same seed.
    let mut stream = rheplicant::Key::new(seed.whole()?).child(u64::MAX).stream();
    Ok(GainDrift::latent(spectrum, Array::from_fn([modes, 2], |_, _| stream.normal())).erase())
}

fn adc(e: &Entry) -> Result<Adc> {
    Ok(Adc::new(e.number("scale")?, e.require("n_bits")?.whole()?))
}
