//! Receiver calibration in the library, against a receiver whose spectra are known.

use std::f64::consts::TAU;

use rheplicant::{Key, Stream, linspace};
use rheplicant_calibrate::*;
use rheplicant_radio::Complex64;

use crate::support::*;

/// Its scale and offset have three terms, and its noise waves four.
pub struct Bench {
    pub freq: Vec<f64>,
    /// By name, with the temperature and the noise in the switch ratio.
    pub loads: [(&'static str, f64, f64); 4],
}

const TERMS: Terms = Terms { scale: 3, waves: 4 };

pub fn truth(freq: f64) -> [f64; 5] {
    let x = (freq - 90e6) / 40e6;
    [
        1.3 - 0.1 * x + 0.03 * x * x,
        -5.0 + x - 2.0 * x * x,
        190.0 - 8.0 * x + 6.0 * x.powi(3),
        -10.0 + 15.0 * x * x - 7.0 * x.powi(3),
        12.0 - 9.0 * x + 5.0 * x.powi(3),
    ]
}

pub fn gamma(name: &str, freq: f64) -> Complex64 {
    let (size, delay) = match name {
        "ambient" => (0.002, 1e-9),
        "hot" => (0.01, 2e-9),
        "open" => (0.95 - 4e-10 * freq, 45e-9),
        "short" => (-0.93 + 4e-10 * freq, 45e-9),
        "antenna" => (0.25, 14e-9),
        _ => (0.03 + 3e-10 * freq, 5e-9),
    };
    Complex64::from_polar(size, -TAU * freq * delay)
}

pub fn sky(freq: f64) -> f64 {
    1700.0 * (freq / 75e6).powf(-2.5)
}

pub fn ratio(name: &str, freq: f64, kelvin: f64) -> f64 {
    ratio_with(truth(freq), name, freq, kelvin)
}

/// The switch ratio, in the polar form that EDGES uses.
fn ratio_with(spectra: [f64; 5], name: &str, freq: f64, kelvin: f64) -> f64 {
    let (g, r, [scale, offset, unc, cos, sin]) = (gamma(name, freq), gamma("lna", freq), spectra);
    let f = (1.0 - r.norm_sqr()).sqrt() / (1.0 - g * r);
    let (size, angle) = (g * f).to_polar();
    let seen = kelvin * (1.0 - g.norm_sqr()) * f.norm_sqr()
        + unc * size * size
        + size * (cos * angle.cos() + sin * angle.sin());
    (seen / (1.0 - r.norm_sqr()) - 300.0 + offset) / (1000.0 * scale)
}

impl Bench {
    pub fn new(channels: usize) -> Self {
        let loads = [
            ("ambient", 291.0, 1e-4),
            ("hot", 372.0, 2e-4),
            ("open", 293.0, 4e-4),
            ("short", 293.0, 1e-4),
        ];
        Self { freq: linspace(55e6, 125e6, channels), loads }
    }

    fn gammas(&self, name: &str) -> Vec<Complex64> {
        self.freq.iter().map(|&freq| gamma(name, freq)).collect()
    }

    fn source(
        &self,
        name: &str,
        kelvin: impl Fn(f64) -> f64,
        mut noise: impl FnMut(f64) -> f64,
    ) -> Source {
        let ratios = self.freq.iter().map(|&freq| ratio(name, freq, kelvin(freq)) + noise(freq));
        Source::new(ratios.collect(), self.gammas(name))
    }

    fn measure(&self, stream: &mut Stream) -> [Load; 4] {
        self.loads.map(|(name, kelvin, sd)| {
            Load::new(name, self.source(name, |_| kelvin, |_| sd * stream.normal()), kelvin)
        })
    }

    /// Without noise, but with it stated.
    fn exact(&self) -> [Load; 4] {
        self.loads.map(|(name, kelvin, sd)| {
            let sigma = Some(vec![sd; self.freq.len()]);
            Load::new(name, Source { sigma, ..self.source(name, |_| kelvin, |_| 0.0) }, kelvin)
        })
    }

    fn solve(&self, loads: &[Load], settings: Settings) -> Result<Solution> {
        Calibration::new(&self.freq, &self.gammas("lna"), loads, settings)?.solve()
    }

    /// The squared distance of the five spectra from the truth, in their errors, averaged over the band.
    fn distance(&self, solution: &Solution) -> f64 {
        self.distance_from(truth, solution)
    }

    fn distance_from(&self, truth: impl Fn(f64) -> [f64; 5], solution: &Solution) -> f64 {
        let square = |(k, [mean, sd]): (usize, [Vec<f64>; 2])| {
            let pull = |(at, &freq): (usize, &f64)| (mean[at] - truth(freq)[k]) / sd[at];
            self.freq.iter().enumerate().map(|cell| pull(cell).powi(2)).sum::<f64>()
        };
        solution.spectra().into_iter().enumerate().map(square).sum::<f64>()
            / (5 * self.freq.len()) as f64
    }
}

fn fixed(terms: Terms) -> Settings {
    Settings { terms: Some(terms), ..Settings::default() }
}

/// The mean of independent values, and its standard error.
fn average(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (
        mean,
        (values.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / (count * (count - 1.0))).sqrt(),
    )
}

fn is_one(what: &str, values: &[f64]) {
    let (mean, error) = average(values);
    assert!((mean - 1.0).abs() < 3.5 * error && error < 0.15, "{what}: {mean} +- {error}");
}

#[test]
fn exact_data_give_the_receiver_and_the_sky_on_every_device() {
    let bench = Bench::new(96);
    for execution in executions() {
        let solution = bench.solve(&bench.exact(), Settings { execution, ..fixed(TERMS) }).unwrap();
        assert!(bench.distance(&solution) < 1e-5 && solution.problems.is_empty());
        let calibrated = solution.apply(&bench.source("antenna", sky, |_| 0.0)).unwrap();
        close(
            "sky",
            &calibrated.temperature,
            &bench.freq.iter().map(|&f| sky(f)).collect::<Vec<_>>(),
            1e-6,
        );
    }
}

#[test]
fn errors_cover_the_truth_when_nothing_states_the_noise() {
    let (bench, mut found) = (Bench::new(600), [(); 4].map(|()| Vec::new()));
    for seed in 0..100 {
        let mut stream = Key::new(seed).stream();
        let solution = bench.solve(&bench.measure(&mut stream), fixed(TERMS)).unwrap();
        // Radiometer noise, which falls eightfold across the band.
        let antenna = bench.source("antenna", sky, |freq| 1e-6 * sky(freq) * stream.normal());
        let Calibrated { temperature, sigma, noise, modes, .. } = solution.apply(&antenna).unwrap();
        let errors: Vec<_> =
            temperature.iter().zip(&bench.freq).map(|(t, &f)| t - sky(f)).collect();
        let of_sum = |k| (0..600).map(|at| modes.at(at, k)).sum::<f64>().powi(2);
        let variance =
            noise.iter().map(|sd| sd * sd).sum::<f64>() + (0..18).map(of_sum).sum::<f64>();
        found[0].push(bench.distance(&solution));
        found[1]
            .push(errors.iter().zip(&sigma).map(|(e, sd)| (e / sd).powi(2)).sum::<f64>() / 600.0);
        found[2].push(errors.iter().sum::<f64>().powi(2) / variance);
        found[3].push(solution.loads[2].chi2 / solution.loads[2].dof);
    }
    is_one("solution", &found[0]);
    is_one("band mean", &found[2]);
    // An estimated noise level lifts a mean square pull by its own variance, here a few per cent.
    for values in [&found[1], &found[3]] {
        let (mean, error) = average(values);
        assert!((mean - 1.0).abs() < 0.04 + 3.5 * error, "{mean} +- {error}");
    }
}

#[test]
fn correlated_noise_widens_the_errors_to_match() {
    let (bench, mut distances, mut widenings) = (Bench::new(1024), Vec::new(), Vec::new());
    for seed in 0..50 {
        let (mut stream, mut last) = (Key::new(seed).stream(), 0.0);
        let loads = bench.loads.map(|(name, kelvin, sd)| {
            let noise = |_| {
                last = 0.8 * last + 0.6 * stream.normal();
                sd * last
            };
            let sigma = Some(vec![sd; 1024]);
            Load::new(name, Source { sigma, ..bench.source(name, |_| kelvin, noise) }, kelvin)
        });
        let solution = bench.solve(&loads, fixed(TERMS)).unwrap();
        widenings.extend(solution.loads.iter().map(|load| load.widening));
        distances.push(bench.distance(&solution));
    }
    is_one("solution", &distances);
    // Long means of such noise scatter three times as much as those of white noise.
    assert!((average(&widenings).0 - 3.0).abs() < 0.3, "{:?}", average(&widenings));
}

#[test]
fn noise_in_the_ratio_biases_only_the_plain_fit_which_says_so() {
    let mut bench = Bench::new(20_000);
    bench.loads.iter_mut().for_each(|load| load.2 = 5e-3);
    let loads = bench.measure(&mut Key::new(1).stream());
    let solution = bench.solve(&loads, fixed(TERMS)).unwrap();
    assert!(bench.distance(&solution) < 4.0 && solution.problems.is_empty());
    let plain =
        bench.solve(&loads, Settings { weighting: Weighting::Equal, ..fixed(TERMS) }).unwrap();
    // The loss is about the noise's variance over that of the loads' ratios.
    let [scale, sd] = plain.spectra()[0].each_ref().map(|all| all[10_000]);
    assert!(scale < 0.98 * truth(90e6)[0], "{scale} +- {sd}");
    assert!(
        matches!(plain.problems[..], [Problem::Diluted { distance }] if distance > 3.0),
        "{:?}",
        plain.notes
    );
}

#[test]
fn the_evidence_finds_the_terms_and_equals_that_of_each_smaller_fit() {
    let bench = Bench::new(400);
    for seed in 0..3 {
        let solution =
            bench.solve(&bench.measure(&mut Key::new(seed).stream()), Settings::default());
        assert_eq!(
            solution.map(|solution| (
                solution.evidences[0].0,
                solution.terms,
                solution.evidences.len()
            )),
            Ok((TERMS, Terms { scale: 5, waves: 6 }, 256))
        );
    }
    let (loads, most) = (bench.exact(), Terms { scale: 9, waves: 9 });
    let search = bench.solve(&loads, Settings { choose_terms: true, ..fixed(most) }).unwrap();
    for terms in [TERMS, Terms { scale: 4, waves: 7 }, most] {
        let direct = bench.solve(&loads, fixed(terms)).unwrap().posterior(Key::new(0)).unwrap();
        let listed = search.evidences.iter().find(|choice| choice.0 == terms).unwrap().1;
        assert!((direct.log_evidence.unwrap() - listed).abs() < 1e-2, "{terms:?}: {listed}");
    }
}

#[test]
fn errors_cover_spectra_that_no_polynomial_matches() {
    let (bench, mut distances) = (Bench::new(400), Vec::new());
    for seed in 0..40 {
        let mut stream = Key::new(seed).stream();
        // Each term of this change in the offset and the noise waves is 0.4 times the one before.
        let series = [0.0, 1.0, 10.0, 30.0, 30.0].map(|size| {
            (0..20).map(|k| size * 0.4_f64.powi(k) * stream.normal()).collect::<Vec<_>>()
        });
        let spectra = |freq: f64| {
            let angle = ((freq - 90e6) / 35e6).clamp(-1.0, 1.0).acos();
            let term = |(k, size): (usize, &f64)| size * (k as f64 * angle).cos();
            std::array::from_fn(|k| {
                truth(freq)[k] + series[k].iter().enumerate().map(term).sum::<f64>()
            })
        };
        let loads = bench.loads.map(|(name, kelvin, sd)| {
            let measure = |&f: &f64| ratio_with(spectra(f), name, f, kelvin) + sd * stream.normal();
            Load::new(
                name,
                Source::new(bench.freq.iter().map(measure).collect(), bench.gammas(name)),
                kelvin,
            )
        });
        distances
            .push(bench.distance_from(spectra, &bench.solve(&loads, Settings::default()).unwrap()));
    }
    is_one("solution", &distances);
}

#[test]
fn a_thermometers_part_is_the_shift_that_its_error_makes() {
    let bench = Bench::new(96);
    let (antenna, mut loads) = (bench.source("antenna", sky, |_| 0.0), bench.exact());
    loads[1].temperature_sd = 0.01;
    let stated = bench.solve(&loads, fixed(TERMS)).unwrap().apply(&antenna).unwrap();
    loads[1].temperature.iter_mut().for_each(|kelvin| *kelvin += 0.01);
    let moved = bench.solve(&loads, fixed(TERMS)).unwrap().apply(&antenna).unwrap();
    let shift: Vec<_> =
        moved.temperature.iter().zip(&stated.temperature).map(|(a, b)| a - b).collect();
    close("shift", &stated.thermometers, &shift, 1e-3);
}

#[test]
fn losses_are_applied_to_loads_and_undone_for_the_antenna() {
    let bench = Bench::new(96);
    let loss = |efficiency, t_physical| Loss { efficiency: vec![efficiency; 96], t_physical };
    let mut loads = bench.exact();
    // 372 K is what is left of 380 K behind this cable.
    (loads[1].temperature, loads[1].source.losses) = (vec![380.0; 96], vec![loss(0.9, 300.0)]);
    let seen = |freq| 0.95 * (0.8 * sky(freq) + 0.2 * 280.0) + 0.05 * 310.0;
    let losses = vec![loss(0.8, 280.0), loss(0.95, 310.0)];
    let antenna = Source { losses, ..bench.source("antenna", seen, |_| 0.0) };
    let found = bench.solve(&loads, fixed(TERMS)).unwrap().apply(&antenna).unwrap().temperature;
    close("sky", &found, &bench.freq.iter().map(|&f| sky(f)).collect::<Vec<_>>(), 1e-6);
}

#[test]
fn nothing_under_a_flag_matters() {
    let bench = Bench::new(200);
    let with = |junk: f64, weight: f64| {
        let mut loads = bench.measure(&mut Key::new(5).stream());
        let open = &mut loads[2].source;
        open.weights = Some((0..200).map(|at| if at % 40 == 7 { weight } else { 1.0 }).collect());
        for at in (7..200).step_by(40) {
            (open.ratio[at], open.reflection[at]) = (junk, junk.into());
        }
        let solution = bench.solve(&loads, fixed(TERMS)).unwrap();
        let calibrated = solution.apply(&loads[2].source).unwrap();
        assert_eq!(calibrated.sigma.iter().filter(|sd| sd.is_nan()).count(), 5);
        (solution.coefficients().to_vec(), solution.covariance())
    };
    let clean = with(0.0, 0.0);
    assert!(
        [with(1e30, 0.0), with(f64::NAN, 0.0), with(f64::NAN, 1.0)].iter().all(|fit| *fit == clean)
    );
}

#[test]
fn loads_that_cannot_calibrate_are_refused_or_distrusted() {
    let bench = Bench::new(200);
    let changed = |change: fn(&mut Vec<Load>)| {
        let mut loads = bench.measure(&mut Key::new(2).stream()).to_vec();
        change(&mut loads);
        bench.solve(&loads, fixed(TERMS)).map(|solution| solution.problems)
    };
    refused(changed(|loads| _ = loads.drain(..2)), &["hot or a cold load"]);
    refused(changed(|loads| _ = loads[1].source.ratio.pop()), &["`hot`", "199 long"]);
    refused(changed(|loads| loads[0].temperature[0] = -3.0), &["`ambient`", "55 MHz", "kelvin"]);
    refused(changed(|loads| loads[2].source.reflection[0] *= 2.0), &["`open`", "1.1"]);
    refused(changed(|loads| loads[3].source.ratio.fill(f64::NAN)), &["`short`", "flagged"]);
    refused(
        bench.solve(&bench.exact(), fixed(Terms { scale: 0, waves: 3 })),
        &["between 1 and 48"],
    );
    let swapped = changed(|loads| {
        let (first, rest) = loads.split_at_mut(1);
        std::mem::swap(&mut first[0].source.ratio, &mut rest[0].source.ratio);
    });
    assert!(swapped.unwrap().iter().any(|problem| matches!(problem, Problem::Scale { .. })));
    let matched = changed(|loads| loads.truncate(2)).unwrap();
    assert!(matched.contains(&Problem::Prior { spectrum: "t_unc" }), "{matched:?}");
    let wrong = changed(|loads| loads[3].source.reflection = loads[2].source.reflection.clone());
    assert!(wrong.unwrap().iter().any(|problem| matches!(problem, Problem::Misfit { .. })));
}

/// What an analyser with directivity, tracking and match errors reads.
pub fn raw(gamma: Complex64, freq: f64) -> Complex64 {
    let error = |size, delay: f64| Complex64::from_polar(size, -TAU * freq * delay);
    error(0.03, 2e-9) + error(0.8, 9e-9) * gamma / (1.0 - error(0.07, 4e-9) * gamma)
}

/// The reflection of `impedance` behind a line, by Pozar's formula for the input impedance and the
/// kit makers' first-order form of the loss.
pub fn through(line: Line, impedance: Complex64, freq: f64) -> Complex64 {
    let skin = line.loss * (freq / 1e9).sqrt();
    let own = line.impedance + Complex64::new(1.0, -1.0) * skin / (2.0 * TAU * freq);
    let decay = skin * line.delay / (2.0 * line.impedance);
    let tanh = Complex64::new(decay, decay + TAU * freq * line.delay).tanh();
    let input = own * (impedance + own * tanh) / (own + impedance * tanh);
    (input - 50.0) / (input + 50.0)
}

fn sweep(freq: &[f64], value: impl FnMut(f64) -> Complex64) -> Sweep {
    Sweep::new(freq.into(), freq.iter().copied().map(value).collect()).unwrap()
}

fn worst(found: &[Complex64], want: &[Complex64]) -> f64 {
    assert_eq!(found.len(), want.len());
    found.iter().zip(want).map(|(a, b)| (a - b).norm()).fold(0.0, f64::max)
}

#[test]
fn standards_undo_an_analysers_errors() {
    let freq = linspace(40e6, 200e6, 41);
    let line = Line { delay: 3e-11, impedance: 49.5, loss: 2.2e9 };
    let standard = |end| {
        let impedance = |freq: f64| match end {
            Standard::Open(farads) => Complex64::new(0.0, -1.0 / (TAU * freq * farads)),
            Standard::Short(henries) => Complex64::new(0.0, TAU * freq * henries),
            Standard::Load(ohms) => ohms.into(),
        };
        (end, line, sweep(&freq, |f| raw(through(line, impedance(f), f), f)))
    };
    let mut kit =
        [Standard::Open(5e-14), Standard::Short(2e-11), Standard::Load(49.8)].map(standard);
    let (want, reading) =
        (sweep(&freq, |f| gamma("open", f)), sweep(&freq, |f| raw(gamma("open", f), f)));
    // The first-order form is good to the square of the loss.
    assert!(worst(reading.corrected(&kit).unwrap().values(), want.values()) < 1e-5);
    let back = want.behind(&line).unwrap().behind(&Line { delay: -line.delay, ..line }).unwrap();
    assert!(worst(back.values(), want.values()) < 1e-14);
    kit[0].2 = kit[1].2.clone();
    refused(reading.corrected(&kit), &["40 MHz", "which file"]);
    kit[0].2 = sweep(&linspace(41e6, 200e6, 41), |_| 1.0.into());
    refused(reading.corrected(&kit), &["frequency", "that of the sweep"]);
}

#[test]
fn smoothing_follows_a_long_cable_below_the_noise_and_never_extrapolates() {
    let (onto, mut stream) = (linspace(55e6, 125e6, 999), Key::new(3).stream());
    // A second pass along the cable adds a ripple of twice the delay.
    let cable = |f| gamma("open", f) / (1.0 - 0.02 * gamma("open", f));
    for truth in [&cable as &dyn Fn(f64) -> Complex64, &|_| Complex64::new(1e-4, 0.0)] {
        let noise = |stream: &mut Stream| Complex64::new(stream.normal(), stream.normal()) * 1e-4;
        let noisy = sweep(&linspace(40e6, 200e6, 801), |f| truth(f) + noise(&mut stream));
        let fit = noisy.smoothed(&onto, None).unwrap();
        let squares = fit.values.iter().zip(&onto).map(|(value, &f)| (value - truth(f)).norm_sqr());
        // The 351 points in the band leave each term that share of their variance.
        assert!(
            squares.sum::<f64>() / 999.0 < 4.0 * 2e-8 * fit.terms as f64 / 351.0,
            "{}",
            fit.terms
        );
        assert!((fit.residual / 2e-8_f64.sqrt() - 1.0).abs() < 0.12 && fit.terms < 32);
        refused(noisy.smoothed(&[39e6, 100e6], None), &["from 40 to 200 MHz", "narrow the band"]);
        refused(noisy.smoothed(&onto, Some(300)), &["smoothing terms", "between 1 and"]);
    }
}
