//! HEALPix maps, their files, frames and resolutions, and sidereal time.

use std::f64::consts::{FRAC_PI_2, PI};

use rheplicant::{Array, Key};
use rheplicant_sky::Frame::{Ecliptic, Equatorial, Galactic};
use rheplicant_sky::PixelOrder::{Nested, Ring};
use rheplicant_sky::{Frame, HealpixMaps, MapLabel, MapOptions, lst_deg};
use serde_json::Value;

use crate::support::*;

/// The colatitude and longitude of each pixel in ring order, from Górski et al. (2005).
pub fn pixel_angles(nside: usize) -> Vec<[f64; 2]> {
    let n = nside as f64;
    let ring = |i: usize| {
        let cap = i.min(4 * nside - i).min(nside);
        let z = match cap < nside {
            true => (1.0 - (cap * cap) as f64 / (3.0 * n * n)).copysign(2.0 * n - i as f64),
            false => (4.0 * n - 2.0 * i as f64) / (3.0 * n),
        };
        let shift = if cap < nside || (i - nside).is_multiple_of(2) { 0.5 } else { 0.0 };
        (0..4 * cap).map(move |j| [z.acos(), (j as f64 + shift) * PI / (2 * cap) as f64])
    };
    (1..4 * nside).flat_map(ring).collect()
}

pub fn unit_vector([theta, phi]: [f64; 2]) -> [f64; 3] {
    [theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()]
}

pub fn map_of(nside: usize, frame: Option<Frame>, value: impl Fn([f64; 2]) -> f64) -> HealpixMaps {
    let values: Vec<_> = pixel_angles(nside).into_iter().map(value).collect();
    HealpixMaps::new(values.into(), Ring, frame).unwrap()
}

pub fn inspect(sandbox: &Sandbox, path: &str) -> Value {
    let outcome = sandbox.call(&["inspect", path, "--json"]);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// A FITS file with one table of these `forms`, written without the library.
pub fn fits(forms: &[&str], cards: &[&str], rows: usize, data: &[u8]) -> Vec<u8> {
    let header = |cards: Vec<String>| {
        let card = |card: String| {
            let (key, value) = card.split_once('=').unwrap();
            let width = if value.starts_with('\'') { 0 } else { 20 };
            format!("{:80}", format!("{key:8}= {value:>width$}"))
        };
        format!("{:2880}", cards.into_iter().map(card).collect::<String>() + "END").into_bytes()
    };
    let words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
    let mut table = words(&format!(
        "XTENSION='BINTABLE' BITPIX=8 NAXIS=2 NAXIS1={} NAXIS2={rows} PCOUNT=0 GCOUNT=1 TFIELDS={}",
        data.len() / rows,
        forms.len()
    ));
    table.extend(forms.iter().zip(1..).map(|(form, n)| format!("TFORM{n}='{form}'")));
    table.extend(cards.iter().map(|card| card.to_string()));
    [header(words("SIMPLE=T BITPIX=8 NAXIS=0 EXTEND=T")), header(table), data.into()].concat()
}

fn read(bytes: &[u8], options: MapOptions) -> Result<HealpixMaps, rheplicant_radio::FileError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    HealpixMaps::read(&file, options)
}

#[test]
fn reference_healpix_fits() {
    let file = reference("radio/healpix_fits");
    for case in list(&file["cases"]) {
        let maps =
            HealpixMaps::read(reference_sample(&case["file"]), MapOptions::default()).unwrap();
        assert_eq!(maps.nside(), case["nside"]);
        assert_eq!(maps.ordering().name(), case["ordering"]);
        let frames = [("C", Equatorial), ("Q", Equatorial), ("G", Galactic), ("E", Ecliptic)];
        assert_eq!(maps.frame(), frames.iter().find(|f| case["coordsys"] == f.0).map(|f| f.1));
        assert_eq!(maps.values().shape()[..], dims(&case["maps_ring"]));
        let want = numbers(&case["maps_ring"]);
        close(&case["name"], maps.values().values(), &want, number(&file["rtol"]));
    }
}

#[test]
fn reference_sidereal_time() {
    let file = reference("radio/sidereal_time");
    for case in list(&file["cases"]) {
        for (time, want) in numbers(&case["unix_s"]).into_iter().zip(numbers(&case["mean_deg"])) {
            let got = lst_deg(time, number(&case["lon_deg"]));
            let error = (got - want + 180.0).rem_euclid(360.0) - 180.0;
            assert!((0.0..360.0).contains(&got) && error.abs() < number(&file["atol_deg"]));
        }
    }
}

#[test]
fn maps_are_written_back_with_their_true_ordering_and_frame() {
    let sandbox = Sandbox::new();
    let values =
        Array::from_fn([2, 192], |m, p| if p == 7 { f64::NAN } else { (m + p * p) as f64 / 3.0 });
    let labels = ["K", "mK"].map(|unit| MapLabel { name: format!("in {unit}"), unit: unit.into() });
    for (ordering, frame) in [(Ring, Some(Galactic)), (Nested, Some(Ecliptic)), (Nested, None)] {
        let maps = HealpixMaps::new(values.clone(), ordering, frame).unwrap();
        maps.clone().with_labels(labels.to_vec()).unwrap().write(sandbox.path("map.fits")).unwrap();
        let bytes = std::fs::read(sandbox.path("map.fits")).unwrap();
        let stored = |pixel: usize| f64::from_be_bytes(bytes[5760..].as_chunks().0[2 * pixel]);
        assert_eq!((bytes.len() % 2880, stored(9), stored(7)), (0, 27.0, -1.6375e30));
        let back = read(&bytes, MapOptions::default()).unwrap();
        assert_eq!((back.ordering(), back.frame(), back.labels()), (ordering, frame, &labels[..]));
        close("ring", back.values().values(), maps.values().values(), 0.0);
        close("own order", back.values_in(ordering).unwrap().values(), values.values(), 0.0);
        let facts = inspect(&sandbox, "map.fits");
        assert_eq!((text(&facts["ordering"]), number(&facts["nside"])), (ordering.name(), 4.0));
        assert_eq!(facts["columns"][1]["values"]["not_finite"], 1);
    }
}

#[test]
fn stored_integers_are_scaled_and_averaged_in_floating_point_without_the_blanks() {
    let stored = (0..48_i16).map(|p| if p == 1 || p >= 44 { -99 } else { 32_700 + p % 4 });
    let data: Vec<_> = stored.flat_map(i16::to_be_bytes).collect();
    let cards = ["ORDERING='nest'", "TSCAL1=0.5", "TZERO1=10", "TNULL1=-99", "COORDSYS='Galactic'"];
    let maps = read(&fits(&["4I"], &cards, 12, &data), MapOptions::default()).unwrap();
    assert_eq!((maps.blanks(), maps.frame()), (5, Some(Galactic)));
    let mut want = [16_360.75; 12];
    (want[0], want[11]) = (16_360.0 + 2.5 / 3.0, f64::NAN);
    let coarse = maps.resized(1).unwrap();
    close("coarse", coarse.values().values(), &want, 1e-15);
    close(
        "and back",
        coarse.resized(8).unwrap().resized(1).unwrap().values().values(),
        &want,
        1e-14,
    );
    refused(maps.sky(2), &["blank in 5 pixels", "fill"]);
    assert!(maps.filled(3.0).sky(2).is_ok());
}

#[test]
fn a_partial_map_is_blank_elsewhere() {
    let row = |(pixel, value): (i32, f32)| [pixel.to_be_bytes(), value.to_be_bytes()].concat();
    let cards = ["ORDERING='RING'", "INDXSCHM='EXPLICIT'", "NSIDE=1"];
    let partial = |rows: [_; 2]| {
        read(&fits(&["J", "E"], &cards, 2, &rows.map(row).concat()), MapOptions::default())
    };
    let maps = partial([(9, 1.5), (2, -4.0)]).unwrap();
    assert_eq!((maps.blanks(), maps.values().at(0, 9), maps.values().at(0, 2)), (10, 1.5, -4.0));
    refused(partial([(9, 1.5), (9, 1.0)]), &["pixel 9 twice"]);
    refused(partial([(12, 1.5), (9, 1.0)]), &["pixel 12"]);
}

#[test]
fn what_a_header_leaves_out_or_gets_wrong_is_refused_with_the_remedy() {
    let file = |cards: &[&str], pixels: usize| fits(&["E"], cards, pixels, &vec![0; 4 * pixels]);
    let plain = |cards: &[&str], pixels| read(&file(cards, pixels), MapOptions::default());
    refused(plain(&[], 12), &["ORDERING", "give the `ordering`"]);
    refused(plain(&["ORDERING='NUNIQ'"], 12), &["NUNIQ", "RING or NESTED"]);
    refused(plain(&["ORDERING='NESTED'"], 108), &["nside is 3", "power of two"]);
    refused(plain(&["ORDERING='RING'", "NSIDE=2"], 12), &["NSIDE is 2", "12 pixels"]);
    refused(plain(&["ORDERING='RING'"], 50), &["50 pixels"]);
    refused(plain(&["ORDERING='RING'", "PIXTYPE='CAR'"], 12), &["HEALPix"]);
    let huge = ["ORDERING='RING'", "INDXSCHM='EXPLICIT'", "NSIDE=536870912"];
    refused(read(&fits(&["J", "E"], &huge, 1, &[0; 8]), MapOptions::default()), &["change nside"]);
    let odd = plain(&["ORDERING='RING'", "COORDSYS='unknown'"], 108).unwrap();
    refused(odd.sky(3), &["frame is unknown", "galactic"]);
    refused(odd.resized(2), &["power of two"]);
    refused(odd.with_ordering(Nested), &["power of two"]);
    let given = MapOptions { ordering: Some(Nested), frame: Some(Galactic) };
    assert_eq!(read(&file(&[], 48), given).unwrap().frame(), Some(Galactic));
    refused(read(&file(&["ORDERING='RING'"], 48), given), &["Ring", "Nested"]);
    refused(read(&file(&["COORDSYS='C'"], 48), given), &["Equatorial", "Galactic"]);
}

#[test]
fn a_damaged_map_never_panics() {
    let whole = fits(&["4E", "4D"], &["ORDERING='NESTED'", "NSIDE=2"], 12, &[0; 576]);
    assert!(read(&whole, MapOptions::default()).is_ok());
    for length in (0..whole.len()).step_by(97) {
        assert!(read(&whole[..length], MapOptions::default()).is_err(), "{length}");
    }
    let mut random = Key::new(9).stream();
    for _ in 0..400 {
        let (mut bytes, mut pick) =
            (whole.clone(), |n: usize| (random.uniform() * n as f64) as usize);
        let (start, length) = (2880 + 80 * pick(12) + 10 + pick(20), 1 + pick(20));
        bytes[start..][..length].fill_with(|| b"0123456789 -E'"[pick(14)]);
        _ = read(&bytes, MapOptions::default());
    }
}

#[test]
fn a_change_of_frame_turns_a_dipole_and_keeps_a_source() {
    // The Galactic x axis and north pole, and the ecliptic pole, as equatorial vectors.
    for (frame, axis, want) in [
        (Galactic, 0, [-0.054_875_560_4, -0.873_437_090_2, -0.483_835_015_5]),
        (Galactic, 2, [-0.867_666_149_0, -0.198_076_373_4, 0.455_983_776_2]),
        (Ecliptic, 2, [0.0, -0.397_777, 0.917_482]),
    ] {
        let sky = map_of(32, Some(frame), |at| 5.0 + unit_vector(at)[axis]).sky(16).unwrap();
        let along = |at| unit_vector(at).iter().zip(want).map(|(a, b)| a * b).sum::<f64>();
        let want = map_of(16, None, |at| 5.0 + along(at));
        close("dipole", sky.values(), want.values().values(), 2e-3);
    }
    let uniform = map_of(4, Some(Galactic), |_| 2.7255).sky(8).unwrap();
    close("uniform", uniform.values(), &[2.7255; 768], 1e-14);
    let one = Array::from_fn([1, 3072], |_, pixel| f64::from(pixel == 1500));
    let source = HealpixMaps::new(one, Ring, Some(Galactic)).unwrap().sky(16).unwrap();
    close("flux", &[source.values().iter().sum()], &[1.0], 0.1);
    let (longitude, latitude) = Galactic.towards(Equatorial)(0.0, FRAC_PI_2);
    close("pole", &[longitude, latitude].map(f64::to_degrees), &[192.85948, 27.12825], 1e-9);
}

#[test]
#[ignore = "needs the WMAP maps in $RHEPLICANT_DATA"]
fn public_wmap_maps_read_as_published() {
    let path =
        |end: &str| public_path(&format!("sky/wmap_band_iqumap_r9_7yr_W_v4_udgraded32{end}.fits"));
    let maps = HealpixMaps::read(path(""), MapOptions::default()).unwrap();
    assert_eq!((maps.values().shape(), maps.ordering(), maps.frame()), ([3, 12_288], Ring, None));
    let first = maps.values().row_values(0);
    let got = [first.iter().sum::<f64>() / 12_288.0, first[0], first[6080]];
    close("first column", &got, &[0.070_969_3, -0.136_287_6, 6.320_105_6], 2e-8);
    assert!(first.iter().all(|&value| value <= first[6080]) && maps.labels()[0].unit.is_empty());
    refused(maps.sky(32), &["frame"]);

    let values =
        &inspect(&Sandbox::new(), path("_masked").to_str().unwrap())["columns"][0]["values"];
    assert_eq!(values["not_finite"], 4686);
    close("masked mean", &[number(&values["mean"])], &[0.017_859_7], 1e-5);
    let galactic = MapOptions { frame: Some(Galactic), ordering: None };
    refused(HealpixMaps::read(path("_masked"), galactic).unwrap().sky(32), &["blank", "fill"]);
}

#[test]
#[ignore = "needs a Python with healpy in $RHEPLICANT_PYTHON"]
fn healpy_reads_our_maps_and_agrees_on_resolution_and_frame() {
    let sandbox = Sandbox::new();
    let maps =
        map_of(32, Some(Galactic), |[theta, phi]| (3.0 * theta).sin() * theta.sin() * phi.cos());
    maps.clone().with_ordering(Nested).unwrap().write(sandbox.path("nested.fits")).unwrap();
    maps.resized(8).unwrap().write(sandbox.path("coarse.fits")).unwrap();
    maps.in_frame(Equatorial, 16).unwrap().write(sandbox.path("turned.fits")).unwrap();
    let script = "
import healpy as hp, numpy as np
theta, phi = hp.pix2ang(32, np.arange(12288))
sky = hp.read_map('nested.fits')
assert abs(sky - np.sin(3 * theta) * np.sin(theta) * np.cos(phi)).max() < 1e-13
assert abs(hp.read_map('coarse.fits') - hp.ud_grade(sky, 8)).max() < 1e-14
turned = hp.ud_grade(hp.Rotator(coord='GC').rotate_map_pixel(sky), 16)
assert abs(hp.read_map('turned.fits') - turned).max() < 0.02
";
    let python = std::env::var_os("RHEPLICANT_PYTHON").expect("set RHEPLICANT_PYTHON");
    let mut python = std::process::Command::new(python);
    assert!(python.args(["-c", script]).current_dir(sandbox.path("")).status().unwrap().success());
}
