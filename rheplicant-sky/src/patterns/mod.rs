//! An antenna's power pattern over direction and frequency.

mod cst;
mod folder;
mod forms;
mod header;

use std::collections::BTreeMap;
use std::f64::consts::{FRAC_PI_2, LN_2, PI, TAU};
use std::path::PathBuf;
use std::sync::Arc;

use cdshealpix::nested;
use rayon::prelude::*;
use rheplicant::{Array, Error, Result};
use rheplicant_radio::{FileError, interpolate};

pub use cst::FarField;
pub use folder::beam_files;
use forms::Form;
pub(crate) use forms::LIGHT_SPEED;
use header::Scale;

use crate::Healpix;
use crate::maps::{HealpixMaps, PixelOrder, checked_pixels, depth};

/// A lobe must be this many pixels wide at half power for the harmonics of a map to hold it.
const FEWEST_PIXELS: f64 = 2.5;

/// A power pattern, in linear power and not normalised.
///
/// The boresight is at theta = 0. Phi = 0 points to rising elevation and phi = 90 degrees to rising
/// azimuth, so at the zenith, with an azimuth of 0, phi = 0 points south.
#[derive(Clone, Debug)]
pub struct PowerPattern {
    shape: Shape,
    phi0_deg: f64,
    is_clockwise: bool,
    is_zero_outside: bool,
}

#[derive(Clone, Debug)]
enum Shape {
    Form(Form),
    /// Patterns at rising frequencies, or one pattern and no frequency.
    Table(Vec<f64>, Arc<BTreeMap<usize, Sample>>),
}

#[derive(Debug)]
enum Sample {
    Grid(FarField),
    Map(HealpixMaps),
}

impl Sample {
    /// The full width at half power, in radians, of a Gaussian with the same peak and total.
    fn width(&self) -> f64 {
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let (power, total) = match self {
            Self::Map(map) => (map.values(), 4.0 * PI * mean(map.values().values())),
            Self::Grid(field) => {
                let band = |(row, ends): (usize, &[f64])| {
                    let [near, far] = [row, row + 1].map(|row| mean(field.power().row_values(row)));
                    PI * (ends[0].to_radians().cos() - ends[1].to_radians().cos()) * (near + far)
                };
                (field.power(), field.theta_deg().windows(2).enumerate().map(band).sum::<f64>())
            }
        };
        let peak = power.values().iter().copied().fold(0.0, f64::max);
        (4.0 * LN_2 / PI * total / peak).sqrt()
    }
}

impl PowerPattern {
    /// `exp(-4 ln 2 theta^2 / w^2)`, whose full width at half power is
    /// `w = fwhm_deg (freq / ref_freq)^-index`. An aperture of fixed size has an index of 1.
    pub fn gaussian(fwhm_deg: f64, ref_freq: f64, index: f64) -> Result<Self> {
        Form::gaussian(fwhm_deg, ref_freq, index).map(|form| Self::of(Shape::Form(form)))
    }

    /// A thin dipole along phi = 0, `length` metres from tip to tip, at `height` metres over an
    /// endless, perfect ground plane.
    pub fn dipole(length: f64, height: f64) -> Result<Self> {
        Form::dipole(length, height).map(|form| Self::of(Shape::Form(form)))
    }

    /// CST exports with their frequencies, as [`beam_files`] lists them. Only the files on either
    /// side of each frequency in `freq` are read, and the beam is known only between those.
    pub fn cst(files: &[(f64, PathBuf)], freq: &[f64]) -> Result<Self, FileError> {
        let place = files.first().and_then(|file| file.1.parent());
        let place = place.filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let known: Vec<_> = files.iter().map(|file| file.0).collect();
        let steps = rising(&known).and_then(|()| brackets(&known, freq));
        let needed = neighbours(&steps.map_err(|error| FileError::file(place, error))?);
        let read = |&at: &usize| Ok((at, Sample::Grid(FarField::read(&files[at].1)?)));
        let patterns: Vec<_> = needed.par_iter().map(read).collect();
        let patterns = patterns.into_iter().collect::<Result<_, FileError>>()?;
        Ok(Self::of(Shape::Table(known, Arc::new(patterns))))
    }

    /// One far field at every frequency.
    pub fn achromatic(field: FarField) -> Self {
        Self::of(Shape::Table(Vec::new(), Arc::new([(0, Sample::Grid(field))].into())))
    }

    /// Maps with the boresight at their north pole, one for each of the rising
    /// frequencies. With no frequencies, one map serves them all. They hold linear power, unless
    /// their unit is in decibels or is V/m.
    pub fn healpix(maps: &[HealpixMaps], freq: &[f64]) -> Result<Self> {
        let mut patterns = BTreeMap::new();
        for maps in maps {
            maps.require_whole()?;
            depth(maps.nside(), "for a beam")?;
            for (map, label) in maps.labels().iter().enumerate() {
                let scale = match label.unit.to_lowercase() {
                    unit if unit.starts_with("db") => Scale::Decibels,
                    unit if unit == "v/m" => Scale::Field,
                    _ => Scale::Power,
                };
                let power = Array::row(maps.values().row_values(map)).map(|v| scale.power(v));
                let values = power.values();
                // A band-limited beam rings a little below zero, but one in decibels is far below.
                let peak = values.iter().copied().fold(0.0, f64::max);
                if peak == 0.0 || values.iter().any(|&value| value < -0.01 * peak) {
                    let expected = "linear power; convert decibels, and square a field";
                    return Err(Error::setting("the beam", "negative or empty", expected));
                }
                patterns.insert(
                    patterns.len(),
                    Sample::Map(HealpixMaps::new(power, PixelOrder::Ring, None)?),
                );
            }
        }
        if patterns.len() != freq.len().max(1) {
            let expected = format!("{} long, with a frequency for each map", patterns.len());
            return Err(Error::shape("freq", format!("{} long", freq.len()), expected));
        }
        if !freq.is_empty() {
            rising(freq)?;
        }
        Ok(Self::of(Shape::Table(freq.into(), Arc::new(patterns))))
    }

    fn of(shape: Shape) -> Self {
        Self { shape, phi0_deg: 0.0, is_clockwise: false, is_zero_outside: false }
    }

    /// How the antenna is mounted: the model's own azimuth is `phi0_deg + phi`, or `phi0_deg - phi`
    /// if it runs clockwise.
    pub fn mounted(self, phi0_deg: f64, is_clockwise: bool) -> Self {
        Self { phi0_deg, is_clockwise, ..self }
    }

    /// Takes the power to be zero where an export has no theta. Otherwise such a file is refused.
    pub fn zero_outside(self) -> Self {
        Self { is_zero_outside: true, ..self }
    }

    /// A map in ring order for each frequency. Tabulated beams are interpolated linearly in
    /// frequency and in power, and never extrapolated.
    pub fn maps(&self, freq: &[f64], nside: usize) -> Result<Array> {
        checked_pixels(freq.len(), nside)?;
        // A table's width is only an estimate, so it stops an `Antenna` and not a bare map.
        if let Shape::Form(_) = self.shape {
            self.check_resolved(freq, nside)?;
        }
        self.sample(freq, &Healpix::new(nside)?.angles(), Some(nside))
    }

    /// Refuses an nside that is too coarse for the narrowest lobe at these frequencies.
    pub(crate) fn check_resolved(&self, freq: &[f64], nside: usize) -> Result<()> {
        let widths: Vec<_> = match &self.shape {
            Shape::Form(form) => freq.iter().map(|&freq| form.width(freq).abs()).collect(),
            Shape::Table(known, patterns) => {
                let used = neighbours(&brackets(known, freq)?);
                used.iter().filter_map(|at| patterns.get(at)).map(Sample::width).collect()
            }
        };
        let width = widths.into_iter().fold(f64::INFINITY, f64::min);
        let needed = (FEWEST_PIXELS * (PI / 3.0).sqrt() / width).ceil();
        if needed > nside as f64 {
            let expected =
                format!("at least {needed} for a lobe {:.3} degrees wide", width.to_degrees());
            return Err(Error::setting("nside", nside, expected));
        }
        Ok(())
    }

    /// The power at each frequency (row) towards each (theta, phi) in radians (column).
    pub fn towards(&self, freq: &[f64], directions: &[[f64; 2]]) -> Result<Array> {
        let is_direction =
            |&[theta, phi]: &[f64; 2]| (0.0..=PI).contains(&theta) && phi.is_finite();
        if let Some(bad) = directions.iter().find(|direction| !is_direction(direction)) {
            return Err(Error::setting("a direction", format!("{bad:?}"), "on the sphere"));
        }
        let size = freq.len().saturating_mul(directions.len());
        if !(1..=HealpixMaps::MAX_VALUES).contains(&size) {
            let expected = format!("1 to {}", HealpixMaps::MAX_VALUES);
            return Err(Error::shape("the number of directions times channels", size, expected));
        }
        self.sample(freq, directions, None)
    }

    /// `nside` is given if the directions are the pixels of such a map.
    fn sample(&self, freq: &[f64], directions: &[[f64; 2]], nside: Option<usize>) -> Result<Array> {
        if !self.phi0_deg.is_finite() {
            return Err(Error::setting("phi0", self.phi0_deg, "a finite angle"));
        }
        for &freq in freq {
            Error::require_positive("a channel's frequency", freq)?;
        }
        let (sense, phi0) =
            (if self.is_clockwise { -1.0 } else { 1.0 }, self.phi0_deg.to_radians());
        let own: Vec<_> =
            directions.iter().map(|&[theta, phi]| [theta, sense * phi + phi0]).collect();
        let mut values = vec![0.0; freq.len() * own.len()];
        let rows = values.par_chunks_mut(own.len());
        match &self.shape {
            Shape::Form(form) => form.fill(freq, &own, rows),
            Shape::Table(known, patterns) => {
                let steps = brackets(known, freq)?;
                let sampled = |at: usize| {
                    let unread = || {
                        Error::setting("freq", "new", "among those given to `PowerPattern::cst`")
                    };
                    Ok((at, self.values(patterns.get(&at).ok_or_else(unread)?, &own, nside)?))
                };
                let sampled = neighbours(&steps).into_iter().map(sampled);
                let sampled = sampled.collect::<Result<BTreeMap<_, _>>>()?;
                rows.zip(steps).for_each(|(row, step)| {
                    let [low, high] =
                        [step.floor(), step.ceil()].map(|at| &sampled[&(at as usize)]);
                    for ((value, low), high) in row.iter_mut().zip(low).zip(high) {
                        *value = low * (1.0 - step.fract()) + high * step.fract();
                    }
                });
            }
        }
        Ok(Array::new([freq.len(), own.len()], values)?)
    }

    fn values(&self, pattern: &Sample, at: &[[f64; 2]], nside: Option<usize>) -> Result<Vec<f64>> {
        match pattern {
            Sample::Grid(field) => {
                let [low, high] = field.theta_range();
                if low > 0.0 || (high < 180.0 && !self.is_zero_outside) {
                    return Err(Error::setting(
                        "the export's theta",
                        format!("from {low} to {high} degrees"),
                        "from 0 to 180; export the whole sphere, or ask for `zero_outside` beyond \
                         the last theta",
                    ));
                }
                let power = |angles: &[f64; 2]| {
                    let [theta, phi] = angles.map(f64::to_degrees);
                    // Half of a pixel that is centred on the export's edge lies outside it.
                    let is_on_edge = nside.is_some() && (theta - high).abs() < 1e-9;
                    field.at(theta, phi) * if is_on_edge { 0.5 } else { 1.0 }
                };
                Ok(at.par_iter().map(power).collect())
            }
            Sample::Map(map) => {
                // Sampling a finer map would miss its detail, so it is averaged first.
                let coarse = nside.map_or(map.nside(), |n| n.next_power_of_two().min(map.nside()));
                let map = map.resized(coarse)?;
                let (values, layer) = (map.values().values(), nested::get(coarse.ilog2() as u8));
                if nside == Some(coarse) && self.phi0_deg == 0.0 && !self.is_clockwise {
                    return Ok(values.into());
                }
                let power = |[theta, phi]: &[f64; 2]| {
                    let longitude = phi.rem_euclid(TAU);
                    let near = layer.bilinear_interpolation(longitude, FRAC_PI_2 - theta);
                    near.iter().map(|&(at, share)| share * values[layer.to_ring(at) as usize]).sum()
                };
                Ok(at.par_iter().map(power).collect())
            }
        }
    }
}

pub(crate) fn rising(known: &[f64]) -> Result<()> {
    let is_valid = known.iter().all(|&freq| freq > 0.0 && freq.is_finite());
    if known.is_empty() || !is_valid || !known.is_sorted_by(|a, b| a < b) {
        let expected = "one or more positive frequencies, each above the last";
        return Err(Error::setting("freq", "empty or out of order", expected));
    }
    Ok(())
}

/// The fractional position of each frequency among the `known` ones, or 0 if there are none.
fn brackets(known: &[f64], freq: &[f64]) -> Result<Vec<f64>> {
    if known.is_empty() {
        return Ok(vec![0.0; freq.len()]);
    }
    let last = known.len() - 1;
    let steps = interpolate(known, |at| at as f64, freq).map_err(|outside| {
        let [found, low, high] = [outside.target, known[0], known[last]].map(|freq| freq / 1e6);
        let expected = format!(
            "within the beam's range, {low} to {high} MHz; narrow the band, or add a pattern there"
        );
        Error::setting("a frequency", format!("{found} MHz"), expected)
    })?;
    Ok(steps.into_iter().map(|step| step.min(last as f64)).collect())
}

/// The patterns on either side of the fractional positions.
fn neighbours(steps: &[f64]) -> Vec<usize> {
    let sides = steps.iter().flat_map(|step| [step.floor() as usize, step.ceil() as usize]);
    sides.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
