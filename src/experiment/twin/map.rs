//! Maps as an experiment writes them: a number, a formula or a file.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use indexmap::IndexMap;
use rheplicant::{Array, Dimension, Field, suggest};
use rheplicant_sky::{Frame, Healpix, HealpixMaps, MapLabel, MapOptions, PixelOrder};

use super::{Item, Key, Value};
use crate::data::{Kind, read_array};
use crate::experiment::values::unit_problem;
use crate::failure::Result;

pub(super) const KEYS: &[Key] = &[
    Key::setting("file", "HEALPix FITS, or .npy with a row for each map"),
    Key::setting("column", "a name, a number from 0, or a list of them").optional(),
    Key::setting("unit", "\"K\", \"mK\" or \"uK\", if the file does not say").optional(),
    Key::setting("frame", "\"equatorial\", \"galactic\" or \"ecliptic\", likewise").optional(),
    Key::setting("ordering", "\"ring\" or \"nested\", likewise").optional(),
    Key::setting("fill", "the value of blank pixels, in the file's unit").optional(),
];

/// Equatorial maps at `nside`, a row for each: from one description or a list of them.
pub(super) fn maps(item: &Item, unit: Option<Dimension>, nside: usize) -> Result<Array> {
    let one = |item: &Item| match item.value {
        Value::Table(_) => item.blame(source(item, unit, nside)?.sky(nside)),
        _ => formula(item, unit, nside, None),
    };
    let parts = item.each().iter().map(one).collect::<Result<Vec<_>>>()?;
    let values: Vec<_> = parts.iter().flat_map(Array::values).copied().collect();
    let pixels = 12 * nside * nside;
    match values.len() {
        0 => Err(item.expected("at least one map")),
        len => item.blame(Array::new([len / pixels, pixels], values)),
    }
}

/// Exactly one map.
pub(super) fn map(item: &Item, unit: Option<Dimension>, nside: usize) -> Result<Array> {
    let maps = maps(item, unit, nside)?;
    only(item, maps.shape()[0]).map(|()| maps)
}

pub(super) fn only(item: &Item, count: usize) -> Result<()> {
    if count == 1 {
        return Ok(());
    }
    Err(item.error(format!("this gives {count} maps, and one is needed; choose its `column`")))
}

/// A file's maps in base units and at their own resolution, or a formula's at `nside`.
pub(super) fn source(item: &Item, unit: Option<Dimension>, nside: usize) -> Result<HealpixMaps> {
    let Value::Table(_) = item.value else {
        let values = formula(item, unit, nside, None)?;
        return item.blame(HealpixMaps::new(values, PixelOrder::Ring, Some(Frame::Equatorial)));
    };
    let maps = file(item)?;
    let Some(wanted) = unit else { return Ok(maps) };
    let size = |text: &str| rheplicant::unit(text).ok().filter(|u| u.1 == wanted).map(|u| u.0);
    let given = item.optional("unit", |given| {
        size(given.text()?).ok_or_else(|| given.expected("\"K\", \"mK\" or \"uK\""))
    })?;
    // A unit such as mK_RJ needs the user's word, but it still rules out any other size.
    let is_ruled_out = |label: &MapLabel| {
        let stem = label.unit.split(['_', ',', ' ']).next().and_then(size);
        label.unit.contains("Jy") || stem.zip(given).is_some_and(|(own, given)| own != given)
    };
    let scale = |label: &MapLabel| match (size(&label.unit), given) {
        (Some(own), Some(given)) if own != given => {
            Err(item.error(format!("the file's unit is {}; leave `unit` out", label.unit)))
        }
        _ if is_ruled_out(label) => Err(item.error(format!(
            "the file's unit is {}; give a map of temperature, with the `unit` that it is in",
            label.unit
        ))),
        (own, given) => own.or(given).ok_or_else(|| {
            let found = if label.unit.is_empty() { "not stated" } else { &label.unit };
            item.error(format!(
                "the file's unit is {found}; add `unit`, as \"K\", \"mK\" or \"uK\""
            ))
        }),
    };
    let scales = maps.labels().iter().map(scale).collect::<Result<Vec<_>>>()?;
    let values = Array::from_fn(maps.values().shape(), |m, p| maps.values().at(m, p) * scales[m]);
    item.blame(HealpixMaps::new(values, PixelOrder::Ring, maps.frame()))
}

/// The chosen columns of a file, as they are stored.
pub(super) fn file(item: &Item) -> Result<HealpixMaps> {
    let file = item.keys(&KEYS.iter().map(|key| key.name).collect::<Vec<_>>())?.require("file")?;
    let orderings =
        [("ring", PixelOrder::Ring), ("nested", PixelOrder::Nested), ("nest", PixelOrder::Nested)];
    let frames = [Frame::Equatorial, Frame::Galactic, Frame::Ecliptic].map(|f| (f.name(), f));
    let ordering = item.optional("ordering", |item| item.choice(&orderings))?;
    let (frame, path) = (item.optional("frame", |item| item.choice(&frames))?, file.file()?);
    let mut maps = match Kind::of(&path)? {
        Kind::Maps => file.blame(HealpixMaps::read(&path, MapOptions { ordering, frame }))?,
        Kind::Array => {
            let missing = "a .npy file does not state its `ordering`; give it as ring or nested";
            let values = read_array(&path, None, None)?;
            file.blame(HealpixMaps::new(
                values,
                ordering.ok_or_else(|| item.error(missing))?,
                frame,
            ))?
        }
        other => return Err(other.misplaced(&path, "a HEALPix FITS or .npy file")),
    };
    if let Some(columns) = item.get("column") {
        let names: Vec<_> = maps.labels().iter().map(|label| &label.name).collect();
        let position = |column: &Item| match column.text() {
            Ok(name) => {
                names.iter().position(|own| own.eq_ignore_ascii_case(name)).ok_or_else(|| {
                    column.error(format!(
                        "the file has no column `{name}`; {}",
                        suggest(name, &names)
                    ))
                })
            }
            Err(_) => column.whole(),
        };
        let chosen = columns.each().iter().map(position).collect::<Result<Vec<_>>>()?;
        maps = columns.blame(maps.select(&chosen))?;
    }
    Ok(item.optional("fill", Item::number)?.into_iter().fold(maps, HealpixMaps::filled))
}

/// A formula at the centre of each pixel. With `freq`, it gives a map for each channel.
pub(super) fn formula(
    item: &Item,
    unit: Option<Dimension>,
    nside: usize,
    freq: Option<&[f64]>,
) -> Result<Array> {
    let (formula, angles) = (item.formula()?, item.blame(Healpix::new(nside))?.angles());
    if let Some(problem) = unit_problem(&formula, unit) {
        return Err(item.error(problem));
    }
    let galactic = Frame::Equatorial.towards(Frame::Galactic);
    let place = |&[theta, ra]: &[f64; 2]| {
        let (l, b) = galactic(ra, FRAC_PI_2 - theta);
        [ra, FRAC_PI_2 - theta, if l > PI { l - TAU } else { l }, b]
    };
    let places: Vec<_> = angles.iter().map(place).collect();
    let along = |at: usize| Field::per_channel(places.iter().map(|p| p[at]).collect::<Vec<_>>());
    let mut names: IndexMap<_, _> =
        (0..).zip(["ra", "dec", "l", "b"]).map(|(at, name)| (name.to_owned(), along(at))).collect();
    names.extend(freq.map(|freq| ("freq".into(), Field::per_sample(freq))));
    let shape = [freq.map_or(1, <[f64]>::len), places.len()];
    if shape[0] * shape[1] > HealpixMaps::MAX_VALUES {
        return Err(item.error("these maps would take over 2 GiB; lower nside"));
    }
    let values = item.blame(formula.eval(&names, None).and_then(|field| field.to_array()))?;
    if !(0..2).all(|axis| [1, shape[axis]].contains(&values.shape()[axis])) {
        return Err(item.expected("a formula with one value for each pixel"));
    }
    if !values.values().iter().all(|value| value.is_finite()) {
        return Err(item.expected("a formula that is finite in every pixel"));
    }
    Ok(Array::from_fn(shape, |map, pixel| values.at(map, pixel)))
}
