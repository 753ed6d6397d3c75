//! Beams from CST exports, from maps and in closed form.

use std::f64::consts::{FRAC_PI_2, PI};

use rheplicant::Array;
use rheplicant_radio::FileError;
use rheplicant_sky::{Antenna, FarField, PowerPattern, beam_files};
use serde_json::Value;

use crate::sky_maps::{inspect, map_of, pixel_angles};
use crate::sky_models::at_times;
use crate::support::*;

const DBI: &str = "Abs(Dir.)[dBi   ]";

/// A pattern with no symmetry, and one value at each pole.
fn pattern(theta: f64, phi: f64) -> f64 {
    let (theta, phi) = (theta.to_radians(), phi.to_radians());
    3.0 + theta.cos() + theta.sin() * (phi.cos() + 0.5 * phi.sin())
}

fn angles(first: i32, last: i32, step: usize) -> impl Iterator<Item = f64> + Clone {
    (first..=last).step_by(step).map(f64::from)
}

/// An export of `stored(pattern)` under `title`, on steps of 30 degrees between these ends.
pub fn export(title: &str, ends: [i32; 4], stored: impl Fn(f64) -> f64) -> String {
    let mut text = format!("Theta [deg.]  Phi   [deg.]  {title}  Ax.Ratio[dB    ]\n-------\n");
    for phi in angles(ends[2], ends[3], 30) {
        for theta in angles(ends[0], ends[1], 30) {
            text += &format!("{theta:8.3} {phi:8.3} {:.15e} 1.0\n", stored(pattern(theta, phi)));
        }
    }
    text
}

fn decibels(ends: [i32; 4]) -> String {
    export(DBI, ends, |power| 10.0 * power.log10())
}

pub fn read(text: impl AsRef<[u8]>) -> Result<FarField, FileError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    FarField::read(&file)
}

fn maps(case: &Value) -> Result<Array, Box<dyn std::error::Error>> {
    let (options, freq) = (&case["options"], numbers(&case["freq_hz"]));
    let suffix = options["suffix"].as_str().unwrap_or(".txt");
    let beam =
        PowerPattern::cst(&beam_files(reference_sample(&case["directory"]), suffix)?, &freq)?
            .mounted(options["phi0_deg"].as_f64().unwrap_or(0.0), options["phi_sense"] == "cw");
    Ok(beam.maps(&freq, number(&case["nside"]) as usize)?)
}

#[test]
fn reference_cst() {
    let file = reference("radio/cst");
    let rtol = number(&file["rtol"]);
    for case in list(&file["cases"]) {
        if case.get("file").is_some() {
            let field = FarField::read(reference_sample(&case["file"])).unwrap();
            close("theta", field.theta_deg(), &numbers(&case["theta_deg"]), rtol);
            close("phi", field.phi_deg(), &numbers(&case["phi_deg"]), rtol);
            close("power", field.power().values(), &numbers(&case["directivity"]), rtol);
        } else {
            close(&case["name"], maps(case).unwrap().values(), &numbers(&case["maps"]), rtol);
        }
    }
    for case in list(&file["refusals"]) {
        refused(maps(case), &["beam's range", "narrow the band"]);
    }
}

#[test]
fn every_unit_angle_convention_and_row_order_gives_one_pattern() {
    let (whole, plain) = ([0, 180, 0, 330], decibels([0, 180, 0, 330]));
    let mut reversed: Vec<_> = plain.lines().collect();
    reversed[2..].reverse();
    let parts = "Abs(E   )[      ]  Abs(Theta)[      ]  Abs(Phi  )[      ]";
    let mut split = format!("# a comment\nTheta [deg.]  Phi [deg.]  {parts}\n");
    for (theta, phi) in angles(0, 180, 30).flat_map(|t| angles(0, 330, 30).map(move |p| (t, p))) {
        let field = pattern(theta, phi).sqrt();
        split += &format!("{theta} {phi} 0 {} {}\n", 0.6 * field, 0.8 * field);
    }
    refused(read(split.replacen(" 0 1.2 ", " 0 -1.2 ", 1)), &[":3:", "negative"]);
    let utf16 = format!("\u{FEFF}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        export("Abs(Dir.)[      ]", whole, |power| power),
        export("Abs(Grlz)[dB    ]", whole, |power| 10.0 * power.log10()),
        export("Abs(E   )[V/m   ]", whole, f64::sqrt),
        export("Abs(V   )[      ]", whole, f64::sqrt),
        export("Abs(E   )[dBV/m ]", whole, |power| 20.0 * power.sqrt().log10()),
        export("Abs(P   )[W/m2  ]", whole, |power| power),
        decibels([0, 180, 0, 360]),
        decibels([0, 180, -180, 180]),
        decibels([-180, 180, 0, 180]),
        decibels([-180, 150, -90, 60]),
        decibels([0, 330, 0, 150]),
        reversed.join("\r\n") + "\r\n\r\n",
        plain.replace('.', ","),
        split,
    ];
    let want =
        Array::from_fn([7, 12], |row, column| pattern(30.0 * row as f64, 30.0 * column as f64));
    for (number, bytes) in texts.map(String::into_bytes).into_iter().chain([utf16]).enumerate() {
        let field = read(bytes).unwrap_or_else(|error| panic!("{number}: {error}"));
        assert!(field.phi_deg().iter().copied().eq(angles(0, 330, 30)), "{number}");
        close(number, field.power().values(), want.values(), 1e-13);
    }
}

#[test]
fn a_broken_export_is_refused_with_its_line() {
    let plain = decibels([0, 180, 0, 330]);
    let lines: Vec<_> = plain.split_inclusive('\n').collect();
    for (text, parts) in [
        (lines[1..].concat(), ["not a CST far-field export", "Theta"]),
        (plain.replace(DBI, "Abs(Dir.)[V/m]"), [":1:", "does not fit"]),
        (plain.replace(DBI, "Ax.Ratio[dB]"), [":1:", "Abs(Dir.)"]),
        (export("Abs(Dir.)[ ]", [0, 180, 0, 330], |p| p - 3.0), ["negative", "unit"]),
        ([&lines[..10], &lines[11..]].concat().concat(), ["no row for theta 30", "phi 30"]),
        (plain.clone() + lines[5], [":87:", "same angles"]),
        (lines[..lines.len() - 7].concat(), ["gap of 60", "whole pattern"]),
        (decibels([-180, 180, 0, 120]), ["gap of 60", "whole pattern"]),
        (plain[..plain.len() - 10].into(), [":86:", "3 values"]),
        (plain.replacen("  30.000", "thirty", 1), [":4:", "`thirty`"]),
        (plain.replacen("  30.000", "nan", 1), [":4:", "angle"]),
        (lines[..2].concat(), ["no rows", "export it again"]),
    ] {
        refused(read(text), &parts);
    }
    let half = PowerPattern::achromatic(read(decibels([0, 90, 0, 330])).unwrap());
    refused(half.maps(&[70e6], 2), &["from 0 to 90", "zero_outside"]);
    let map = half.zero_outside().maps(&[70e6], 2).unwrap();
    assert!(map.values().iter().enumerate().all(|(pixel, &power)| (power > 0.0) == (pixel < 28)));
}

#[test]
fn a_folder_gives_one_beam_in_any_unit_and_one_frequency_at_a_time() {
    let (sandbox, freq) = (Sandbox::new(), [57e6, 61.3e6, 70.1e6, 66e6]);
    let beam = |names: [&str; 3]| {
        let folder = tempfile::tempdir_in(sandbox.path("")).unwrap();
        for (name, gain) in names.into_iter().zip([1.0, 2.0, 5.0]) {
            let text = export("Abs(Dir.)[ ]", [0, 180, 0, 330], |power| gain * power);
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        for unread in ["notes.txt", "._Horn57.txt", "Horn200.txt", "Horn60.csv"] {
            std::fs::write(folder.path().join(unread), "not a beam").unwrap();
        }
        PowerPattern::cst(&beam_files(folder.path(), ".txt")?, &freq)
    };
    let plain = beam(["v1.Horn57.txt", "Horn65.6.txt", "Horn70.1.TXT"]).unwrap();
    let together = plain.maps(&freq, 2).unwrap();
    close(
        "between",
        together.row_values(1),
        Array::row(together.row_values(0)).map(|p| 1.5 * p).values(),
        1e-14,
    );
    for (row, freq) in freq.into_iter().enumerate() {
        assert_eq!(plain.maps(&[freq], 2).unwrap().values(), together.row_values(row));
    }
    let units = beam(["a_0.057GHz.txt", "a 65,6 MHz.txt", "a70100000Hz.txt"]).unwrap();
    assert_eq!(units.maps(&freq, 2).unwrap(), together);
    refused(plain.maps(&[56e6], 2), &["56 MHz", "57 to 200 MHz"]);
    refused(beam(["a57.txt", "b57.0.txt", "c80.txt"]), &["a57.txt and b57.0.txt", "remove one"]);
    refused(beam_files(sandbox.path(""), ".txt"), &["ends in a frequency"]);
}

#[test]
fn closed_forms_have_their_textbook_widths_and_directivities() {
    let gaussian = PowerPattern::gaussian(40.0, 70e6, 1.0).unwrap();
    let power = gaussian.towards(&[70e6, 140e6], &[[20f64.to_radians(), 1.0]]).unwrap();
    close("half power", power.values(), &[0.5, 0.0625], 1e-14);
    refused(gaussian.maps(&[70e6, 140e6], 4), &["nside is 4", "at least 8"]);
    refused(PowerPattern::dipole(0.0, 1.0), &["length"]);

    // With a wavelength of 4 m: a short dipole close to the ground has a directivity of 7.5, and a
    // half-wave dipole a quarter of a wave up has 4 * 120 ohm / (73.13 + 12.53 ohm).
    let freq = [299_792_458.0 / 4.0];
    for (length, height, want) in [(1e-4, 1e-4, 7.5), (2.0, 1.0, 480.0 / 85.66)] {
        let dipole = PowerPattern::dipole(length, height).unwrap();
        let mean = dipole.maps(&freq, 64).unwrap().values().iter().sum::<f64>() / 49_152.0;
        let power =
            dipole.towards(&freq, &[[0.0; 2], [1.0, 0.0], [1.0, FRAC_PI_2], [PI, 0.0]]).unwrap();
        close("directivity", &[power.at(0, 0) / mean], &[want], 3e-4);
        assert!(power.at(0, 1) < 0.5 * power.at(0, 2) && power.at(0, 3) == 0.0);
    }
}

#[test]
fn a_beam_from_maps_is_interpolated_in_direction_and_frequency() {
    let at = |[theta, phi]: [f64; 2]| pattern(theta.to_degrees(), phi.to_degrees());
    let maps = [map_of(32, None, at), map_of(16, None, |angles| 3.0 * at(angles))];
    let beam = PowerPattern::healpix(&maps, &[60e6, 80e6]).unwrap();
    assert_eq!(beam.maps(&[60e6], 32).unwrap(), *maps[0].values());
    for nside in [6, 16, 64] {
        let turned = beam.clone().mounted(40.0, true).maps(&[70e6], nside).unwrap();
        let want =
            pixel_angles(nside).into_iter().map(|[t, p]| 2.0 * at([t, 40f64.to_radians() - p]));
        close(nside, turned.values(), &want.collect::<Vec<_>>(), 1e-2);
    }
    let poles = beam.towards(&[60e6], &[[0.0, 0.0], [PI, 2.0 * PI], [FRAC_PI_2, -1e-20]]).unwrap();
    close("poles", poles.values(), &[4.0, 2.0, 4.0], 1e-3);
    refused(beam.maps(&[81e6], 4), &["81 MHz", "60 to 80 MHz"]);
    refused(PowerPattern::healpix(&maps, &[60e6]), &["a frequency for each map"]);
    refused(PowerPattern::healpix(&maps, &[80e6, 60e6]), &["each above the last"]);
    refused(PowerPattern::healpix(&[map_of(2, None, |a| 3.0 - 9.0 * a[0])], &[]), &["decibels"]);
    refused(PowerPattern::healpix(&[map_of(2, None, |a| (1.0 - a[0]).sqrt())], &[]), &["blank"]);
}

#[test]
fn a_tabulated_lobe_that_the_pixels_cannot_hold_is_refused() {
    let lobe = |theta_deg: f64| 0.0625f64.powf((theta_deg / 12.0).powi(2));
    let mut text = String::from("Theta [deg.]  Phi [deg.]  Abs(Dir.)[ ]\n");
    for (theta, phi) in angles(0, 180, 1).flat_map(|t| angles(0, 270, 90).map(move |p| (t, p))) {
        text += &format!("{theta} {phi} {:e}\n", lobe(theta));
    }
    let map = map_of(64, None, |[theta, _]| lobe(theta.to_degrees()));
    let (export, state) = (read(text).unwrap(), at_times(&[0.0], &[70e6]));
    for pattern in [PowerPattern::achromatic(export), PowerPattern::healpix(&[map], &[]).unwrap()] {
        let scan = |nside| Antenna::new(pattern.clone(), 50.0, nside).scan(&state);
        refused(scan(8), &["nside is 8", "at least 13"]);
        scan(16).unwrap();
    }
}

#[test]
#[ignore = "needs the beams in $RHEPLICANT_DATA"]
fn public_beam_files_read_as_described() {
    let (sandbox, path) = (Sandbox::new(), public_path("beams/dipole_CST.txt"));
    let field = FarField::read(&path).unwrap();
    assert_eq!((field.power().shape(), field.theta_range()), ([46, 180], [0.0, 90.0]));
    // It is a half-wave dipole along x in free space, to the four decimals of the file.
    for (theta, phi) in angles(0, 88, 2).flat_map(|t| angles(0, 358, 2).map(move |p| (t, p))) {
        let along = theta.to_radians().sin() * phi.to_radians().cos();
        let want = (FRAC_PI_2 * along).cos().powi(2) / (1.0 - along * along);
        assert!((field.at(theta, phi) - want).abs() < 2e-4, "{theta} {phi}");
    }
    refused(PowerPattern::achromatic(field).maps(&[70e6], 8), &["zero_outside"]);
    let facts = inspect(&sandbox, path.to_str().unwrap());
    assert_eq!((text(&facts["quantity"]), list(&facts["notices"]).len()), ("Abs(E)[]", 2));

    // The horn's reflection is a table of magnitudes. It is no beam, and without a phase no sweep.
    let path = public_path("beams/rhino_horn_cst_S11.txt");
    let facts = inspect(&sandbox, path.to_str().unwrap());
    assert_eq!(facts["rows"], 1001);
    close("band", &numbers(&facts["columns"][0]["range"]), &[0.05, 0.1], 1e-7);
    refused(FarField::read(&path), &["not a CST far-field export"]);
    let set = format!("twin.noise_wave.gamma_src.antenna={{file='{}'}}", path.display());
    sandbox.refuses(&["check", "tour.toml", "--set", &set], &["rhino_horn_cst_S11.txt"]);
}
