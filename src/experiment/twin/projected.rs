//! The stages that see the sky through the beam.

use std::f64::consts::PI;

use rheplicant::Dimension::Temperature;
use rheplicant::{AnyOperator, Array, Field, Operator};
use rheplicant_radio::{BeamSpill, UniformSky};
use rheplicant_sky::{
    ChromaticityCorrection, Cmb, CompactSource, CompactSources, FreeSky, HealpixMaps, MomentSky,
    PixelOrder, PowerLawSky, RegionalSky, Scan, SkyFilter, SkyModel, SkySource, TabulatedSky,
    UniformMap,
};

use super::beam::{APODISATION, HORIZON, Seen, horizon};
use super::form::{NOT_NEGATIVE, POSITIVE};
use super::processing::{MODE, count, mode};
use super::sky::REF_FREQ;
use super::{Entry, Form, Item, Key, Value, map, operator};
use crate::experiment::site;
use crate::failure::Result;

/// The two nodes of a projected sky. At the first it passes through the ionosphere.
const NODES: [&str; 2] = ["foregrounds", "observed_astro_sky"];
const KELVIN: Option<rheplicant::Dimension> = Some(Temperature);

/// The units that a catalogue's headings may state, in degrees and in janskys.
const ANGLES: &[(&str, f64)] = &[
    ("deg", 1.0),
    ("degree", 1.0),
    ("degrees", 1.0),
    ("°", 1.0),
    ("h", 15.0),
    ("hr", 15.0),
    ("hour", 15.0),
    ("hours", 15.0),
    ("rad", 180.0 / PI),
    ("radians", 180.0 / PI),
];
const FLUXES: &[(&str, f64)] = &[("Jy", 1.0), ("kJy", 1e3), ("mJy", 1e-3), ("uJy", 1e-6)];

const MAP: Key =
    Key::table("map", "in kelvin: a formula in ra, dec, l and b, or a file", map::KEYS);
const CMB: Key = Key::setting(
    "cmb",
    "\"included\" in the map, \"added\" to it or \"absent\"; needed for a file",
)
.optional();

const SCALED: &[Key] = &[
    Key::parameter("amplitude", "a map, at ref_freq").unit(Temperature),
    Key::parameter("spectral_index", "one number, or a map"),
    REF_FREQ,
    CMB,
];
const REGIONS: &[Key] = &[
    MAP,
    Key::setting("regions", "a map, whose range is cut into an equal interval for each index"),
    Key::parameter("spectral_index", "a list, from the lowest interval up"),
    Key::parameter("scale", "multiplies the map").or(1.0),
    REF_FREQ,
    CMB,
];
const MOMENTS: &[Key] = &[
    Key::parameter("moments", "a map for each order, from 0").unit(Temperature),
    Key::parameter("spectral_index", "about which they are taken"),
    REF_FREQ,
    CMB,
];
const TABLE: &[Key] = &[
    Key::table("maps", "a file of maps, or a list of maps", map::KEYS),
    Key::setting("freq", "of each map, rising").unit(rheplicant::Dimension::Frequency),
    CMB,
];
const UNIFORM: &[Key] = &[Key::parameter("amplitude", "in every pixel").unit(Temperature)];
const FREE: &[Key] =
    &[Key::parameter("temperature", "a map, or one for each channel; a formula may use freq")
        .unit(Temperature)];

macro_rules! skies {
    ($node:expr) => {
        skies!($node;
            "scaled", "amplitude x^-spectral_index in each pixel, through the beam", SCALED, scaled;
            "regions", "scale map x^-spectral_index by region, through the beam", REGIONS, regions;
            "moments", "x^-spectral_index sum moments_n (-ln x)^n / n!, through the beam", MOMENTS, moments;
            "maps", "maps joined by a power law in each pixel, through the beam", TABLE, table;
            "uniform", "one temperature, through the beam", UNIFORM, uniform;
            "free", "any temperature in each pixel and channel, for making maps", FREE, free;
        )
    };
    ($node:expr; $($model:literal, $about:literal, $keys:ident, $read:ident;)*) => {
        &[$(Form {
            node: $node,
            model: $model,
            about: $about,
            keys: &[Key::table("sky", "the model of the sky", $keys)],
            read: |e| project(e, $read(&e.table("sky")?, e.view()?.nside)?, $node == NODES[0]),
        }),*]
    };
}

pub(super) const ABOVE_IONOSPHERE: &[Form] = skies!(NODES[0]);
pub(super) const OBSERVED: &[Form] = skies!(NODES[1]);

pub(super) const FORMS: &[Form] = &[
    Form {
        node: "point_sources",
        model: "catalogue",
        about: "sources of flux x^-spectral_index that rise and set in the beam",
        keys: &[
            Key::setting("ra", "in degrees: a list, or { file, column }"),
            Key::setting("dec", "likewise"),
            Key::parameter("flux", "of each, in janskys at ref_freq"),
            Key::parameter("spectral_index", "of each flux; positive for a falling spectrum"),
            REF_FREQ,
        ],
        read: catalogue,
    },
    Form {
        node: "beam_spill",
        model: HORIZON,
        about: "hides the sky below the horizon, and gives that share of the beam to t_ground",
        keys: &[Key::parameter("t_ground", "may vary in frequency").unit(Temperature), APODISATION],
        read: |e| {
            e.number(APODISATION.name)?;
            let fraction = e.item.blame(e.antenna()?.sky_fraction(e.view()?.state))?;
            Ok(BeamSpill::new(Field::per_channel(fraction), e.spectrum("t_ground")?).erase())
        },
    },
    Form {
        node: "apply_cal",
        model: "chromaticity",
        about: "d over the beam's mean of the map, as a ratio to that mean at ref_freq",
        keys: &[
            MAP,
            Key::setting("ref_freq", "of the beam to correct to, and not of the map")
                .unit(rheplicant::Dimension::Frequency),
            CMB,
            Key::setting("lst_hours", "a list of the times that each sample is a mean of")
                .optional(),
        ],
        read: correction,
    },
    Form {
        node: "filters",
        model: "sky",
        about: "what a fixed sky through the beam can explain",
        keys: &[
            Key::setting("regularization", "added to the normal equations").within(NOT_NEGATIVE),
            Key::setting("tolerance", "of conjugate gradients").or(1e-8).within(POSITIVE),
            Key::setting("max_iterations", "of them").or(1000.0),
            MODE,
        ],
        read: |e| {
            let (weight, mode) = (e.number("regularization")?, mode(e)?);
            let (tolerance, most) = (e.number("tolerance")?, count(e, "max_iterations")?);
            with_projector!(e, |projector| {
                SkyFilter::new(projector, weight, mode)
                    .tolerance(tolerance)
                    .max_iterations(most)
                    .erase()
            })
        },
    },
];

/// Runs `$make` on the beam's projector, whatever its type.
macro_rules! with_projector {
    ($entry:expr, |$projector:ident| $make:expr) => {
        Ok(match $entry.view()?.projector.clone() {
            Seen::Scan(Scan::Drift($projector)) => $make,
            Seen::Scan(Scan::General($projector)) => $make,
            Seen::Matrix($projector) => $make,
        })
    };
}
use with_projector;

/// Refuses a plain `beam_spill` beside a stage that sees the sky through a pattern.
fn check_spill(e: &Entry) -> Result<()> {
    let spill = e.section.get("beam_spill").filter(|_| horizon(e.section).is_none());
    match (spill, e.view()?.has_pattern()) {
        (Some(spill), true) => Err(spill.error(
            "this does not follow the beam, so part of the beam would be counted twice; write \
             beam_spill = { model = \"horizon\", t_ground = ... }",
        )),
        _ => Ok(()),
    }
}

fn project(e: &Entry, model: impl SkyModel, is_above: bool) -> Result<AnyOperator> {
    check_spill(e)?;
    let layer = ["ionosphere", "atmosphere_field"].into_iter().find(|n| e.section.get(n).is_some());
    if let (Some(layer), false) = (layer, is_above) {
        return Err(e.item.error(format!(
            "this node comes after `{layer}`; write the same table as `foregrounds` to pass through it"
        )));
    }
    with_projector!(e, |projector| {
        let source = SkySource::new(model, projector);
        if is_above { source.above_ionosphere().erase() } else { source.erase() }
    })
}

/// What `cmb` says. It may be left out only if the map under `key` comes from no file.
fn cmb(e: &Entry, key: &str) -> Result<Cmb> {
    match e.get("cmb") {
        Some(item) => cmb_of(item),
        None if e.require(key)?.each().iter().any(|map| map.entries().is_ok()) => {
            Err(e.item.error(
                "say whether the map holds the microwave background: add cmb = \"included\", or \
             \"added\" or \"absent\" if it does not",
            ))
        }
        None => Ok(Cmb::Absent),
    }
}

fn cmb_of(item: &Item) -> Result<Cmb> {
    item.choice(&[("included", Cmb::Included), ("added", Cmb::Added), ("absent", Cmb::Absent)])
}

/// Refuses a twin in which a map brings the microwave background, and another source does too.
pub(super) fn check_cmb(section: &Item) -> Result<()> {
    let members = |node| section.get(node).map_or(&[][..], Item::each);
    let skies = || NODES.into_iter().flat_map(members).filter_map(|member| member.get("sky"));
    let stated = skies().filter_map(|sky| sky.get("cmb"));
    let mut stated = stated.filter(|item| cmb_of(item).is_ok_and(|cmb| cmb != Cmb::Absent));
    let Some(first) = stated.next() else { return Ok(()) };
    let levels =
        members("uniform_sky").iter().chain(skies()).map(|item| item.nearest(&["amplitude"]));
    let is_cmb =
        |item: &&Item| item.quantity(KELVIN).is_ok_and(|t| (t - UniformSky::CMB).abs() < 0.03);
    match stated.chain(levels.filter(is_cmb)).next() {
        Some(again) => Err(again.error(format!(
            "the microwave background would be counted twice, since a map has it as \"{}\"; \
             remove it here",
            first.text()?
        ))),
        None => Ok(()),
    }
}

fn scaled(e: &Entry, nside: usize) -> Result<PowerLawSky> {
    // A constant stays one number, so that one latent can take its place.
    let values = |key, unit| match e.require(key)? {
        item if item.formula().is_ok_and(|formula| formula.constant().is_ok()) => {
            item.quantity(unit).map(Array::scalar)
        }
        item => map::map(item, unit, nside),
    };
    let (amplitude, index) = (values("amplitude", KELVIN)?, values("spectral_index", None)?);
    let sky = PowerLawSky::new(amplitude, index, e.number("ref_freq")?, 12 * nside * nside);
    Ok(e.item.blame(sky)?.cmb(cmb(e, "amplitude")?))
}

fn regions(e: &Entry, nside: usize) -> Result<RegionalSky> {
    let (item, indices) = (e.require("regions")?, e.list("spectral_index")?);
    let own = map::source(item, None, nside)?;
    map::only(item, own.labels().len())?;
    // The regions are cut first and resampled second, so a pixel on a border is shared.
    let cut = RegionalSky::intervals(own.values().values(), indices.len())
        .and_then(|cut| HealpixMaps::new(cut, PixelOrder::Ring, own.frame())?.sky(nside));
    let map = map::map(e.require("map")?, KELVIN, nside)?;
    let sky = RegionalSky::new(map, item.blame(cut)?, &indices, e.number("ref_freq")?);
    Ok(e.item.blame(sky)?.scale(e.number("scale")?).cmb(cmb(e, "map")?))
}

fn moments(e: &Entry, nside: usize) -> Result<MomentSky> {
    let maps = map::maps(e.require("moments")?, KELVIN, nside)?;
    let sky = MomentSky::new(maps, e.number("spectral_index")?, e.number("ref_freq")?);
    Ok(e.item.blame(sky)?.cmb(cmb(e, "moments")?))
}

fn table(e: &Entry, nside: usize) -> Result<TabulatedSky> {
    let (maps, freq) = (map::maps(e.require("maps")?, KELVIN, nside)?, e.list("freq")?);
    if freq.len() != maps.shape()[0] {
        return Err(e
            .require("freq")?
            .expected(&format!("{} frequencies, one for each map", maps.shape()[0])));
    }
    Ok(e.item.blame(TabulatedSky::new(maps, &freq))?.cmb(cmb(e, "maps")?))
}

fn uniform(e: &Entry, nside: usize) -> Result<UniformMap> {
    e.item.blame(UniformMap::new(e.number("amplitude")?, 12 * nside * nside))
}

fn free(e: &Entry, nside: usize) -> Result<FreeSky> {
    let (item, freq) = (e.require("temperature")?, e.grid.freq());
    let maps = match item.value {
        Value::Table(_) | Value::List(_) => map::maps(item, KELVIN, nside)?,
        _ => map::formula(item, KELVIN, nside, Some(freq))?,
    };
    let [count, pixels] = maps.shape();
    if ![1, freq.len()].contains(&count) || freq.len() * pixels > HealpixMaps::MAX_VALUES {
        return Err(item.expected("one map, or one for each channel, and under 2 GiB of them"));
    }
    item.blame(FreeSky::new(&Array::from_fn([freq.len(), pixels], |n, pixel| maps.at(n, pixel))))
}

fn catalogue(e: &Entry) -> Result<AnyOperator> {
    check_spill(e)?;
    let keys = ["ra", "dec", "flux", "spectral_index"];
    let lists = [
        e.list_in(keys[0], ANGLES)?,
        e.list_in(keys[1], ANGLES)?,
        e.list_in(keys[2], FLUXES)?,
        e.list(keys[3])?,
    ];
    let count = lists[0].len();
    if let Some(at) = lists.iter().position(|list| list.len() != count) {
        return Err(e.require(keys[at])?.expected(&format!("{count} values, as `ra` has")));
    }
    let source = |at: usize| {
        let [ra_deg, dec_deg, flux, spectral_index] = [0, 1, 2, 3].map(|key| lists[key][at]);
        CompactSource { ra_deg, dec_deg, flux, spectral_index }
    };
    let sources: Vec<_> = (0..count).map(source).collect();
    Ok(e.item.blame(CompactSources::new(&sources, e.number("ref_freq")?, e.antenna()?))?.erase())
}

fn correction(e: &Entry) -> Result<AnyOperator> {
    let (antenna, map) = (e.antenna()?, map::map(e.require("map")?, KELVIN, e.view()?.nside)?);
    let ground = horizon(e.section).map(|spill| {
        let item = spill.require("t_ground")?;
        item.quantity(KELVIN)
            .map_err(|_| item.expected("one temperature, for `apply_cal` to remove"))
    });
    let hours = e.optional("lst_hours", Entry::list)?.unwrap_or_default();
    e.get("lst_hours").map(|item| site::check_hours(item, &hours)).transpose()?;
    let stage = e.item.blame(ChromaticityCorrection::new(antenna, map, e.number("ref_freq")?))?;
    let stage = stage.cmb(cmb(e, "map")?).t_ground(ground.transpose()?.unwrap_or(0.0));
    let stage = stage.integrated_over(hours.iter().map(|hours| 15.0 * hours).collect::<Vec<_>>());
    let read = |item| Ok(operator("averaging", Entry::new(e.section, e.grid, "", item))?.1);
    let averaging = e.section.get("averaging").map_or(&[][..], Item::each);
    let averaging = averaging.iter().map(read).collect::<Result<Vec<_>>>()?;
    Ok(e.item.blame(stage.after(&averaging, e.view()?.state))?.erase())
}
