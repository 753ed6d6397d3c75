//! Harmonics, projectors, the horizon and the sky filter against the reference cases.

use rheplicant::{Array, Operator, State};
use rheplicant_radio::FilterMode;
use rheplicant_sky::*;
use serde_json::Value;

use crate::differences::gradients;
use crate::harmonics::{on_cpu, read, unit_vector};
use crate::reference_radio::state;
use crate::support::*;

fn cases(topic: &str) -> Vec<(String, Value, f64)> {
    let file = reference(&format!("radio/{topic}"));
    let case = |case: &Value| (text(&case["name"]).to_owned(), case.clone(), number(&file["rtol"]));
    list(&file["cases"]).iter().map(case).collect()
}

fn interleaved(re: &Value, im: &Value) -> Vec<f64> {
    numbers(re).into_iter().zip(numbers(im)).flat_map(<[f64; 2]>::from).collect()
}

fn complex(value: &Value) -> Vec<f64> {
    interleaved(&value["re"], &value["im"])
}

fn alm(values: Vec<f64>, lmax: usize) -> Alm {
    let width = (lmax + 1) * (lmax + 2);
    Alm::new(on_cpu(&Array::new([values.len() / width, width], values).unwrap()), lmax).unwrap()
}

fn pointing(settings: &Value) -> Pointing {
    let selfrot_deg = settings["selfrot_deg"].as_f64().unwrap_or(0.0);
    Pointing {
        az_deg: number(&settings["az_deg"]),
        el_deg: number(&settings["el_deg"]),
        selfrot_deg,
    }
}

#[test]
fn reference_sky_harmonics() {
    for (name, case, rtol) in cases("sky_harmonics") {
        let n = |key: &str| number(&case[key]);
        if case.get("theta").is_some() {
            let angles = Healpix::new(n("nside") as usize).unwrap().angles();
            close(&name, angles.as_flattened(), &interleaved(&case["theta"], &case["phi"]), rtol);
        } else if case.get("map").is_some() {
            let sphere = Sphere::new(n("nside") as usize, n("lmax") as usize).unwrap();
            let map = on_cpu(&array(&case["map"]));
            let (sums, alm) =
                (sphere.quadrature(map.clone()).unwrap(), sphere.analysis(map, 3).unwrap());
            close("quadrature", &read(sums.0), &complex(&case["quadrature_alm"]), rtol);
            close("analysis", &read(alm.tensor()), &complex(&case["alm_iter3"]), rtol);
            let made = read(sphere.synthesis(&alm).unwrap());
            close("synthesis", &made, &numbers(&case["synthesis_of_alm_iter3"]), rtol);
        } else {
            let rotation = pointing(&case).to_equatorial(n("lat_deg"), n("lst_deg"));
            for (got, want) in
                rotation.euler().into_iter().zip(numbers(&case["alpha_beta_gamma_rad"]))
            {
                close(&name, &unit_vector([got, 0.0]), &unit_vector([want, 0.0]), rtol);
            }
            let rotated = alm(complex(&case["alm"]), n("lmax") as usize).rotate(rotation).unwrap();
            close(&name, &read(rotated.tensor()), &complex(&case["rotated"]), rtol);
        }
    }
}

fn scan_state(case: &Value) -> State {
    let (shape, coords) = (dims(&case["out"]), &case["coords"]);
    let mut state = State::new(&grid(shape[0], shape[1]));
    for (name, values) in coords.get("extra").into_iter().flat_map(entries) {
        state = state.with_coord(name, Array::column(numbers(values))).unwrap();
    }
    coords
        .get("pointing")
        .map_or(state.clone(), |aims| state.with_coord(POINTING, array(aims)).unwrap())
}

/// The output, the adjoint, and the gradients by the sky and by whatever the projector leaves free.
fn check_projector(name: &str, projector: impl Projector, case: &Value, rtol: f64) {
    let (state, sky) = (scan_state(case), array(&case["params"]["sky"]));
    let out = projector.forward(on_cpu(&sky), &state).unwrap();
    close(name, &read(out), &numbers(&case["out"]), rtol);
    let Some(want) = case.get("grad") else { return };
    let w = array(&case["w"]);
    let spread = projector.adjoint(on_cpu(&w), &state).unwrap();
    close(format!("{name} adjoint"), &read(spread), &numbers(&case["adjoint_of_w"]), rtol);

    let source = SkySource::new(FreeSky::new(&sky).unwrap(), projector).erase();
    let is_free = source.parameters().contains_key("projector.beam");
    for how in executions() {
        if is_free && matches!(how, rheplicant::Execution::Gpu(_)) {
            continue;
        }
        let (loss, found) = gradients(&source, &state, &w, &how);
        close(format!("{name} loss on {how}"), &[loss], &[number(&case["loss"])], 100.0 * rtol);
        for (path, got) in found {
            let (got, want) = match &*path {
                "sky.temperature" => (read(on_cpu(&got).transpose()), numbers(&want["sky"])),
                "projector.matrix" => (got.into_values(), numbers(&want["matrix"])),
                _ => (got.into_values(), interleaved(&want["beam_re"], &want["beam_im"])),
            };
            close(format!("{name} by {path} on {how}"), &got, &want, 100.0 * rtol);
        }
    }
}

#[test]
fn reference_sky_matrix() {
    for (name, case, rtol) in cases("sky_matrix") {
        let matrix = &case["params"]["matrix"];
        let projector = match dims(matrix)[..] {
            [_, samples, pixels] => {
                let each = |values: &[f64]| Array::new([samples, pixels], values.to_vec()).unwrap();
                let all: Vec<_> = numbers(matrix).chunks(samples * pixels).map(each).collect();
                MatrixProjector::per_channel(&all).unwrap()
            }
            _ => MatrixProjector::new(array(matrix)),
        };
        check_projector(&name, projector, &case, rtol);
    }
}

/// A case's beam, free and fixed.
fn beams(case: &Value) -> [Beam; 2] {
    let (params, n) = (&case["params"], |key: &str| number(&case["settings"][key]) as usize);
    let alm = alm(interleaved(&params["beam_re"], &params["beam_im"]), n("lmax"));
    let free = Beam::new(&alm, n("nside")).unwrap();
    [free.clone(), free.fixed().unwrap()]
}

#[test]
fn reference_sky_general() {
    for (name, case, rtol) in cases("sky_general") {
        for beam in beams(&case) {
            let scan = GeneralPointing::new(beam, number(&case["settings"]["lat_deg"])).unwrap();
            let scan =
                if case["settings"]["normalize_beam"] == true { scan } else { scan.unnormalised() };
            check_projector(&name, scan, &case, rtol);
        }
    }
}

#[test]
fn reference_sky_driftscan() {
    for (name, case, rtol) in cases("sky_driftscan") {
        let (settings, state) = (&case["settings"], scan_state(&case));
        let (lat, aim) = (number(&settings["lat_deg"]), pointing(settings));
        let start = settings["lst_ref_deg"].as_f64().unwrap_or(sidereal_times(&state).unwrap()[0]);
        for beam in beams(&case) {
            let mut scan = DriftScan::new(beam.clone(), lat, aim).unwrap();
            if settings["normalize_beam"] != true {
                scan = scan.unnormalised();
            }
            if settings["horizon_mask"] == true {
                scan = scan.masked(settings["apod_deg"].as_f64().unwrap_or(0.0)).unwrap();
            }
            if let Some(want) = case.get("beam_at_reference") {
                let placed =
                    beam.alm(state.device()).unwrap().rotate(aim.to_equatorial(lat, start));
                close("the placed beam", &read(placed.unwrap().tensor()), &complex(want), rtol);
            }
            if let Some(want) = case.get("horizon_fraction") {
                close("the fraction", &scan.horizon_fraction().unwrap(), &numbers(want), rtol);
            }
            if let Some(want) = case.get("mmodes") {
                let modes =
                    read(scan.m_modes(on_cpu(&array(&case["params"]["sky"])), &state).unwrap());
                // The reference counts sidereal time from `start`.
                let turn = |(mode, m): (&[f64], usize)| {
                    let (sin, cos) = (m as f64 * start).to_radians().sin_cos();
                    [mode[0] * cos - mode[1] * sin, mode[0] * sin + mode[1] * cos]
                };
                let modes: Vec<_> =
                    modes.chunks(2).zip((0..dims(want)[1]).cycle()).flat_map(turn).collect();
                close("the m-modes", &modes, &complex(want), rtol);
            }
            check_projector(&name, scan, &case, rtol);
        }
    }
}

#[test]
fn reference_sky_horizon() {
    for (name, case, rtol) in cases("sky_horizon") {
        let (cut, fraction) =
            truncate_at_horizon(&array(&case["beam_maps"]), number(&case["apod_deg"])).unwrap();
        close(&name, cut.values(), &numbers(&case["truncated"]), rtol);
        close(&name, &fraction, &numbers(&case["sky_fraction"]), rtol);
    }
}

#[test]
fn reference_filter_sky_space() {
    for (name, case, rtol) in cases("filter_sky_space") {
        let (settings, params) = (&case["settings"], &case["params"]);
        let mode =
            if settings["mode"] == "extract" { FilterMode::Extract } else { FilterMode::Remove };
        let projector = MatrixProjector::new(array(&params["matrix"]));
        let filter = SkyFilter::new(projector, number(&params["regularization"]), mode)
            .tolerance(number(&settings["cg_tol"]))
            .max_iterations(number(&settings["cg_maxiter"]) as usize)
            .erase();
        let state = state(&case["state"]).unwrap();
        let out = filter.forward(&state).unwrap().into_data().unwrap();
        close(&name, out.values(), &numbers(&case["out"]["data"]), rtol);
        // The filter does not run on a GPU.
        for how in executions().iter().filter(|how| !matches!(how, rheplicant::Execution::Gpu(_))) {
            let (loss, found) = gradients(&filter, &state, &array(&case["w"]), how);
            close(&name, &[loss], &[number(&case["loss"])], 100.0 * rtol);
            for (key, want) in entries(&case["grad"]) {
                let got = &found[&key.replace("matrix", "projector.matrix")];
                close(
                    format!("{name} by {key} on {how}"),
                    got.values(),
                    &numbers(want),
                    100.0 * rtol,
                );
            }
        }
    }
}
