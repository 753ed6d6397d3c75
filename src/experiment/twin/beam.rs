//! The `beam` key. It places no operator: the stages that look at the sky all share it.

use std::cell::Cell;
use std::path::PathBuf;

use rheplicant::Dimension::{Frequency, Length};
use rheplicant::{AnyOperator, State};
use rheplicant_sky::{Antenna, FarField, Healpix, MatrixProjector, PowerPattern, Scan, beam_files};

use super::form::{NOT_NEGATIVE, POSITIVE};
use super::processing::count;
use super::sky::REF_FREQ;
use super::{Entry, Form, Item, Key, MODEL, WEIGHTS, chosen, map};
use crate::data::read_array;
use crate::experiment::site;
use crate::failure::Result;

pub(super) const NODE: &str = "beam";
/// The model of `beam_spill` that takes its fraction from the beam.
pub(super) const HORIZON: &str = "horizon";
pub(super) const APODISATION: Key =
    Key::setting("apodisation", "the taper above the horizon, in degrees")
        .or(0.0)
        .within(NOT_NEGATIVE);

const NSIDE: Key = Key::setting("nside", "of the beam's and the sky's maps").or(32.0);
const LMAX: Key = Key::setting("lmax", "the highest harmonic; 3 nside - 1 unless given").optional();
const PHI0: Key =
    Key::setting("phi0", "the model's azimuth at the beam's phi = 0, in degrees").or(0.0);
const SENSE: Key = Key::setting("phi_sense", "\"ccw\", the default, or \"cw\"").optional();
const FREE: Key =
    Key::setting("free", "true makes the harmonics a parameter, projector.beam").optional();
const FREQ: Key =
    Key::setting("freq", "of each pattern; without it, one serves all").unit(Frequency).optional();

const fn form(model: &'static str, about: &'static str, keys: &'static [Key]) -> Form {
    // Only a `beam` that is not a table is ever read as an operator.
    fn read(entry: &Entry) -> Result<AnyOperator> {
        Err(entry.item.expected("one beam, as a table"))
    }
    Form { node: NODE, model, about, keys, read }
}

pub(super) const FORMS: &[Form] = &[
    form(
        "gaussian",
        "a lobe of width fwhm x^-index, for the stages that see the sky from the [site]",
        &[
            Key::setting("fwhm", "full width at half power, in degrees").within(POSITIVE),
            REF_FREQ,
            Key::setting("index", "0 for a beam that is the same in every channel").or(1.0),
            NSIDE,
            LMAX,
            FREE,
        ],
    ),
    form(
        "dipole",
        "a thin horizontal wire over a perfect ground plane; it lies north to south unless turned",
        &[
            Key::setting("length", "from tip to tip").unit(Length).within(POSITIVE),
            Key::setting("above_ground", "its height").unit(Length).within(POSITIVE),
            PHI0,
            NSIDE,
            LMAX,
            FREE,
        ],
    ),
    form(
        "cst",
        "far fields exported from CST, interpolated linearly",
        &[
            Key::setting("folder", "of files named after their MHz, as Horn70.5.txt is").optional(),
            Key::setting("suffix", "of those files; \".txt\" unless given").optional(),
            Key::setting("file", "or one file, or a list").optional(),
            FREQ,
            Key::setting("zero_outside", "true if the power is zero beyond the last theta")
                .optional(),
            PHI0,
            SENSE,
            NSIDE,
            LMAX,
            FREE,
        ],
    ),
    form(
        "healpix",
        "maps of power with the boresight at their north pole, interpolated linearly",
        &[
            Key::table("maps", "a file of maps, or a list of them", map::KEYS),
            FREQ,
            PHI0,
            SENSE,
            NSIDE,
            LMAX,
            FREE,
        ],
    ),
    form(
        "matrix",
        "weights of samples by equatorial ring pixels, used as they are; it needs no [site]",
        &[Key::setting("file", "one .npy file, or a list with one for each channel")],
    ),
];

/// How the antenna sees the sky.
pub(super) struct View<'a> {
    pub state: &'a State,
    pub nside: usize,
    pub projector: Seen,
    antenna: Option<Antenna>,
    is_used: Cell<bool>,
}

#[derive(Clone)]
pub(super) enum Seen {
    Scan(Scan),
    Matrix(MatrixProjector),
}

impl<'a> View<'a> {
    pub fn read(document: &Item, section: &Item, state: &'a State) -> Result<Option<Self>> {
        let is_beam = |item: &&Item| item.entries().is_ok() && item.get(WEIGHTS).is_none();
        let Some(item) = section.get(NODE).filter(is_beam) else { return Ok(None) };
        let (form, e) = chosen(NODE, Entry::new(section, state.grid(), "", item))?;
        let view = |nside, projector, antenna| {
            Ok(Some(Self { state, nside, projector, antenna, is_used: Cell::new(false) }))
        };
        if form.model == "matrix" {
            let files = e.require("file")?;
            let read = |file: &Item| read_array(&file.file()?, None, None);
            let all = files.each().iter().map(read).collect::<Result<Vec<_>>>()?;
            if !all.iter().flat_map(|matrix| matrix.values()).all(|weight| weight.is_finite()) {
                return Err(files.expected("finite weights"));
            }
            let projector = match &all[..] {
                [only] => MatrixProjector::new(only.clone()),
                _ => files.blame(MatrixProjector::per_channel(&all))?,
            };
            let pixels = rheplicant_sky::Projector::pixels(&projector);
            return view(
                files.blame(Healpix::of_pixels(pixels))?.nside(),
                Seen::Matrix(projector),
                None,
            );
        }
        let nside = item.nearest(&["nside"]).blame(Healpix::new(count(&e, "nside")?))?.nside();
        let mut antenna = Antenna::new(pattern(form.model, &e)?, site::latitude(document)?, nside);
        antenna = item.optional("lmax", Item::whole)?.into_iter().fold(antenna, Antenna::lmax);
        if let Some(spill) = horizon(section) {
            let taper = spill.optional(APODISATION.name, Item::number)?;
            antenna = antenna.over_ground(taper.unwrap_or(0.0));
        }
        let is_free = item.optional("free", Item::boolean)? == Some(true);
        let scan = if is_free { antenna.clone().free().scan(state) } else { antenna.scan(state) };
        view(nside, Seen::Scan(item.blame(scan)?), Some(antenna))
    }

    /// Refuses a beam that would be ignored.
    pub fn check_used(&self, section: &Item) -> Result<()> {
        if self.is_used.get() {
            return Ok(());
        }
        Err(section.nearest(&[NODE]).error(
            "nothing is seen through this beam; add a sky as `observed_astro_sky`, or remove it",
        ))
    }

    /// Whether the beam is a pattern, and not a matrix.
    pub fn has_pattern(&self) -> bool {
        self.antenna.is_some()
    }
}

impl<'a> Entry<'a> {
    pub fn view(&self) -> Result<&'a View<'a>> {
        let missing = "this needs a `beam` under [twin]; `rheplicant operators beam` lists them";
        self.view.inspect(|view| view.is_used.set(true)).ok_or_else(|| self.item.error(missing))
    }

    pub fn antenna(&self) -> Result<Antenna> {
        let missing = "this needs a beam with a pattern, and not a matrix";
        self.view()?.antenna.clone().ok_or_else(|| self.item.error(missing))
    }
}

/// The `beam_spill` that is paired with the beam, if there is one.
pub(super) fn horizon(section: &Item) -> Option<&Item> {
    let is_paired =
        |spill: &&Item| spill.get(MODEL).is_some_and(|m| m.choice(&[(HORIZON, ())]).is_ok());
    section.get("beam_spill")?.each().iter().find(is_paired)
}

fn pattern(model: &str, e: &Entry) -> Result<PowerPattern> {
    let freq = || e.optional("freq", Entry::list).map(Option::unwrap_or_default);
    let pattern = match model {
        "gaussian" => e.item.blame(PowerPattern::gaussian(
            e.number("fwhm")?,
            e.number("ref_freq")?,
            e.number("index")?,
        ))?,
        "dipole" => {
            e.item.blame(PowerPattern::dipole(e.number("length")?, e.number("above_ground")?))?
        }
        "cst" => exports(e, freq()?)?,
        _ => {
            let item = e.require("maps")?;
            if let Some(key) =
                item.each().iter().find_map(|map| map.get("unit").or(map.get("frame")))
            {
                return Err(key.error("a beam has its own frame, and its file's unit; remove this"));
            }
            let maps = item.each().iter().map(map::file).collect::<Result<Vec<_>>>()?;
            item.blame(PowerPattern::healpix(&maps, &freq()?))?
        }
    };
    let sense =
        e.item.optional("phi_sense", |item| item.choice(&[("ccw", false), ("cw", true)]))?;
    let phi0 = e.item.optional("phi0", Item::number)?.unwrap_or(0.0);
    Ok(pattern.mounted(phi0, sense == Some(true)))
}

fn exports(e: &Entry, known: Vec<f64>) -> Result<PowerPattern> {
    let listed = |item: &Item| item.each().iter().map(Item::file).collect::<Result<Vec<_>>>();
    let paths = e.item.optional("file", listed)?.unwrap_or_default();
    let pattern = match (e.get("folder"), &paths[..]) {
        (None, [only]) if known.is_empty() => {
            PowerPattern::achromatic(e.require("file")?.blame(FarField::read(only))?)
        }
        (None, [_, ..]) if known.len() == paths.len() => {
            between(e, known.into_iter().zip(paths).collect())?
        }
        (Some(folder), []) if known.is_empty() => {
            let suffix = e.item.optional("suffix", Item::text)?.unwrap_or(".txt");
            between(e, folder.blame(beam_files(folder.file()?, suffix))?)?
        }
        _ => return Err(e.item.expected("a `folder`, or else a `freq` for each `file`")),
    };
    let is_zero = e.item.optional("zero_outside", Item::boolean)? == Some(true);
    Ok(if is_zero { pattern.zero_outside() } else { pattern })
}

/// The exports that the grid's channels need.
fn between(e: &Entry, files: Vec<(f64, PathBuf)>) -> Result<PowerPattern> {
    let mut freq = e.grid.freq().to_vec();
    // A correction also needs the beam at its own frequency, and between averaged channels.
    for stage in e.section.get("apply_cal").map_or(&[][..], Item::each) {
        if let Some(own) = stage.optional("ref_freq", |item| item.quantity(Some(Frequency)))? {
            let is_inside = |known: &f64| {
                let channels = || e.grid.freq().iter();
                channels().any(|low| low < known) && channels().any(|high| high > known)
            };
            freq.extend(files.iter().map(|file| file.0).filter(is_inside).chain([own]));
        }
    }
    e.item.blame(PowerPattern::cst(&files, &freq))
}
