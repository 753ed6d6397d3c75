//! The work of `drift` in `peers/time_reference.py`, and of `peers/time_ducc.py`. The sizes are
//! nside and the number of channels.

use std::hint::black_box;
use std::time::Instant;

use rheplicant::burn::{self, module::Module};
use rheplicant::{Array, Error, Grid, Key, Operator, Parameter, State, device, linspace};
use rheplicant_compile::{Function, Port};
use rheplicant_infer::{Model, NoiseModel, Prior, Target};
use rheplicant_radio::assemble;
use rheplicant_sky::{
    Alm, Beam, DriftScan, LST, Pointing, Projector, Sky, SkyModel, SkySource, Sphere,
};
use serde_json::Value;

use super::{Result, clock, execution};

const REGIONS: usize = 12;

fn noise(shape: [usize; 2]) -> Array {
    let mut stream = Key::new(0).stream();
    Array::from_fn(shape, |_, _| 100.0 + 20.0 * stream.normal())
}

/// One turn of the sky, in `4 (lmax + 1)` samples.
fn day([nside, channels]: [usize; 2]) -> Result<State> {
    let samples = 12 * nside;
    let grid = Grid::new(linspace(0.0, 86164.0, samples), linspace(60e6, 85e6, channels))?;
    let lst = Array::from_fn([samples, 1], |t, _| 360.0 * t as f64 / samples as f64);
    Ok(State::new(&grid).with_coord(LST, lst)?)
}

fn beam_maps([nside, channels]: [usize; 2]) -> Array {
    let (pixels, widths) = (12 * nside * nside, linspace(0.25, 0.35, channels));
    Array::from_fn([channels, pixels], |channel, pixel| {
        let theta = (1.0 - 2.0 * (pixel as f64 + 0.5) / pixels as f64).acos();
        (-0.5 * (theta / widths[channel]).powi(2)).exp()
    })
}

/// From new maps to a waterfall. Unlike the peer's, the beam is normalised at each sample, and
/// `setup_s` includes compiling.
pub fn drift(size: [usize; 2]) -> Result<Value> {
    let (state, maps, start) = (day(size)?, beam_maps(size), Instant::now());
    let scan = DriftScan::new(Beam::from_maps(&maps, None)?, 53.2, Pointing::ZENITH)?;
    let shape = maps.shape();
    drop(maps);
    let project =
        Function::<Error>::new(vec![Port::hot(shape)], &execution()?, move |sky, device| {
            Ok(vec![scan.forward(sky[0].clone(), &state.for_engine(device))?])
        })?;
    let (mut runner, setup) = (project.runner(), start.elapsed().as_secs_f64());
    let sky = noise(shape);
    let mut times = clock(Instant::now(), 1, || {
        drop(black_box(runner.evaluate(&[sky.values()])?));
        Ok(())
    })?;
    times["setup_s"] = setup.into();
    Ok(times)
}

/// One transform of every map, up to `3 nside - 1`, into new memory.
pub fn transform([nside, count]: [usize; 2], to_maps: bool) -> Result<Value> {
    let width = if to_maps { 3 * nside * (3 * nside + 1) } else { 12 * nside * nside };
    let (input, start) = (noise([count, width]).to_tensor(&device::cpu()), Instant::now());
    let sphere = Sphere::new(nside, 3 * nside - 1)?;
    clock(start, 1, || {
        black_box(match to_maps {
            true => sphere.synthesis(&Alm::new(input.clone(), sphere.lmax())?)?,
            false => sphere.quadrature(input.clone())?.0,
        });
        Ok(())
    })
}

/// Bands of declination, each with its own spectral index.
#[derive(Module, Debug)]
struct Bands {
    index: Parameter,
    #[module(skip)]
    templates: Array,
}

impl SkyModel for Bands {
    fn sky(&self, state: &State) -> rheplicant::Result<Sky> {
        let spectra = (state.freq() / 70e6).pow(-self.index.field());
        Ok(Sky::separable(spectra.tensor(), self.templates.to_tensor(state.device())))
    }
}

/// The log posterior of the spectral indices of twelve regions, and its gradient. It has no peer.
pub fn regions(size: [usize; 2]) -> Result<Value> {
    let (state, map) = (day(size)?, noise([1, 12 * size[0] * size[0]]));
    let pixels = map.shape()[1];
    let templates = Array::from_fn([REGIONS, pixels], |region, pixel| {
        map.at(0, pixel) * f64::from(pixel * REGIONS / pixels == region)
    });
    let sky = Bands { index: Array::full([REGIONS, 1], 2.5).into(), templates };
    let scan = DriftScan::new(Beam::from_maps(&beam_maps(size), None)?, 53.2, Pointing::ZENITH)?;
    let twin = assemble![SkySource::new(sky, scan)]?;
    let (observed, start) = (twin.forward(&state)?.into_data()?, Instant::now());
    let model = Model::builder(twin, &state)
        .execution(execution()?)
        .observe(observed, NoiseModel::homoscedastic(0.1))
        .free("observed_astro_sky.sky.index", Prior::normal(2.6, 0.2))
        .build()?;
    let (mut evaluator, point, mut gradient) = (model.evaluator()?, model.start(), [0.0; REGIONS]);
    clock(start, 1, || {
        black_box(evaluator.evaluate(&point, &mut gradient)?);
        Ok(())
    })
}
