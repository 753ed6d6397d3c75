//! The operators against the reference cases: values and gradients, on every way of running.

use rheplicant::{
    AnyOperator, Array, At, Aux, Complex, Field, Grid, Mask, Operator, Pipeline, Result,
    SeparableBasis, Simulator, State,
};
use rheplicant_radio::*;
use serde_json::Value;

use crate::differences::gradients;
use crate::support::*;

pub fn operator(kind: &str, case: &Value, load: usize) -> AnyOperator {
    let (p, settings) = (&case["params"], &case["settings"]);
    let n = |key: &str| number(&p[key]);
    match kind {
        "global_signal" => GlobalSignal::gaussian(n("depth"), n("centre"), n("width")).erase(),
        "foreground" => Foreground::power_law(
            n("amplitude"),
            n("spectral_index"),
            number(&settings["ref_freq"]),
        )
        .erase(),
        "cal_load" => CalLoad::new(position(load), field(&p["t_load"])).erase(),
        "beam_spill" => BeamSpill::new(field(&p["sky_fraction"]), field(&p["t_ground"])).erase(),
        "antenna_loss" => {
            AntennaLoss::new(field(&p["efficiency"]), field(&p["t_physical"])).erase()
        }
        "noise_wave" => noise_wave(p).erase(),
        "bandpass" => Bandpass::new(field(&p["bandpass"])).erase(),
        "gain" if dims(&p["gain"]).len() == 1 => {
            Gain::new(Field::per_sample(numbers(&p["gain"]))).erase()
        }
        "gain" => Gain::new(field(&p["gain"])).erase(),
        "noise" => Noise::new(n("sigma")).erase(),
        "adc" => Adc::new(n("scale"), number(&settings["n_bits"]) as u32).erase(),
        "point_source" => PointSources::new(n("level")).erase(),
        "uniform_sky" => UniformSky::new(n("amplitude")).erase(),
        "ionosphere" => Ionosphere::new(n("delta"), number(&settings["ref_freq"])).erase(),
        "rfi" => Rfi::scattered(n("amplitude"), number(&settings["occupancy"])).erase(),
        "ground_pickup" => GroundPickup::new(n("coupling"), n("t_ground")).erase(),
        "atmosphere" => AtmosphericEmission::new(field(&p["t_atm"])).erase(),
        "basis_temperature" => {
            let basis = SeparableBasis::new(array(&p["time_basis"]), array(&p["freq_basis"]));
            BasisTemperature::new(basis.unwrap(), array(&p["coeff"])).erase()
        }
        "cw_tone" => tone(settings).erase(),
        "emi" => Emi::comb(n("amplitude"), number(&settings["period"]) as usize).erase(),
        other => panic!("no operator for {other}"),
    }
}

fn tone(settings: &Value) -> CwTone {
    let n = |key: &str| number(&settings[key]);
    let tone = CwTone::new(n("amplitude"), n("tone_freq"), n("line_width"));
    entries(settings).fold(tone, |tone, (key, value)| match &**key {
        "lineshape" if text(value) == "gaussian" => tone.lineshape(Lineshape::Gaussian),
        "drift_rate" => tone.drift_rate(n(key)),
        "amplitude_drift_rate" => tone.amplitude_drift_rate(n(key)),
        "protect_floor" => tone.protect_floor(n(key)),
        _ => tone,
    })
}

fn mask(value: &Value) -> Mask {
    let marks = array(value);
    match dims(value).len() {
        1 => Mask::per_channel(marks.values().iter().map(|&mark| mark != 0.0).collect::<Vec<_>>()),
        _ => Mask::from_fn(marks.shape(), |t, n| marks.at(t, n) != 0.0),
    }
}

pub fn state(s: &Value) -> Result<State> {
    let mut state = State::new(&Grid::new(numbers(&s["time"]), numbers(&s["freq"]))?);
    if let Some(switch) = s["extra"].get("receiver_input") {
        state = switched(state, switch)?;
    }
    if let Some(temperature) = s.get("env_temperature") {
        state = state.with_env(TEMPERATURE, Array::column(numbers(temperature)))?;
    }
    for name in [State::FLAGS, State::PROTECTED] {
        if let Some(marks) = s["aux"].get(name) {
            state = state.with_aux(name, Aux::Mask(mask(marks)))?;
        }
    }
    if let Some(seed) = s["seed"].as_u64() {
        state = state.seed(seed);
    }
    s.get("data").map_or(Ok(state.clone()), |data| state.with_data(Field::per_cell(array(data))))
}

/// `own` gives our path for a reference name. Where it holds `*`, it is one path for each source.
pub fn check_gradients(
    name: &str,
    operator: &AnyOperator,
    state: &State,
    case: &Value,
    rtol: f64,
    own: impl Fn(&str) -> String,
) {
    for execution in executions() {
        let (loss, found) = gradients(operator, state, &array(&case["w"]), &execution);
        close(
            format!("{name} loss {execution:?}"),
            &[loss],
            &[number(&case["loss"])],
            100.0 * rtol,
        );
        // Basis matrices are fixed, so they have no gradient here.
        for (key, want) in entries(&case["grad"]).filter(|(key, _)| !key.ends_with("_basis")) {
            let path =
                own(key).replace("gamma_src_", "gamma_src.*.").replace("gamma_rec_", "gamma_rec.");
            let paths: Vec<_> = (0..if path.contains('*') { dims(want)[0] } else { 1 })
                .map(|row| path.replace('*', &position(row)))
                .collect();
            let got: Vec<_> = paths
                .iter()
                .flat_map(|path| {
                    found[&operator.resolve(path).unwrap_or(path.clone())].values().to_vec()
                })
                .collect();
            close(
                format!("{name} gradient by {key} {execution:?}"),
                &got,
                &numbers(want),
                100.0 * rtol,
            );
        }
    }
}

pub fn check_output(name: &str, operator: &AnyOperator, state: &State, out: &Value, rtol: f64) {
    let end = operator.forward(state).unwrap();
    if let Some(key) = out.get("key") {
        assert_eq!(end.key().unwrap().to_values()[..], numbers(key));
    }
    if let Some(marks) = out["aux"].get(State::PROTECTED) {
        assert_eq!(end.mask(State::PROTECTED), Some(&mask(marks)), "{name}");
    }
    close(name, end.into_data().unwrap().values(), &numbers(&out["data"]), rtol);
    for execution in executions() {
        let mut simulator = Simulator::with_execution(operator, state, &execution).unwrap();
        assert_eq!(simulator.fallback(), None);
        let got = simulator.run(state.key().unwrap_or(rheplicant::Key::new(0))).unwrap();
        close(format!("{name} {execution:?}"), got.values(), &numbers(&out["data"]), rtol);
    }
}

#[test]
fn operators_match_their_cases_and_refusals() {
    for kind in [
        "global_signal",
        "foreground",
        "cal_load",
        "beam_spill",
        "antenna_loss",
        "noise_wave",
        "bandpass",
        "gain",
        "noise",
        "adc",
        "point_source",
        "uniform_sky",
        "ionosphere",
        "rfi",
        "ground_pickup",
        "atmosphere",
        "basis_temperature",
        "cw_tone",
        "emi",
    ] {
        let file = reference(&format!("radio/{kind}"));
        for case in list(&file["cases"]) {
            let (name, rtol) = (format!("{kind}/{}", case["name"]), number(&file["rtol"]));
            let (operator, state) = (operator(kind, case, 1), state(&case["state"]).unwrap());
            check_output(&name, &operator, &state, &case["out"], rtol);
            check_gradients(&name, &operator, &state, case, rtol, str::to_owned);
        }
        for case in file.get("refusals").map_or(&[][..], list) {
            let result =
                state(&case["state"]).and_then(|state| operator(kind, case, 1).forward(&state));
            assert!(result.is_err(), "{kind}/{} was accepted", case["name"]);
        }
    }
}

#[test]
fn the_tour_matches_at_every_stage() {
    let file = reference("radio/tour_twin");
    let rtol = number(&file["rtol"]);
    for case in list(&file["cases"]) {
        let load = |entry: &Value| {
            text(&entry["address"]).rsplit('_').next().unwrap().parse().unwrap_or(1)
        };
        let twin = assemble(
            list(&case["operators"])
                .iter()
                .map(|entry| At::from(operator(text(&entry["type"]), entry, load(entry)))),
        )
        .unwrap();
        assert_eq!(twin.to_string(), text(&case["repr"]));
        let order: Vec<_> = twin
            .get(RECEIVER_INPUT)
            .unwrap()
            .members()
            .into_iter()
            .map(|(name, _)| Value::from(name))
            .collect();
        assert_eq!(order, list(&case["switch_order"]));
        let (name, state) = (text(&case["name"]), state(&case["state"]).unwrap());
        check_output(name, &twin.clone().erase(), &state, &case["out"], rtol);
        if let Some(after) = case.get("after_stage") {
            let states = twin.tree().downcast::<Pipeline>().unwrap().trace(&state).unwrap();
            for (stage, want) in entries(after) {
                close(
                    stage,
                    states.get(stage).unwrap().clone().into_data().unwrap().values(),
                    &numbers(want),
                    rtol,
                );
            }
            check_gradients(name, &twin.erase(), &state, case, rtol, str::to_owned);
        }
    }
}

#[test]
fn physics_models_match() {
    let file = reference("radio/physics_models");
    for case in list(&file["cases"]) {
        let (name, p) = (text(&case["name"]), &case["params"]);
        let smooth = |family| {
            Foreground::smooth(
                family,
                numbers(p.get("a").unwrap_or(&p["b"])),
                number(&case["ref_freq"]),
            )
            .erase()
        };
        let operator = match name {
            "flattened_gaussian" => GlobalSignal::flattened(
                number(&p["depth"]),
                number(&p["centre"]),
                number(&p["fwhm"]),
                number(&p["tau"]),
            )
            .erase(),
            "log_polynomial" => smooth(ForegroundFamily::LogPolynomial),
            "linlog" => smooth(ForegroundFamily::LinLog),
            "edges_polynomial" => smooth(ForegroundFamily::EdgesPolynomial),
            "physical" => smooth(ForegroundFamily::Physical),
            "physical_linear" => smooth(ForegroundFamily::PhysicalLinear),
            "ionosphere_slab" => {
                Ionosphere::slab(number(&p["tau0"]), number(&p["t_e"]), number(&case["ref_freq"]))
                    .erase()
            }
            other => panic!("no operator for {other}"),
        };
        let state = State::new(&Grid::new([0.0], numbers(&case["freq"])).unwrap());
        let state = case.get("t_in").map_or(state.clone(), |d| state.with_data(field(d)).unwrap());
        check_output(
            name,
            &operator,
            &state,
            &serde_json::json!({ "data": case["out"] }),
            number(&file["rtol"]),
        );
        check_gradients(name, &operator, &state, case, number(&file["rtol"]), |key| match key {
            "a" | "b" => "coefficients".into(),
            "fwhm" => "width".into(),
            "tau" => "flattening".into(),
            other => other.into(),
        });
    }
}

/// Stacks a reflection's real and imaginary parts as two samples.
#[derive(burn::module::Module, Debug)]
struct Reflectometer {
    gamma: Gamma,
}

impl Operator for Reflectometer {
    fn forward(&self, state: &State) -> Result<State> {
        let Complex { re, im } = self.gamma.on(state)?;
        state.with_data(Field::stack(&[re, im]))
    }
}

#[test]
fn reflections_match() {
    let file = reference("radio/reflection");
    let rtol = number(&file["rtol"]);
    let parts = |z: &Value| {
        ["re", "im"].map(|part| {
            Array::new(
                array(&serde_json::json!({ "shape": z["shape"], "data": z[part] })).shape(),
                numbers(&z[part]),
            )
            .unwrap()
        })
    };
    let complex = |z: &Value| {
        let [re, im] = parts(z).map(Field::from);
        Complex { re, im }
    };
    for case in list(&file["cases"]) {
        let name = text(&case["name"]);
        if let Some(kind) = case["kind"].as_str() {
            let gamma = match kind {
                "open" => Gamma::open(),
                "short" => Gamma::short(),
                "matched" => Gamma::matched(),
                _ => Gamma::resistive(number(&case["impedance"]))
                    .reference_impedance(number(&case["z0"])),
            };
            let state = State::new(&grid(2, dims(&case["gamma"])[0]));
            let got = Reflectometer { gamma }.forward(&state).unwrap().into_data().unwrap();
            close(
                name,
                got.values(),
                &parts(&case["gamma"]).map(Array::into_values).concat(),
                rtol,
            );
        } else if let Some(p) = case.get("params") {
            let cable =
                Cable::new(number(&p["length"]), number(&p["loss"]), number(&p["velocity_factor"]));
            let meter =
                Reflectometer { gamma: Gamma::resistive(number(&p["impedance"])).behind(cable) }
                    .erase();
            let state = State::new(&Grid::new([0.0, 1.0], numbers(&case["freq"])).unwrap());
            check_output(
                name,
                &meter,
                &state,
                &serde_json::json!({ "data": case["out_re_im"] }),
                rtol,
            );
            check_gradients(name, &meter, &state, case, rtol, |key| {
                format!("gamma.{}{key}", if key == "impedance" { "" } else { "cable." })
            });
        } else {
            let Couplings { f, src, unc, cos, sin } =
                Couplings::new(&complex(&case["gamma_src"]), &complex(&case["gamma_rec"]));
            let expected = [
                &case["F"]["re"],
                &case["F"]["im"],
                &case["c_src"],
                &case["k_unc"],
                &case["k_cos"],
                &case["k_sin"],
            ];
            for (got, want) in [f.re, f.im, src, unc, cos, sin].iter().zip(expected) {
                close(name, got.to_array().unwrap().values(), &numbers(want), rtol);
            }
        }
    }
}

#[test]
fn a_unit_mean_bandpass_makes_the_round_trip() {
    let case = &reference("radio/bandpass")["unit_mean"];
    let free = Bandpass::free_values(&field(&case["bandpass"])).unwrap();
    close("free", free.to_array().unwrap().values(), &numbers(&case["free"]), 1e-12);
    close(
        "rebuilt",
        free.complete_unit_mean().to_array().unwrap().values(),
        &numbers(&case["rebuilt"]),
        1e-12,
    );
}
