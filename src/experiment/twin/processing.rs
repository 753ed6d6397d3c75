//! The nodes that process a waterfall once it is recorded.

use rheplicant::Dimension::{Temperature, Time};
use rheplicant::{AnyOperator, Operator, Snapshot};
use rheplicant_radio::{
    ApplyCalibration, Averaging, Bins, CwTone, FilterMode, FourierFilter, SiderealFilter,
    SurfaceFlagger, SwitchRatio, ThresholdFlagger, ToneCalibration,
};

use super::form::{NOT_NEGATIVE, POSITIVE};
use super::{Entry, Form, Key, operator};
use crate::failure::Result;

const TIME_DEGREE: Key = Key::setting("time_degree", "of the surface, at most 30").or(5.0);
const FREQ_DEGREE: Key = Key::setting("freq_degree", "of the surface, at most 30").or(10.0);
const CHANNELS: Key = Key::setting("channels", "in each block of frequency").or(1.0);
const LST_BINS: Key = Key::setting("lst_bins", "or the bins in a sidereal day").optional();
pub(super) const MODE: Key =
    Key::setting("mode", "\"remove\", the default, or \"extract\"").optional();

const fn widths(default: f64) -> Key {
    Key::setting("threshold", "in robust standard deviations").or(default).within(POSITIVE)
}

pub(super) const FORMS: &[Form] = &[
    Form {
        node: "snapshot",
        model: "copy",
        about: "d, kept beside the processed data",
        keys: &[],
        read: |_| Ok(Snapshot::default().erase()),
    },
    Form {
        node: "flagging",
        model: "surface",
        about: "flags outliers from a smooth surface under the log of each switch position's power",
        keys: &[
            widths(4.0),
            TIME_DEGREE,
            FREQ_DEGREE,
            Key::setting(
                "boxes",
                "a list of [samples, channels], to find faint, broad interference",
            )
            .optional(),
        ],
        read: |e| {
            let mut flagger = surface(e, SurfaceFlagger::new(e.number("threshold")?))?;
            for item in e.get("boxes").map_or(&[][..], |boxes| boxes.each()) {
                let [samples, channels] = item.each() else {
                    return Err(
                        item.expected("[samples, channels], in a list such as [[9, 1], [1, 9]]")
                    );
                };
                flagger = flagger.with_box([samples.whole()?, channels.whole()?]);
            }
            Ok(flagger.erase())
        },
    },
    Form {
        node: "flagging",
        model: "sum_threshold",
        about: "the same, and then runs whose mean passes a threshold that falls with their length",
        keys: &[
            widths(6.0),
            TIME_DEGREE,
            FREQ_DEGREE,
            Key::setting("longest", "run of cells").or(32.0),
        ],
        read: |e| {
            Ok(surface(
                e,
                SurfaceFlagger::sum_threshold(e.number("threshold")?, count(e, "longest")?),
            )?
            .erase())
        },
    },
    Form {
        node: "flagging",
        model: "threshold",
        about: "flags the cells above a level",
        keys: &[Key::setting("above", "a level, in the units of d")],
        read: |e| Ok(ThresholdFlagger::new(e.number("above")?).erase()),
    },
    Form {
        node: "averaging",
        model: "weighted",
        about: "the weighted mean of the good cells, at each switch position",
        keys: &[
            Key::setting("time", "the length of a bin").unit(Time).optional().within(POSITIVE),
            Key::setting("samples", "or the samples in a bin").optional(),
            LST_BINS,
            CHANNELS,
        ],
        read: |e| {
            let bins = match ["time", "samples", "lst_bins"].map(|name| e.get(name).is_some()) {
                [false, false, false] => Bins::Samples(1),
                [true, false, false] => Bins::Seconds(e.number("time")?),
                [false, true, false] => Bins::Samples(count(e, "samples")?),
                [false, false, true] => Bins::Sidereal(count(e, "lst_bins")?),
                _ => return Err(e.item.expected("only one of `time`, `samples` and `lst_bins`")),
            };
            Ok(Averaging::weighted(bins).channels(count(e, "channels")?).erase())
        },
    },
    Form {
        node: "averaging",
        model: "plain",
        about: "the mean of each run of samples, flagged or not",
        keys: &[Key::setting("n_chunk", "the samples in a run"), CHANNELS],
        read: |e| {
            Ok(Averaging::plain(count(e, "n_chunk")?).channels(count(e, "channels")?).erase())
        },
    },
    Form {
        node: "apply_cal",
        model: "gain",
        about: "d / gain",
        keys: &[Key::setting("gain", "may vary in time, unless time is averaged")],
        read: |e| Ok(ApplyCalibration::new(e.series("gain")?).erase()),
    },
    Form {
        node: "apply_cal",
        model: "switch_ratio",
        about: "t_load + t_excess (d - load) / (noise_source - load), for every other position",
        keys: &[
            Key::setting("load", "the name of a switch position"),
            Key::setting("noise_source", "and of the hotter one"),
            Key::setting("t_load", "may vary in frequency, unless that is averaged")
                .unit(Temperature)
                .within(NOT_NEGATIVE),
            Key::setting("t_excess", "of the noise source over the load; likewise")
                .unit(Temperature)
                .within(POSITIVE),
        ],
        read: |e| {
            let ratio =
                SwitchRatio::new(e.require("load")?.text()?, e.require("noise_source")?.text()?);
            Ok(ratio.temperatures(e.spectrum("t_load")?, e.spectrum("t_excess")?).erase())
        },
    },
    Form {
        node: "apply_cal",
        model: "tone",
        about: "d over the gain that the twin's cw_tone shows in each sample",
        keys: &[],
        read: |e| {
            let stage = |item| operator("cw_tone", Entry::new(e.section, e.grid, "", item));
            let stage = e.section.optional("cw_tone", stage)?.map(|(_, stage)| stage);
            match stage.as_ref().and_then(AnyOperator::downcast::<CwTone>) {
                Some(tone) => Ok(ToneCalibration::new(tone, e.grid).erase()),
                None => Err(e.item.error("there is no tone to track; describe it as `cw_tone`")),
            }
        },
    },
    Form {
        node: "filters",
        model: "fourier",
        about: "a band of the Fourier transform along one axis",
        keys: &[
            Key::setting("along", "\"time\" or \"freq\""),
            Key::setting("low", "in cycles per sample"),
            Key::setting("high", "at most 0.5"),
            MODE,
        ],
        read: |e| {
            let band = [e.number("low")?, e.number("high")?];
            Ok(FourierFilter::new(e.require("along")?.axis()?, band, mode(e)?).erase())
        },
    },
    Form {
        node: "filters",
        model: "sidereal",
        about: "what repeats every sidereal day",
        keys: &[
            Key::setting("n_days", "equal runs of samples, end to end").optional(),
            LST_BINS,
            MODE,
        ],
        read: |e| match [e.get("n_days"), e.get("lst_bins")] {
            [Some(_), None] => Ok(SiderealFilter::days(count(e, "n_days")?, mode(e)?).erase()),
            [None, Some(_)] => Ok(SiderealFilter::new(count(e, "lst_bins")?, mode(e)?).erase()),
            _ => Err(e.item.expected("one of `n_days` and `lst_bins`")),
        },
    },
];

/// A whole number, or its default.
pub(super) fn count(e: &Entry, name: &str) -> Result<usize> {
    e.get(name).map_or_else(|| Ok(e.number(name)? as usize), |item| item.whole())
}

fn surface(e: &Entry, flagger: SurfaceFlagger) -> Result<SurfaceFlagger> {
    Ok(flagger.degrees(count(e, "time_degree")?, count(e, "freq_degree")?))
}

pub(super) fn mode(e: &Entry) -> Result<FilterMode> {
    let modes = [("remove", FilterMode::Remove), ("extract", FilterMode::Extract)];
    e.get("mode").map_or(Ok(FilterMode::default()), |mode| mode.choice(&modes))
}
