//! The harness that checks an operator's gradients against finite differences.

use indexmap::IndexMap;
use rheplicant::{AnyOperator, Array, Error, Field, Key, Operator, State, device};
use rheplicant_compile::{Function, Port};

use crate::support::*;

/// `sum(w * output)`, and its gradient by every parameter and by the incoming data.
pub fn gradients(
    operator: &AnyOperator,
    state: &State,
    w: &Array,
    execution: &rheplicant::Execution,
) -> (f64, IndexMap<String, Array>) {
    let paths: Vec<_> = operator.parameters().into_keys().collect();
    let mut inputs: IndexMap<_, _> =
        paths.iter().map(|path| (path.clone(), operator.parameter(path).unwrap())).collect();
    inputs.extend(state.data().ok().map(|data| ("data".into(), data.to_array().unwrap())));
    let (operator, state, w) = (operator.clone(), state.clone(), w.clone());
    let ports = inputs.values().map(|value| Port::hot(value.shape())).collect();
    let loss = Function::<Error>::new(ports, execution, move |tensors, device| {
        let mut state = state.for_engine(device).with_key(state.key());
        if let Some(data) = tensors.get(paths.len()) {
            state = state.with_data(data.clone())?;
        }
        let bound =
            operator.bind(device, &paths.iter().cloned().zip(tensors.iter().cloned()).collect())?;
        Ok(vec![(bound.forward(&state)?.data()? * Field::from(w.clone())).sum().tensor()])
    });
    let loss = loss.unwrap();
    assert_eq!(loss.fallback(), None);
    let gradient = loss.gradient(&(0..inputs.len()).collect::<Vec<_>>()).unwrap();
    let mut outputs = gradient
        .runner()
        .evaluate(&inputs.values().map(Array::values).collect::<Vec<_>>())
        .unwrap();
    (outputs.remove(0).at(0, 0), inputs.into_keys().zip(outputs).collect())
}

/// Asserts that the gradient by each element of each parameter, and of the incoming data, is that of
/// central differences, on every way of running. Returns the largest relative gap.
#[track_caller]
pub fn matches_differences(name: &str, operator: impl Operator, state: &State) -> f64 {
    let (operator, cpu, mut stream) = (operator.erase(), device::cpu(), Key::new(7).stream());
    let output = operator.forward(state).unwrap().into_data().unwrap();
    let w = Array::from_fn(output.shape(), |_, _| stream.normal());
    let terms = |output: &Array| -> Vec<f64> {
        output.values().iter().zip(w.values()).map(|(y, w)| y * w).collect()
    };
    let loss = |path: &str, value: Array| -> f64 {
        let end = if path == "data" {
            operator.forward(&state.with_data(value).unwrap())
        } else {
            operator
                .bind(&cpu, &[(path.into(), value.to_tensor(&cpu))].into())
                .unwrap()
                .forward(state)
        };
        terms(&end.unwrap().into_data().unwrap()).iter().sum()
    };
    let rounding = 64.0 * f64::EPSILON * terms(&output).iter().map(|term| term.abs()).sum::<f64>();
    let found: Vec<_> =
        executions().iter().map(|how| gradients(&operator, state, &w, how)).collect();
    assert!(!found[0].1.is_empty(), "{name} has nothing to differentiate by");
    let mut worst = 0.0_f64;
    for path in found[0].1.keys() {
        let value = match &**path {
            "data" => state.data().unwrap().to_array().unwrap(),
            _ => operator.parameter(path).unwrap(),
        };
        let largest = |values: &[f64]| values.iter().fold(0.0, |most, x| x.abs().max(most));
        let step = 1e-6 * Some(largest(value.values())).filter(|&size| size > 0.0).unwrap_or(1.0);
        let moved = |index: usize, by: f64| {
            let mut values = value.values().to_vec();
            values[index] += by;
            loss(path, Array::new(value.shape(), values).unwrap())
        };
        let slope = |index| (moved(index, step) - moved(index, -step)) / (2.0 * step);
        let want: Vec<_> = (0..value.values().len()).map(slope).collect();
        let (scale, noise) = (largest(&want), rounding / step);
        assert!(scale == 0.0 || noise < 1e-2 * scale, "{name}: {path} is too faint to check");
        for (got, want) in found.iter().flat_map(|found| found.1[path].values().iter().zip(&want)) {
            let gap = (got - want).abs();
            assert!(gap <= 1e-7 * scale + noise, "{name} by {path}: got {got}, want {want}");
            worst = worst.max(gap / scale);
        }
    }
    worst
}
