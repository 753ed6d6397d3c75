//! The reference cases of Touchstone and RHINO files.

use std::error::Error;
use std::path::PathBuf;

use rheplicant::{Label, State};
use rheplicant_radio::*;
use serde_json::Value;

use crate::support::*;

fn sample(case: &Value) -> PathBuf {
    reference_sample(&case["file"])
}

#[track_caller]
fn same<'a>(what: &str, got: impl IntoIterator<Item = &'a Complex64>, want: &Value, rtol: f64) {
    let (re, im): (Vec<_>, Vec<_>) = got.into_iter().map(|value| (value.re, value.im)).unzip();
    close(what, &[re, im].concat(), &[numbers(&want["re"]), numbers(&want["im"])].concat(), rtol);
}

fn texts(value: &Value) -> Vec<&str> {
    list(value.get("data").unwrap_or(value)).iter().map(text).collect()
}

#[test]
fn reference_touchstone() {
    let file = reference("radio/touchstone");
    let rtol = number(&file["rtol"]);
    for case in list(&file["cases"]) {
        let (name, sweep) = (text(&case["name"]), Touchstone::read(sample(case)).unwrap());
        assert_eq!(dims(&case["s"]), [sweep.freq().len(), sweep.ports(), sweep.ports()]);
        close(name, sweep.freq(), &numbers(&case["freq_hz"]), rtol);
        same(name, sweep.matrices().flatten(), &case["s"], rtol);
        let z0 = case
            .get("z0_per_port")
            .map_or_else(|| vec![number(&case["z0"]); sweep.ports()], numbers);
        assert_eq!(sweep.z0(0), z0.iter().map(Complex64::from).collect::<Vec<_>>());
        if let Some(onto) = case.get("onto_hz") {
            same(name, &sweep.interpolate(1, 1, &numbers(onto)).unwrap(), &case["s11_onto"], rtol);
        }
        if let Some(flipped) = case.get("s_flipped") {
            same(name, sweep.flipped().unwrap().matrices().flatten(), flipped, rtol);
        }
    }
    for case in list(&file["refusals"]) {
        let name = format!("{}{}", text(&case["name"]), text(&case["suffix"]));
        refused(Touchstone::parse(text(&case["text"]), &name), &[&format!("{name}:")]);
    }
}

fn night(case: &Value) -> Result<(Observation, State), Box<dyn Error>> {
    let options = &case["options"];
    let column = |(label, column): (&String, &Value)| (label.clone(), number(column) as usize);
    let options = RhinoOptions {
        freq_unit: Some(rheplicant::unit(text(&options["freq_unit"]))?.0),
        settle: options["settle_seconds"].as_f64(),
        thermistors: options
            .get("thermistor_columns")
            .map(|all| entries(all).map(column).collect()),
        kelvin: options["thermistor_unit"] == "kelvin",
        ..RhinoOptions::default()
    };
    let night = RhinoFile::open(sample(case), None)?.observation(&options)?;
    let state = night.to_state(&texts(&case["source_order"]))?;
    Ok((night, state))
}

#[test]
fn reference_rhino_hdf5() {
    let file = reference("radio/rhino_hdf5");
    let rtol = number(&file["rtol"]);
    for case in list(&file["cases"]) {
        let (name, want, (night, state)) =
            (text(&case["name"]), &case["observation"], night(case).unwrap());
        close(name, &night.freq, &numbers(&want["freq_hz"]), rtol);
        assert_eq!(night.time, numbers(&want["time_s"]));
        assert_eq!(night.waterfall, array(&want["waterfall"]));
        let names: Vec<_> = night.switch.names().collect();
        assert!(night.switch.index().iter().map(|&at| names[at]).eq(texts(&want["switch_label"])));
        assert!(
            night.settled.iter().map(|&settled| f64::from(settled)).eq(numbers(&want["settled"]))
        );
        assert_eq!(night.thermistors.len(), entries(&want["thermistor_k"]).count());
        for (label, kelvin) in entries(&want["thermistor_k"]) {
            close(label, &night.thermistors[label], &numbers(kelvin), rtol);
        }
        let log = numbers(&want["transitions"][0]).into_iter().zip(texts(&want["transitions"][1]));
        assert!(night.transitions.iter().map(|(time, label)| (*time, &**label)).eq(log));
        assert_eq!(night.dropped, want["n_leading_dropped"]);
        let peaks = ["adc_max_i", "adc_max_q"]
            .map(|key| want[key].is_object().then(|| numbers(&want[key])));
        assert_eq!(night.adc_peaks, peaks);

        let (want, [samples, channels]) = (&case["state"], state.grid().shape());
        close(name, state.grid().time(), &numbers(&want["time"]), rtol);
        let inputs =
            state.switch(RECEIVER_INPUT).unwrap().resolve(&texts(&case["source_order"]), "source");
        assert!(inputs.unwrap().iter().map(|&at| at as f64).eq(numbers(&want["receiver_input"])));
        let flags = state.mask(State::FLAGS).unwrap();
        let flags =
            (0..samples * channels).map(|i| f64::from(flags.at(i / channels, i % channels)));
        assert!(flags.eq(numbers(&want["flags"])));
        let epoch = Label::Number(number(&want["time_epoch_unix_s"]));
        assert_eq!(state.meta("time_epoch_unix_s"), Some(&epoch));
        assert_eq!(state.into_data().unwrap(), night.waterfall);
    }
    for case in list(&file["refusals"]) {
        assert!(night(case).is_err(), "{}", case["name"]);
    }
}
