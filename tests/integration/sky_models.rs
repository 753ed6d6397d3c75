//! Models of the sky, sources that rise and set, and the chromaticity correction.

use std::f64::consts::PI;

use burn::module::Module;
use rheplicant::{Array, Error, Field, Grid, Operator, State, linspace};
use rheplicant_radio::{BeamSpill, UniformSky, assemble};
use rheplicant_sky::*;

use crate::differences::{gradients, matches_differences};
use crate::sky_maps::{map_of, pixel_angles, unit_vector};
use crate::support::*;

const CMB: f64 = UniformSky::CMB;

/// A model's maps as data, with a row for each pixel.
#[derive(Module, Debug)]
struct Maps<S> {
    sky: S,
}

impl<S: SkyModel> Operator for Maps<S> {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        state.with_data(Field::from(self.sky.sky(state)?.to_maps()?).transpose())
    }
}

fn pixels_by(pixels: usize, freq: &[f64]) -> State {
    State::new(&Grid::new(linspace(0.0, 1.0, pixels), freq).unwrap())
}

fn maps(sky: impl SkyModel, state: &State) -> Result<Array, Error> {
    Maps { sky }.forward(state)?.into_data()
}

fn transposed(array: &Array) -> Array {
    Array::from_fn([array.shape()[1], array.shape()[0]], |row, column| array.at(column, row))
}

pub fn at_times(lst: &[f64], freq: &[f64]) -> State {
    pixels_by(lst.len(), freq).with_coord(LST, Array::column(lst)).unwrap()
}

#[test]
fn reference_sky_models() {
    let file = reference("radio/sky_models");
    let rtol = number(&file["rtol"]);
    for case in list(&file["cases"]) {
        let (p, pixels) = (&case["params"], number(&case["settings"]["n_pix"]) as usize);
        let operator = match p.get("spectral_index") {
            None => Maps { sky: UniformMap::new(number(&p["amplitude"]), pixels).unwrap() }.erase(),
            Some(index) => {
                let ref_freq = number(&case["settings"]["ref_freq"]);
                let sky = PowerLawSky::new(array(&p["amplitude"]), array(index), ref_freq, pixels);
                Maps { sky: sky.unwrap() }.erase()
            }
        };
        let (state, w) =
            (pixels_by(pixels, &numbers(&case["freq"])), transposed(&array(&case["w"])));
        let out = transposed(&operator.forward(&state).unwrap().into_data().unwrap());
        close(&case["name"], out.values(), &numbers(&case["out"]), rtol);
        for execution in executions() {
            let (loss, found) = gradients(&operator, &state, &w, &execution);
            close("loss", &[loss], &numbers(&case["loss"]), 100.0 * rtol);
            for (name, want) in entries(&case["grad"]) {
                close(name, found[&format!("sky.{name}")].values(), &numbers(want), 100.0 * rtol);
            }
        }
    }
}

#[test]
fn every_model_gives_the_same_sky_and_counts_the_microwave_background_once() {
    let freq = [50e6, 61e6, 70e6, 95e6];
    let (state, indices) = (pixels_by(12, &freq), [2.4, 2.5, 2.7]);
    let (galaxy, index) = (|p: usize| 900.0 + 70.0 * p as f64, |p: usize| indices[p % 3]);
    let row = |value: &dyn Fn(usize) -> f64| Array::from_fn([1, 12], |_, p| value(p));
    let law = |p, freq: f64| galaxy(p) * (freq / 70e6).powf(-index(p));
    for (cmb, held, added) in
        [(Cmb::Absent, 0.0, 0.0), (Cmb::Included, CMB, CMB), (Cmb::Added, 0.0, CMB)]
    {
        let (map, want) =
            (row(&|p| galaxy(p) + held), Array::from_fn([12, 4], |p, n| law(p, freq[n]) + added));
        let per_pixel = PowerLawSky::new(map.clone(), row(&index), 70e6, 12).unwrap().cmb(cmb);
        let cut = RegionalSky::intervals(row(&|p| (p % 3) as f64).values(), 3).unwrap();
        let regional = RegionalSky::new(map, cut, &indices, 70e6).unwrap().cmb(cmb);
        let moment =
            |n: usize, p| galaxy(p) * (index(p) - 2.55).powi(n as i32) + held * f64::from(n == 0);
        let moments = MomentSky::new(Array::from_fn([9, 12], moment), 2.55, 70e6).unwrap().cmb(cmb);
        let known = [50e6, 65e6, 100e6];
        let table = Array::from_fn([3, 12], |n, p| law(p, known[n]) + held);
        let table = TabulatedSky::new(table, &known).unwrap().cmb(cmb);
        let all = [
            Maps { sky: per_pixel }.erase(),
            Maps { sky: regional }.erase(),
            Maps { sky: moments }.erase(),
            Maps { sky: table }.erase(),
        ];
        for (number, model) in all.iter().enumerate() {
            let sky = |state| model.forward(state).unwrap().into_data().unwrap();
            close(number, sky(&state).values(), want.values(), 1e-14);
            let alone = model.forward(&pixels_by(12, &freq[1..2])).unwrap().into_data().unwrap();
            close(number, alone.values(), transposed(&want).row_values(1), 1e-14);
            if cmb == Cmb::Included && number < 3 {
                matches_differences(&number.to_string(), model.clone(), &state);
            }
        }
    }
    let bare = PowerLawSky::new(CMB, 2.5, 408e6, 12).unwrap().cmb(Cmb::Included);
    close("background alone", maps(bare, &state).unwrap().values(), &[CMB; 48], 0.0);
}

#[test]
fn unsound_models_are_refused() {
    let (state, ones) = (pixels_by(12, &[60e6, 90e6]), |rows| Array::full([rows, 12], 1.0));
    refused(PowerLawSky::new(vec![1.0; 5], 2.5, 70e6, 12), &["amplitude", "1 x 12"]);
    refused(PowerLawSky::new(vec![f64::NAN; 12], 2.5, 70e6, 12), &["blank in 12", "fill"]);
    refused(PowerLawSky::new(1.0, 2.5, 0.0, 12), &["ref_freq"]);
    refused(UniformMap::new(1.0, 0), &["change nside"]);
    refused(RegionalSky::new(ones(1), ones(2), &[2.4, 2.5], 70e6), &["add up to 1"]);
    refused(RegionalSky::intervals(&[0.0, 1.0], 3), &["interval 2 of 3", "fewer"]);
    refused(RegionalSky::intervals(&[0.0, 1.0, 2.0], 2), &["3 numbered regions", "for each"]);
    refused(
        maps(TabulatedSky::new(ones(2), &[50e6, 80e6]).unwrap(), &state),
        &["90 MHz", "add a map"],
    );
    let faint = TabulatedSky::new(ones(2), &[50e6, 100e6]).unwrap().cmb(Cmb::Included);
    refused(maps(faint, &state), &["above zero"]);
}

const CYGNUS: CompactSource =
    CompactSource { ra_deg: 299.87, dec_deg: 40.73, flux: 17_000.0, spectral_index: 0.7 };

#[test]
fn a_source_rises_crosses_the_beam_and_sets() {
    let (lst, freq, latitude) = (linspace(0.0, 355.0, 72), [60e6, 90e6], -10f64);
    let antenna = Antenna::new(PowerPattern::gaussian(50.0, 60e6, 1.0).unwrap(), latitude, 128);
    let sources = CompactSources::new(&[CYGNUS], 74e6, antenna.clone()).unwrap();
    let got = sources.forward(&at_times(&lst, &freq)).unwrap().into_data().unwrap();
    let want = Array::from_fn(got.shape(), |t, n| {
        let (dec, lat, hour) =
            (CYGNUS.dec_deg.to_radians(), latitude.to_radians(), lst[t] - CYGNUS.ra_deg);
        let up = dec.sin() * lat.sin() + dec.cos() * lat.cos() * hour.to_radians().cos();
        let power =
            |theta: f64| 0.0625f64.powf((theta.to_degrees() / 50.0 * freq[n] / 60e6).powi(2));
        let ring = |theta: f64| 2.0 * PI * theta.sin() * power(theta) * PI / 2000.0;
        let solid_angle: f64 = linspace(0.0, PI, 2001).into_iter().map(ring).sum();
        let area = (299_792_458.0 / freq[n]).powi(2) * power(up.acos()) / solid_angle;
        let flux = 17_000e-26 * (freq[n] / 74e6).powf(-0.7);
        if up > 0.0 { flux * area / (2.0 * 1.380_649e-23) } else { 0.0 }
    });
    // The solid angle is a sum over pixels, whose error falls as 1 / nside^2.
    close("temperature", got.values(), want.values(), 1.0 / 128f64.powi(2));
    assert!(
        got.values().iter().zip(want.values()).all(|(got, want)| (*got == 0.0) == (*want == 0.0))
    );
    assert!(want.values().contains(&0.0));

    let other = CompactSource { ra_deg: 83.6, dec_deg: -22.0, flux: 1800.0, spectral_index: 0.3 };
    let both = CompactSources::new(&[CYGNUS, other], 74e6, antenna.clone()).unwrap();
    matches_differences("sources", both, &at_times(&[10.0, 90.0, 300.0], &freq));
    let lost = at_times(&[0.0], &freq).with_coord(POINTING, Array::row([f64::NAN, 90.0])).unwrap();
    refused(sources.forward(&lost), &["`pointing` at sample 0", "drop it"]);
    refused(
        CompactSources::new(&[CompactSource { dec_deg: 91.0, ..other }], 74e6, antenna),
        &["dec"],
    );
}

#[test]
fn a_source_is_as_bright_as_a_pixel_of_its_flux_through_a_tilted_beam_over_ground() {
    let lopsided = |at| (1.2 + unit_vector(at)[2]).powi(3) * (2.0 + unit_vector(at)[1]);
    let pattern = PowerPattern::healpix(&[map_of(64, None, lopsided)], &[]).unwrap();
    let antenna = Antenna::new(pattern, 53.0, 16).over_ground(0.0);
    let state = at_times(&[20.0, 100.0, 170.0], &[70e6]);
    let state =
        state.with_coord(POINTING, Array::from_fn([3, 2], |_, n| [130.0, 60.0][n])).unwrap();
    let state = state.with_coord(SELFROT, Array::column([25.0; 3])).unwrap();
    let [theta, ra] = pixel_angles(16)[100].map(f64::to_degrees);
    let source = CompactSource { ra_deg: ra, dec_deg: 90.0 - theta, ..CYGNUS };
    let kelvin =
        17_000e-26 * (299_792_458.0f64 / 70e6).powi(2) / (2.0 * 1.380_649e-23 * 4.0 * PI / 3072.0);
    let map = Array::from_fn([1, 3072], |_, pixel| kelvin * f64::from(pixel == 100));
    let Scan::Drift(drift) = antenna.scan(&state).unwrap() else { panic!("the pointing is fixed") };
    let pixel = SkySource::new(PowerLawSky::new(map, 0.0, 70e6, 3072).unwrap(), drift).erase();
    let [got, want] = [CompactSources::new(&[source], 70e6, antenna).unwrap().erase(), pixel]
        .map(|operator| operator.forward(&state).unwrap().into_data().unwrap());
    // The sharp horizon rings a little in the harmonics.
    close("source", got.values(), want.values(), 0.02);
}

#[test]
fn the_correction_leaves_the_spectrum_of_the_sky_under_any_beam() {
    let (lst, freq) = ([350.0, 10.0, 200.0], linspace(50e6, 100e6, 6));
    let map = map_of(8, None, |at| 20.0 + 15.0 * unit_vector(at)[0].powi(3)).values().clone();
    let antenna =
        Antenna::new(PowerPattern::gaussian(110.0, 75e6, 1.0).unwrap(), 30.0, 8).over_ground(0.0);
    let (state, law) = (at_times(&lst, &freq), |n: usize| (freq[n] / 408e6).powf(-2.5));
    let Scan::Drift(drift) = antenna.scan(&state).unwrap() else { panic!("the pointing is fixed") };
    let sky = PowerLawSky::new(map.clone(), 2.5, 408e6, 768).unwrap().cmb(Cmb::Included);
    let spill = BeamSpill::new(Field::per_channel(antenna.sky_fraction(&state).unwrap()), 290.0);
    let measured = assemble![SkySource::new(sky, drift), spill].unwrap().forward(&state).unwrap();
    let correction =
        ChromaticityCorrection::new(antenna, map, 75e6).unwrap().cmb(Cmb::Included).t_ground(290.0);
    // The largest departure from the power law, as a fraction.
    let roughness = |data: &Array| {
        let level = |t, n| (data.at(t, n) - CMB) / law(n);
        let gaps = Array::from_fn(data.shape(), |t, n| (level(t, n) / level(t, 0) - 1.0).abs());
        gaps.values().iter().copied().fold(0.0, f64::max)
    };
    let (raw, corrected) =
        (measured.clone().into_data().unwrap(), correction.forward(&measured).unwrap());
    assert!(roughness(&raw) > 0.05 && roughness(&corrected.clone().into_data().unwrap()) < 1e-12);
    let doubled = correction.forward(&measured.with_data(raw.map(|t| t + 1.0)).unwrap()).unwrap();
    let gain = (doubled.data().unwrap() - corrected.data().unwrap()).to_array().unwrap();
    close("weights", corrected.weights().values(), gain.map(|gain| gain.powi(-2)).values(), 1e-9);

    let mean = Array::from_fn([1, 6], |_, n| (0..3).map(|t| raw.at(t, n) / 3.0).sum());
    let spectrum = pixels_by(1, &freq).with_data(mean).unwrap();
    refused(correction.forward(&spectrum), &[LST]);
    assert!(
        roughness(
            &correction.integrated_over(lst).forward(&spectrum).unwrap().into_data().unwrap()
        ) < 1e-12
    );
}
