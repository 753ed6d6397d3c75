//! The projectors against each other and against sums over pixels, and skies seen through them.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use rheplicant::{
    Array, Error, Execution, Field, Key, Operator, Parameter, Result, Simulator, State, device,
};
use rheplicant_compile::{Function, Port};
use rheplicant_radio::{Ionosphere, assemble};
use rheplicant_sky::*;

use crate::differences::matches_differences;
use crate::harmonics::{basis, dot, on_cpu, random, read, unit_vector};
use crate::support::*;

pub const LAT: f64 = 53.2;
const TILTED: Pointing = Pointing { az_deg: 200.0, el_deg: 55.0, selfrot_deg: -20.0 };

/// Lopsided beams that narrow from channel to channel.
pub fn beam_maps(nside: usize, channels: usize) -> Array {
    let angles = Healpix::new(nside).unwrap().angles();
    Array::from_fn([channels, angles.len()], |channel, pixel| {
        let [x, y, z] = unit_vector(angles[pixel]);
        ((2.0 + 0.3 * channel as f64) * (z - 1.0) + 0.4 * x * y + 0.2 * y).exp()
    })
}

pub fn beam(nside: usize, channels: usize) -> Beam {
    Beam::from_maps(&beam_maps(nside, channels), None).unwrap()
}

/// Samples at random sidereal times, over several turns, all at one pointing or each at its own.
pub fn observing(samples: usize, channels: usize, fixed: Option<Pointing>) -> State {
    let angles = random([samples, 4], 5).map(|x| 200.0 * x);
    let angle = |t, which| {
        fixed.map_or(angles.at(t, which), |p| [p.az_deg, p.el_deg, p.selfrot_deg][which])
    };
    let coords = [
        (LST, Array::from_fn([samples, 1], |t, _| angles.at(t, 3))),
        (POINTING, Array::from_fn([samples, 2], angle)),
        (SELFROT, Array::from_fn([samples, 1], |t, _| angle(t, 2))),
    ];
    let state = State::new(&grid(samples, channels));
    coords.into_iter().fold(state, |state, (name, values)| state.with_coord(name, values).unwrap())
}

fn seen(projector: &impl Projector, maps: &Array, state: &State) -> Vec<f64> {
    read(projector.forward(on_cpu(maps), state).unwrap())
}

#[test]
fn projectors_agree_with_each_other() {
    for (nside, samples, aim) in [
        (4, 7, TILTED),
        (16, 140, TILTED),
        (8, 5, Pointing::ZENITH),
        (4, 5, Pointing::new(0.0, LAT)),
    ] {
        let (beam, state) = (beam(nside, 3), observing(samples, 3, Some(aim)));
        let drift = DriftScan::new(beam.clone(), LAT, aim).unwrap();
        let general = GeneralPointing::new(beam, LAT).unwrap();
        let (sky, data) = (random([3, drift.pixels()], 1), on_cpu(&random([samples, 3], 2)));
        close("forward", &seen(&drift, &sky, &state), &seen(&general, &sky, &state), 1e-12);
        let one = random([1, drift.pixels()], 3);
        close("one sky", &seen(&drift, &one, &state), &seen(&general, &one, &state), 1e-12);
        let [a, b] = [drift.adjoint(data.clone(), &state), general.adjoint(data, &state)];
        close("adjoint", &read(a.unwrap()), &read(b.unwrap()), 1e-12);
    }
}

/// With no Wigner matrix, and a sky coarser than the beam.
#[test]
fn projectors_match_the_sum_over_pixels() {
    let (beam, state, sky) = (beam(4, 2), observing(4, 2, None), random([2, 108], 1));
    let alm = Array::from_tensor(beam.alm(&device::cpu()).unwrap().tensor()).unwrap();
    let pixels = Healpix::new(3).unwrap().angles();
    let want = Array::from_fn([4, 2], |t, channel| {
        let at = |name, column| state.coord(name).unwrap().at(t, column);
        let aim = Pointing {
            az_deg: at(POINTING, 0),
            el_deg: at(POINTING, 1),
            selfrot_deg: at(SELFROT, 0),
        };
        let back = aim.to_equatorial(LAT, at(LST, 0)).inverse();
        let gain =
            |&pixel| dot(alm.row_values(channel), &basis(11, back.apply(unit_vector(pixel))));
        let gains: Vec<_> = pixels.iter().map(gain).collect();
        dot(&gains, sky.row_values(channel)) / gains.iter().sum::<f64>()
    });
    let general = GeneralPointing::new(beam, LAT).unwrap().sky_nside(3).unwrap();
    close("the scan", &seen(&general, &sky, &state), want.values(), 1e-12);
}

fn check_adjoint(projector: impl Projector, state: &State) {
    let (sky, data) = (random([3, projector.pixels()], 1), random(state.grid().shape(), 2));
    let out = seen(&projector, &sky, state);
    let gap = dot(&out, data.values())
        - dot(&read(projector.adjoint(on_cpu(&data), state).unwrap()), sky.values());
    assert!(gap.abs() < 1e-13 * dot(&out, &out).sqrt(), "{projector:?}: {gap:e}");
}

#[test]
fn projectors_pass_the_dot_product_test() {
    let (still, moving) = (observing(130, 3, Some(TILTED)), observing(130, 3, None));
    for beam in [beam(4, 3), beam(4, 1)] {
        let drift = DriftScan::new(beam.clone(), LAT, TILTED).unwrap();
        check_adjoint(drift.clone().masked(5.0).unwrap().sky_nside(6).unwrap(), &still);
        check_adjoint(drift.unnormalised(), &still);
        let general = GeneralPointing::new(beam, LAT).unwrap();
        check_adjoint(general.clone().sky_nside(2).unwrap(), &moving);
        check_adjoint(general.unnormalised(), &moving);
    }
    check_adjoint(MatrixProjector::new(random([130, 9], 3)), &still);
    check_adjoint(
        MatrixProjector::per_channel(&[3, 4, 5].map(|seed| random([130, 9], seed))).unwrap(),
        &still,
    );
}

/// The waterfall, and the gradient of its squares, are the same in the form that a GPU runs.
fn check_tensor_code(projector: impl Projector, rows: usize, state: State) {
    let sky = random([rows, projector.pixels()], 1);
    let results = |execution: &Execution, written_out: bool| {
        let (projector, state) = (projector.clone(), state.clone());
        let body = move |maps: &[Tensor<2>], device: &Device| {
            let out = projector.forward(maps[0].clone(), &state.for_engine(device))?;
            Ok(vec![out.clone().square().sum().reshape([1, 1]), out])
        };
        let function =
            Function::<Error>::new(vec![Port::hot(sky.shape())], execution, body).unwrap();
        assert_eq!(function.fallback(), None);
        [function.gradient(&[0]).unwrap(), function].map(|function| {
            let function = if written_out { function.in_tensor_code().unwrap() } else { function };
            function.runner().evaluate(&[sky.values()]).unwrap().swap_remove(1)
        })
    };
    let others = executions().into_iter().map(|how| results(&how, false));
    for found in others.chain([results(&Execution::Compiled, true)]) {
        for (got, want) in found.iter().zip(results(&Execution::Compiled, false)) {
            close(format!("{projector:?}"), got.values(), want.values(), 1e-12);
        }
    }
}

#[test]
fn projectors_with_a_fixed_beam_need_no_host_operation() {
    for (beams, skies) in [(3, 3), (1, 3), (3, 1)] {
        let drift = DriftScan::new(beam(3, beams), LAT, TILTED).unwrap().masked(5.0).unwrap();
        check_tensor_code(drift, skies, observing(5, 3, Some(TILTED)));
        check_tensor_code(
            GeneralPointing::new(beam(2, beams), LAT).unwrap(),
            skies,
            observing(5, 3, None),
        );
    }
}

/// Two regions, each with its own spectral index, and a uniform background.
#[derive(Module, Debug)]
pub struct Regions {
    index: Parameter,
    nside: usize,
    as_maps: bool,
}

impl Regions {
    pub fn new(nside: usize, as_maps: bool) -> Self {
        Self { index: Array::column([2.5, 2.7]).into(), nside, as_maps }
    }
}

impl SkyModel for Regions {
    fn sky(&self, state: &State) -> Result<Sky> {
        let bright = random([1, 12 * self.nside.pow(2)], 9).map(|x| 2000.0 * (0.3 * x).exp());
        let templates = Array::from_fn([2, bright.shape()[1]], |region, p| {
            bright.at(0, p) * f64::from((bright.at(0, p) > 2000.0) == (region == 0))
        });
        let spectra = (state.freq() / 70e6).pow(-self.index.field());
        let sky = Sky::separable(spectra.tensor(), templates.to_tensor(state.device()))
            + Sky::maps(bright.map(|_| 2.7).to_tensor(state.device()));
        Ok(if self.as_maps { Sky::maps(sky.to_maps()?) } else { sky })
    }
}

#[test]
fn projectors_see_a_separable_sky_as_its_maps() {
    fn check(projector: impl Projector, state: &State) {
        let [fast, plain] =
            [false, true].map(|maps| SkySource::new(Regions::new(2, maps), projector.clone()));
        let want = plain.forward(state).unwrap().into_data().unwrap();
        for how in executions() {
            let mut simulator = Simulator::with_execution(&fast, state, &how).unwrap();
            assert_eq!(simulator.fallback(), None);
            close(how, simulator.run(Key::new(0)).unwrap().values(), want.values(), 1e-13);
        }
        matches_differences("regions", fast, state);
    }
    let state = observing(4, 3, Some(TILTED));
    check(DriftScan::new(beam(2, 3), LAT, TILTED).unwrap(), &state);
    check(GeneralPointing::new(beam(2, 1), LAT).unwrap(), &state);
    check(
        MatrixProjector::per_channel(&[3, 4, 5].map(|seed| random([4, 48], seed))).unwrap(),
        &state,
    );
}

/// An operator that makes its beam from a width, at every call.
#[derive(Module, Debug)]
struct Widening {
    width: Parameter,
}

impl Operator for Widening {
    fn forward(&self, state: &State) -> Result<State> {
        let maps =
            Field::from(beam_maps(2, 1)).pow(1.0 / self.width.field()).to_device(state.device());
        let beam = Beam::new(&Sphere::new(2, 5)?.analysis(maps.tensor(), 3)?, 2)?;
        let scan = DriftScan::new(beam, LAT, TILTED)?.masked(10.0)?;
        state.with_data(scan.forward(random([3, 48], 1).to_tensor(state.device()), state)?)
    }
}

#[test]
fn projectors_are_differentiable_in_the_maps_of_a_beam() {
    let state = observing(4, 3, Some(TILTED));
    let (twin, w) = (Widening { width: 1.3.into() }.erase(), random([4, 3], 2));
    let loss = |width: f64| {
        let out = Widening { width: width.into() }.forward(&state).unwrap().into_data().unwrap();
        dot(out.values(), w.values())
    };
    for how in [Execution::Compiled, Execution::OpByOp(device::cpu())] {
        let found = crate::differences::gradients(&twin, &state, &w, &how).1;
        close(how, found["width"].values(), &[(loss(1.3 + 1e-5) - loss(1.3 - 1e-5)) / 2e-5], 1e-8);
    }
}

/// A beam of `(1 + cos θ)²` has 7/8 of its power above the horizon when it points at the zenith.
#[test]
fn projectors_share_the_beam_between_sky_and_ground() {
    let angles = Healpix::new(16).unwrap().angles();
    let maps = Array::from_fn([1, angles.len()], |_, p| (1.0 + angles[p][0].cos()).powi(2));
    let scan =
        DriftScan::new(Beam::from_maps(&maps, None).unwrap(), 90.0, Pointing::ZENITH).unwrap();
    let (scan, spill) = scan.with_ground(0.0, 300.0).unwrap();
    // From the pole, the southern sky never rises.
    let sky = Array::from_fn(maps.shape(), |_, p| if angles[p][0] < 1.8 { 1000.0 } else { 5000.0 });
    let twin = assemble![SkySource::new(FreeSky::new(&sky).unwrap(), scan), spill].unwrap();
    let out = twin.forward(&observing(3, 2, Some(Pointing::ZENITH))).unwrap().into_data().unwrap();
    close("the antenna", out.values(), &[(7.0 * 1000.0 + 300.0) / 8.0; 6], 2e-3);
}

/// That beam sees a sky of `1 + cos θ` as 45/32. Cutting all of the ring on the horizon adds 0.3%.
#[test]
fn projectors_keep_the_sky_down_to_a_sharp_horizon() {
    let angles = Healpix::new(16).unwrap().angles();
    let height = Array::from_fn([1, angles.len()], |_, p| 1.0 + angles[p][0].cos());
    let beam = Beam::from_maps(&height.map(|height| height * height), None).unwrap();
    let scan = DriftScan::new(beam, 90.0, Pointing::ZENITH).unwrap();
    let (scan, spill) = scan.with_ground(0.0, 0.3).unwrap();
    let twin = assemble![SkySource::new(FreeSky::new(&height).unwrap(), scan), spill].unwrap();
    let out = twin.forward(&observing(3, 2, Some(Pointing::ZENITH))).unwrap().into_data().unwrap();
    close("the antenna", out.values(), &[45.0 / 32.0 + 0.3 / 8.0; 6], 3e-4);
}

#[test]
fn projectors_pass_a_sky_through_the_ionosphere() {
    let state = observing(4, 3, Some(TILTED));
    let source =
        SkySource::new(Regions::new(2, false), DriftScan::new(beam(2, 3), LAT, TILTED).unwrap());
    let clear = source.forward(&state).unwrap().into_data().unwrap();
    let layer = Ionosphere::slab(0.02, 700.0, 75e6);
    let want = Array::from_fn([4, 3], |t, n| {
        let kept = (-0.02 * (75e6 / state.grid().freq()[n]).powi(2)).exp();
        kept * clear.at(t, n) + (1.0 - kept) * 700.0
    });
    let twin = assemble![source.clone().above_ionosphere(), layer.clone()].unwrap();
    close(
        "below it",
        twin.forward(&state).unwrap().into_data().unwrap().values(),
        want.values(),
        1e-14,
    );
    refused(assemble![source, layer], &["ionosphere", "above_ionosphere"]);
}

#[test]
fn projectors_refuse_bad_beams_and_pointings() {
    let spoilt =
        |value| Array::from_fn([2, 48], |map, p| if (map, p) == (1, 7) { value } else { 1.0 });
    for blank in [f64::NAN, -1.6375e30] {
        refused(Beam::from_maps(&spoilt(blank), None), &["pixel 7 of map 1", "fill the blank"]);
        refused(FreeSky::new(&spoilt(blank)), &["pixel 7 of map 1 of the sky"]);
    }
    refused(Beam::from_maps(&spoilt(-100.0), None), &["beam map 1", "decibels"]);
    refused(Beam::from_maps(&Array::default(), None), &["empty"]);
    refused(DriftScan::new(beam(2, 3), 91.0, TILTED), &["latitude", "-90 to 90"]);
    refused(DriftScan::new(beam(2, 3), LAT, Pointing::new(f64::NAN, 0.0)), &["pointing", "finite"]);

    let drift = DriftScan::new(beam(2, 3), LAT, TILTED).unwrap();
    let general = GeneralPointing::new(beam(2, 3), LAT).unwrap();
    let (state, sky) = (observing(4, 3, Some(TILTED)), on_cpu(&random([3, 48], 0)));
    refused(drift.clone().masked(-1.0), &["taper", "0 to 90"]);
    refused(drift.clone().unnormalised().with_ground(3.0, 300.0), &["unnormalised"]);
    refused(drift.m_modes(sky.clone(), &state), &["`unnormalised`"]);
    refused(drift.forward(sky.clone(), &State::new(state.grid())), &["`lst_deg` is missing"]);
    refused(general.forward(sky.clone(), &State::new(state.grid())), &["`pointing` is missing"]);
    refused(drift.forward(sky.clone(), &observing(4, 3, None)), &["sample 0", "general pointing"]);
    drift
        .forward(sky.clone(), &observing(4, 3, Some(Pointing { az_deg: -160.0, ..TILTED })))
        .unwrap();
    refused(drift.forward(on_cpu(&random([3, 12], 0)), &state), &["12 pixels", "the sky's nside"]);
    refused(drift.forward(on_cpu(&random([2, 48], 0)), &state), &["the sky", "2 channels"]);
    refused(
        general.forward(on_cpu(&random([2, 48], 0)), &observing(4, 2, None)),
        &["the beam", "3 channels"],
    );
    refused(general.adjoint(sky.clone(), &state), &["3 x 48", "4 x 3"]);
    refused(
        MatrixProjector::new(random([5, 48], 0)).forward(sky.clone(), &state),
        &["5 x 48", "4 samples"],
    );
    for (name, columns) in [(LST, 1), (POINTING, 2), (SELFROT, 1)] {
        let values = Array::from_fn([4, columns], |t, _| if t == 2 { f64::INFINITY } else { 0.0 });
        let state = state.clone().with_coord(name, values).unwrap();
        refused(drift.forward(sky.clone(), &state), &[name, "sample 2", "finite"]);
        refused(general.adjoint(on_cpu(&random([4, 3], 0)), &state), &[name, "sample 2", "finite"]);
    }
}
