//! The processing operators, and the twin that has every stage, against the reference cases.

use rheplicant::{AnyOperator, At, Aux, Axis, Field, Operator, Pipeline, Snapshot, State};
use rheplicant_radio::*;
use serde_json::Value;

use crate::reference_radio::{check_gradients, mask, operator, state};
use crate::support::*;

fn any_operator(kind: &str, case: &Value, load: usize) -> AnyOperator {
    let (settings, gain) = (&case["settings"], &case["params"]["gain"]);
    let n = |key: &str| number(&settings[key]);
    let mode = if settings["mode"] == "extract" { FilterMode::Extract } else { FilterMode::Remove };
    match kind {
        "snapshot" => Snapshot::new(text(&settings["name"])).erase(),
        "flagging" => ThresholdFlagger::new(n("threshold")).erase(),
        "averaging" => Averaging::plain(n("n_chunk") as usize).erase(),
        "apply_calibration" if dims(gain).len() == 1 => {
            ApplyCalibration::new(Field::per_sample(numbers(gain))).erase()
        }
        "apply_calibration" => ApplyCalibration::new(field(gain)).erase(),
        "filter_sidereal" => SiderealFilter::days(n("n_days") as usize, mode).erase(),
        "filter_fourier" => FourierFilter::new(
            [Axis::Time, Axis::Freq][n("axis") as usize],
            [n("low"), n("high")],
            mode,
        )
        .erase(),
        _ => operator(kind, case, load),
    }
}

/// With the by-products that are not masks.
fn whole_state(s: &Value) -> rheplicant::Result<State> {
    let others =
        s.get("aux").into_iter().flat_map(entries).filter(|(_, values)| values["dtype"] != "bool");
    others.fold(state(s), |state, (name, values)| {
        let column = || rheplicant::Array::column(numbers(values));
        state?.with_aux(
            name,
            if dims(values).len() == 1 { Aux::Values(column()) } else { Aux::Field(field(values)) },
        )
    })
}

fn check_end(name: &str, end: State, out: &Value, rtol: f64) {
    if let Some(time) = out.get("time") {
        close(format!("{name} time"), end.grid().time(), &numbers(time), rtol);
    }
    if let Some(key) = out.get("key") {
        assert_eq!(end.key().unwrap().to_values()[..], numbers(key));
    }
    for (aux, want) in out.get("aux").into_iter().flat_map(entries) {
        match end.aux(aux).unwrap() {
            Aux::Mask(found) => assert_eq!(*found, mask(want), "{name} {aux}"),
            Aux::Field(found) => {
                close(aux, found.to_array().unwrap().values(), &numbers(want), rtol)
            }
            other => panic!("{aux} is {other:?}"),
        }
    }
    close(name, end.into_data().unwrap().values(), &numbers(&out["data"]), rtol);
}

#[test]
fn processing_matches_its_cases_and_refusals() {
    for kind in ["flagging", "averaging", "apply_calibration", "filter_sidereal", "filter_fourier"]
    {
        let file = reference(&format!("radio/{kind}"));
        for case in list(&file["cases"]) {
            let (name, rtol) = (format!("{kind}/{}", case["name"]), number(&file["rtol"]));
            let (operator, state) =
                (any_operator(kind, case, 1), whole_state(&case["state"]).unwrap());
            check_end(&name, operator.forward(&state).unwrap(), &case["out"], rtol);
            if case.get("grad").is_some() {
                check_gradients(&name, &operator, &state, case, rtol, str::to_owned);
            }
        }
        for case in list(&file["refusals"]) {
            let result = whole_state(&case["state"])
                .and_then(|state| any_operator(kind, case, 1).forward(&state));
            assert!(result.is_err(), "{kind}/{} was accepted", case["name"]);
        }
    }
}

#[test]
fn the_full_twin_matches_at_every_stage() {
    let file = reference("radio/full_twin");
    let rtol = number(&file["rtol"]);
    for case in list(&file["cases"]) {
        let place = |entry: &Value| {
            let (kind, load) = (
                text(&entry["type"]),
                text(&entry["address"]).rsplit('_').next().unwrap().parse().unwrap_or(1),
            );
            let operator = any_operator(kind, entry, load);
            if kind == "snapshot" { At::node(kind, operator) } else { operator.into() }
        };
        let twin = assemble(list(&case["operators"]).iter().map(place)).unwrap();
        assert_eq!(twin.to_string(), text(&case["repr"]));
        let (name, state) = (text(&case["name"]), state(&case["state"]).unwrap());
        check_end(name, twin.forward(&state).unwrap(), &case["out"], rtol);
        let Some(after) = case.get("after_stage") else { continue };
        let states = twin.tree().downcast::<Pipeline>().unwrap().trace(&state).unwrap();
        for (stage, want) in entries(after) {
            close(
                stage,
                states.get(stage).unwrap().clone().into_data().unwrap().values(),
                &numbers(want),
                rtol,
            );
        }
        // A flagger cannot be compiled, and the plain mean ignores its flags.
        check_gradients(
            name,
            &twin.without("flagging").unwrap().erase(),
            &state,
            case,
            rtol,
            str::to_owned,
        );
    }
}
