//! Derives the noise of the data from the stage that makes it, so that no one has to scale a sigma
//! by hand through the stages that follow.

use indexmap::IndexMap;
use rheplicant::slices::largest;
use rheplicant::{AnyOperator, Array, Assembly, Execution, Field, Key, NoiseLaw, Operator, State};
use rheplicant_compile::{Linearity, Port};

use super::binding::Binding;
use crate::noise::Level;
use crate::{Error, Function, Result};

/// The twin without the stage on `node`, and the level of that stage's noise in the output.
pub(super) fn take(
    twin: &AnyOperator,
    node: &str,
    state: &State,
    bindings: &[Binding],
) -> Result<(AnyOperator, Level)> {
    let refuse = |reason: &str| Error::StageNoise { node: node.into(), reason: reason.into() };
    let twin = twin.downcast::<Assembly>().ok_or_else(|| refuse("the twin is not an assembly"))?;
    let law =
        twin.get(node)?.noise().ok_or_else(|| refuse("that stage declares no valid noise"))?;
    let stages = twin.stages();
    let position = stages
        .names()
        .iter()
        .position(|&name| name == node)
        .ok_or_else(|| refuse("it is inside a branch"))?;
    for target in bindings.iter().flat_map(|binding| &binding.targets) {
        let head = target.split('.').next().unwrap_or_default();
        if stages[position..].iter().any(|(name, stage)| {
            name == head || stage.walk().iter().any(|(path, _)| path.ends_with(head))
        }) {
            return Err(refuse(&format!("`{target}` is bound to a latent")));
        }
    }
    let later: Vec<_> = stages[position + 1..].iter().map(|(_, stage)| stage.clone()).collect();
    if later.iter().any(|stage| stage.noise().is_some()) {
        return Err(refuse("a later stage adds noise of its own, as rounding does"));
    }
    let (slope, offset) = match later.is_empty() {
        true => (Array::scalar(1.0), 0.0),
        false => response(later, state)?
            .ok_or_else(|| refuse("a later stage does more than scale each cell"))?,
    };
    let level = match law {
        NoiseLaw::Additive(sigma) => {
            sigma.check("sigma", state.grid().shape())?;
            Level::Fixed(sigma * Field::from(slope).abs())
        }
        NoiseLaw::Fractional(_) if offset != 0.0 => {
            return Err(refuse("a later stage adds an offset"));
        }
        NoiseLaw::Fractional(fraction) => {
            Level::Radiometer { channel_width: fraction.powi(-2), integration_time: 1.0 }
        }
    };
    Ok((twin.without(node)?.erase(), level))
}

/// The slope of each cell, and the largest offset, if `stages` act on each cell alone and linearly.
fn response(stages: Vec<AnyOperator>, state: &State) -> Result<Option<(Array, f64)>> {
    let (shape, start) = (state.grid().shape(), state.clone());
    let function =
        Function::new(vec![Port::hot(shape)], &Execution::Compiled, move |data, device| {
            let mut state = start.for_engine(device).with_data(data[0].clone())?;
            for stage in &stages {
                state = stage.bind(device, &IndexMap::new())?.forward(&state)?;
            }
            Ok(vec![state.data()?.expand(state.grid().shape()).tensor()])
        });
    let is_linear = |function: &Function| {
        matches!(function.linearity(0, &[0]), Some(Linearity::Affine | Linearity::Clamped))
    };
    let Some(function) =
        function.ok().filter(|function| is_linear(function) && function.outputs() == [shape])
    else {
        return Ok(None);
    };
    let function = function.unclamped(&[0]);
    let mut probe = vec![0.0; shape[0] * shape[1]];
    let offset = largest(function.runner().evaluate(&[&probe])?[0].values());
    let mut derivative = function.pushforward(&[0])?.runner();
    probe.fill(1.0);
    let slope = derivative.evaluate(&[&probe])?.swap_remove(0);
    Key::new(0).stream().fill_normal(&mut probe);
    let moved = derivative.evaluate(&[&probe])?.swap_remove(0);
    let alone = slope
        .values()
        .iter()
        .zip(&probe)
        .zip(moved.values())
        .all(|((s, x), y)| (s * x - y).abs() <= 1e-12 * (s * x).abs());
    Ok(alone.then(|| (compact(&slope), offset)))
}

/// The same values, stored along only the axes on which they vary.
fn compact(array: &Array) -> Array {
    let [rows, columns] = array.shape();
    let lines = || array.values().chunks(columns);
    let steady = lines().all(|line| line == &array.values()[..columns]);
    let flat = lines().all(|line| line.iter().all(|&value| value == line[0]));
    Array::from_fn([if steady { 1 } else { rows }, if flat { 1 } else { columns }], |t, n| {
        array.at(t, n)
    })
}
