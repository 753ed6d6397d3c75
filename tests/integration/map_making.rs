//! Skies as latents, and the sky filter, against dense least squares.

use faer::Mat;
use faer::prelude::Solve;
use rheplicant::{Array, Field, Key, Mask, Operator, Simulator, State};
use rheplicant_infer::{Auto, Cg, Model, NoiseModel, Prior, Values};
use rheplicant_radio::{FilterMode, assemble};
use rheplicant_sky::*;

use crate::harmonics::{on_cpu, random, read};
use crate::projectors::{LAT, Regions, beam, observing};
use crate::support::*;

const SHAPE: [usize; 2] = [60, 2];
const PIXELS: usize = 48;

/// The maps that minimise the squared residuals of the good cells plus `ridge` times their own squares.
fn dense_maps(projector: &impl Projector, state: &State, data: &Array, ridge: f64) -> Vec<f64> {
    let unit = Array::from_fn([PIXELS; 2], |i, j| f64::from(i == j));
    let columns: Vec<_> =
        projector.forward_each(on_cpu(&unit), state).unwrap().into_iter().map(read).collect();
    let channel = |n: usize| {
        let good: Vec<_> = (0..SHAPE[0]).filter(|&t| data.at(t, n).is_finite()).collect();
        let a = Mat::from_fn(good.len(), PIXELS, |row, p| columns[p][good[row] * SHAPE[1] + n]);
        let right = a.transpose() * Mat::from_fn(good.len(), 1, |row, _| data.at(good[row], n));
        let normal = a.transpose() * &a + Mat::<f64>::identity(PIXELS, PIXELS) * ridge;
        normal.partial_piv_lu().solve(right).col_as_slice(0).to_vec()
    };
    (0..SHAPE[1]).flat_map(channel).collect()
}

fn check_linear_latent(projector: impl Projector, state: &State) {
    let sky = FreeSky::new(&Array::full([SHAPE[1], PIXELS], 0.0)).unwrap();
    let (twin, data) =
        (assemble![SkySource::new(sky, projector.clone())].unwrap(), random(SHAPE, 4));
    let want = dense_maps(&projector, state, &data, (0.5f64 / 20.0).powi(2));
    for how in
        executions().into_iter().filter(|how| !matches!(how, rheplicant::Execution::OpByOp(_)))
    {
        let model = Model::builder(twin.clone(), state)
            .execution(how)
            .observe(data.clone(), NoiseModel::homoscedastic(0.5))
            .latent("map", Prior::normal(0.0, 20.0))
            .bind("observed_astro_sky.sky.temperature", rheplicant::var("map"))
            .build()
            .unwrap();
        assert_eq!(model.fallback(), None);
        for factorise in [true, false] {
            let settings = Cg { factorise, ..Cg::default() };
            let solved =
                model.linear_block(&["map"]).unwrap().solve(&Values::new(), &settings).unwrap();
            assert_eq!(solved.iterations > 2, !factorise);
            close(
                "the map",
                &read(on_cpu(&solved.mean().unwrap()["map"]).transpose()),
                &want,
                1e-7,
            );
        }
    }
}

#[test]
fn map_making_solves_for_a_sky_as_a_linear_latent() {
    let drift = DriftScan::new(beam(2, SHAPE[1]), LAT, Pointing::ZENITH).unwrap();
    check_linear_latent(drift, &observing(SHAPE[0], SHAPE[1], Some(Pointing::ZENITH)));
    check_linear_latent(
        GeneralPointing::new(beam(2, SHAPE[1]), LAT).unwrap(),
        &observing(SHAPE[0], SHAPE[1], None),
    );
}

#[test]
fn map_making_filter_ignores_what_lies_under_a_flag() {
    let (projector, flags) =
        (GeneralPointing::new(beam(2, 2), LAT).unwrap(), Mask::from_fn(SHAPE, |t, n| t % 7 == n));
    let clean = random(SHAPE, 4);
    let data = Array::from_fn(SHAPE, |t, n| if flags.at(t, n) { f64::NAN } else { clean.at(t, n) });
    let state =
        observing(SHAPE[0], SHAPE[1], None).with_data(Field::per_cell(data.clone())).unwrap();
    let filter = SkyFilter::new(projector.clone(), 1e-3, FilterMode::Extract)
        .tolerance(1e-12)
        .max_iterations(500);
    refused(filter.forward(&state), &["not finite", "flag the cells"]);
    let state = state.mark(State::FLAGS, flags).unwrap();
    close(
        "the maps",
        &read(filter.maps(&state).unwrap()),
        &dense_maps(&projector, &state, &data, 1e-3),
        1e-9,
    );

    refused(
        filter.clone().max_iterations(2).forward(&state),
        &["after 2 iterations", "allow more"],
    );
    refused(filter.clone().max_iterations(0).forward(&state), &["at least 1"]);
    refused(filter.tolerance(f64::NAN).forward(&state), &["tolerance"]);
    refused(SkyFilter::new(projector, -1.0, FilterMode::Remove).forward(&state), &["not negative"]);
}

#[test]
fn map_making_filter_compiles_as_a_stage_of_a_twin() {
    let (state, projector) =
        (observing(20, 2, None), GeneralPointing::new(beam(2, 2), LAT).unwrap());
    let filter = SkyFilter::new(projector.clone(), 0.1, FilterMode::Remove).tolerance(1e-13);
    let twin = assemble![SkySource::new(Regions::new(2, false), projector), filter].unwrap();
    let mut simulator = Simulator::new(&twin, &state).unwrap();
    assert_eq!(simulator.fallback(), None);
    let want = twin.forward(&state).unwrap().into_data().unwrap();
    close("compiled", simulator.run(Key::new(0)).unwrap().values(), want.values(), 1e-11);
}

#[test]
fn map_making_recovers_the_indices_of_a_separable_sky() {
    let (state, drift) = (
        observing(48, 8, Some(Pointing::ZENITH)),
        DriftScan::new(beam(8, 8), LAT, Pointing::ZENITH),
    );
    let twin = assemble![SkySource::new(Regions::new(8, false), drift.unwrap())].unwrap();
    let (clean, noise) = (twin.forward(&state).unwrap().into_data().unwrap(), random([48, 8], 6));
    let data = Array::from_fn([48, 8], |t, n| clean.at(t, n) + 0.1 * noise.at(t, n));
    let model = Model::builder(twin, &state)
        .observe(data, NoiseModel::homoscedastic(0.1))
        .free("observed_astro_sky.sky.index", Prior::normal(2.6, 0.2));
    let summary = model.build().unwrap().sample(Auto::default(), Key::new(1)).unwrap().summary();
    assert!(summary.converged(), "{summary}");
    for (found, truth) in elements(&summary).iter().zip([2.5, 2.7]) {
        assert!((found.mean - truth).abs() < 4.0 * found.sd && found.sd < 0.01, "{summary}");
    }
}
