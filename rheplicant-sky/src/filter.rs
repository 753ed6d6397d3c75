//! The filter that picks out what a sky can explain.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{Device, Tensor};
use rheplicant::{
    Array, Error, Execution, Field, Operator, Parameter, Result, State, Varies, device,
};
use rheplicant_compile::{Function, HostOp, Port};
use rheplicant_radio::{ANTENNA, FilterMode};

use crate::Projector;
use crate::map_solver::Solve;

/// Fits a map to the data in each channel, and picks out its projection.
///
/// With `A` the projector and `W` zero under a flag and one elsewhere, the map `m` solves
/// `(Aᵀ W A + regularization) m = Aᵀ W d`, by conjugate gradients. Gradients are those of the exact
/// solution. A solve that does not converge is an error, or NaN under an engine.
#[derive(Module, Debug)]
pub struct SkyFilter<P> {
    projector: P,
    regularization: Parameter,
    #[module(skip)]
    mode: FilterMode,
    tolerance: f64,
    max_iterations: usize,
}

impl<P: Projector> SkyFilter<P> {
    /// `regularization` is the noise variance over the prior variance of a pixel about zero.
    pub fn new(projector: P, regularization: f64, mode: FilterMode) -> Self {
        let regularization = regularization.into();
        Self { projector, regularization, mode, tolerance: 1e-8, max_iterations: 1000 }
    }

    /// Stops when each channel's residual is this fraction of its right-hand side. The default is 1e-8.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Gives up after this many iterations. The default is 1000.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// The map of each channel of the state's data, in rows.
    pub fn maps(&self, state: &State) -> Result<Tensor<2>> {
        self.check(state)?;
        let data = state.data()?.expand(state.grid().shape());
        let right = self.projector.adjoint(unflagged(data, state), state)?;

        // The solver takes the parameters as inputs, so it holds none that belongs to a trace.
        let mut inputs = vec![right];
        let blank = self.clone().map(&mut Swap(|value: Tensor<2>| {
            let shape = value.dims();
            inputs.push(value);
            Array::full(shape, 0.0).to_tensor(&device::cpu())
        }));
        let slow = inputs[1..].iter().map(|input| Port::slow(Array::full(input.dims(), 0.0)));
        let ports = std::iter::once(Port::hot(inputs[0].dims())).chain(slow).collect();
        let setting = state.bare().to_device(&device::cpu());
        let normal = Function::new(ports, &Execution::Compiled, move |inputs, device| {
            blank.normal(inputs, &setting, device).map(|maps| vec![maps])
        })?;

        let solve = Solve::new(normal, self.tolerance, self.max_iterations);
        let maps = solve.clone().apply(&inputs)?;
        solve.failure().filter(|_| state.checks_values()).map_or(Ok(maps), Err)
    }

    fn check(&self, state: &State) -> Result<()> {
        Error::require_positive("the filter's tolerance", self.tolerance)?;
        if self.max_iterations == 0 {
            return Err(Error::setting("the filter's iteration limit", 0, "at least 1"));
        }
        if let Some(switch) = state.main_switch() {
            let names: Vec<_> = switch.names().collect();
            if let Some(&at) = switch.index().iter().find(|&&at| names[at] != ANTENNA) {
                let expected =
                    "on the antenna alone for a map; calibrate with a switch ratio first";
                return Err(Error::setting("the switch", format!("on `{}`", names[at]), expected));
            }
        }
        let regularization = self.regularization.on(state, "regularization", Varies::Never)?;
        if state.checks_values() {
            let value = regularization.to_array()?.at(0, 0);
            if !(0.0..f64::INFINITY).contains(&value) {
                return Err(Error::setting("regularization", value, "finite and not negative"));
            }
        }
        Ok(())
    }

    /// `(Aᵀ W A + regularization)` times the first input. The rest are the parameters.
    fn normal(&self, inputs: &[Tensor<2>], state: &State, device: &Device) -> Result<Tensor<2>> {
        let (maps, state, mut used) = (inputs[0].clone(), state.for_engine(device), 0);
        let bound = self.clone().map(&mut Swap(|_| {
            used += 1;
            inputs[used].clone()
        }));
        let seen = unflagged(bound.projector.forward(maps.clone(), &state)?.into(), &state);
        Ok(bound.projector.adjoint(seen, &state)? + maps * bound.regularization.field().tensor())
    }
}

/// `data` with zero in place of whatever lies under a flag.
fn unflagged(data: Field, state: &State) -> Tensor<2> {
    let Some(flags) = state.mask(State::FLAGS) else { return data.tensor() };
    let flags = Array::from_fn(state.grid().shape(), |t, n| f64::from(flags.at(t, n)));
    data.replace(&flags.into(), &0.0.into()).tensor()
}

/// Exchanges each parameter in turn, as a matrix.
struct Swap<F>(F);

impl<F: FnMut(Tensor<2>) -> Tensor<2>> ModuleMapper for Swap<F> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let dims = param.val().dims();
        let new = self.0(param.val().reshape([dims[..D - 1].iter().product(), dims[D - 1]]));
        param.map(|_| new.reshape(dims))
    }
}

impl<P: Projector> Operator for SkyFilter<P> {
    fn forward(&self, state: &State) -> Result<State> {
        let part = Field::from(self.projector.forward(self.maps(state)?, state)?);
        state.with_data(if self.mode == FilterMode::Extract { part } else { state.data()? - part })
    }

    fn node(&self) -> Option<&str> {
        Some("filters")
    }
}
