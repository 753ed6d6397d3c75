//! Each fault of Burn that we work around, shown not to reach our results.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::tensor::{Device, Distribution, Tensor, activation};
use rheplicant::{Array, Execution, Field, Key, Operator, Simulator, State, device, math};
use rheplicant_compile::{Error, Function, Port};
use rheplicant_infer::{Latent, Model, NoiseModel, Values};

use crate::support::{close, executions, grid};

type Body = fn(Tensor<2>, &Device) -> Tensor<2>;

fn summed(body: Body, execution: &Execution) -> Function<Error> {
    Function::new(vec![Port::hot([1, 1])], execution, move |x, device| {
        Ok(vec![body(x[0].clone(), device).sum().reshape([1, 1])])
    })
    .unwrap()
}

fn value_and_slope(function: &Function<Error>, x: f64) -> [f64; 2] {
    let mut out = [0.0; 2];
    function.gradient(&[0]).unwrap().runner().run(&[&[x]], &mut [&mut out]).unwrap();
    out
}

fn second_derivative(body: Body, x: f64) -> f64 {
    let gradient = summed(body, &Execution::Compiled).gradient(&[0]).unwrap();
    let slope = Function::new(vec![Port::hot([1, 1])], &Execution::Compiled, move |x, device| {
        Ok(gradient.call(x, device)?.split_off(1))
    });
    value_and_slope(&slope.unwrap(), x)[1]
}

#[test]
fn division_by_a_number_has_a_float64_gradient() {
    close(
        "compiled",
        &value_and_slope(&summed(|x, _| x / 3.0, &Execution::Compiled), 1.0),
        &[1.0 / 3.0; 2],
        1e-16,
    );
    for execution in executions() {
        close(
            "field",
            &value_and_slope(&summed(|x, _| (Field::from(x) / 3.0).tensor(), &execution), 1.0),
            &[1.0 / 3.0; 2],
            1e-16,
        );
    }
}

#[test]
fn powers_and_sigmoids_are_float64_on_every_device() {
    for execution in executions() {
        let power = summed(|x, _| Field::from(x).pow(-2.55).sqrt().tensor(), &execution);
        close(
            "power",
            &value_and_slope(&power, 1.1),
            &[1.1f64.powf(-1.275), -1.275 * 1.1f64.powf(-2.275)],
            1e-15,
        );
        for x in [-800.0, -0.3, 0.0, 800.0] {
            let sigmoid = 1.0 / (1.0 + f64::exp(-x));
            close(
                "sigmoid",
                &value_and_slope(&summed(|x, _| math::sigmoid(x), &execution), x),
                &[sigmoid, sigmoid * (1.0 - sigmoid)],
                1e-15,
            );
        }
    }
}

#[test]
fn a_mask_larger_than_its_tensor_has_the_right_gradient() {
    for execution in executions() {
        let masked = summed(
            |x, device| {
                math::fill(x, Array::row([1.0, 0.0, 0.0]).to_tensor(device).greater_elem(0.5), 5.0)
            },
            &execution,
        );
        assert_eq!(value_and_slope(&masked, 2.0), [9.0, 2.0]);
    }
}

#[test]
fn second_derivatives_are_exact() {
    let x = 0.7_f64;
    let gelu = (2.0 - x * x) * (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt();
    close(
        "gelu",
        &[
            second_derivative(|x, _| activation::gelu(x), x),
            second_derivative(|x, _| math::gelu(x), x),
        ],
        &[gelu; 2],
        1e-14,
    );
    close("softplus at zero", &[second_derivative(|x, _| math::softplus(x), 0.0)], &[0.25], 1e-15);
}

#[test]
fn a_stopped_gradient_stays_stopped_in_a_trace() {
    let body: Body = |x, _| x.clone().square() * math::stop_gradient(x);
    executions().iter().for_each(|execution| {
        assert_eq!(value_and_slope(&summed(body, execution), 3.0), [27.0, 18.0])
    });
    assert_eq!(second_derivative(body, 3.0), 6.0);
}

#[test]
fn an_input_that_is_read_back_is_not_baked_in() {
    let function = summed(|x, _| x.clone() * x.into_scalar::<f64>(), &Execution::Compiled);
    assert!(function.fallback().is_some());
    assert_eq!(value_and_slope(&function, 3.0)[0], 9.0);
}

#[test]
fn burns_global_generator_is_never_compiled() {
    let function = summed(
        |x, device| x + Tensor::random([1, 1], Distribution::Default, device),
        &Execution::Compiled,
    );
    assert!(function.fallback().unwrap().contains("Random"));
}

#[test]
fn capture_devices_do_not_run_out() {
    for _ in 0..66_000 {
        assert_eq!(
            Function::<Error>::new(vec![Port::hot([1, 1])], &Execution::Compiled, |x, _| Ok(
                x.to_vec()
            ))
            .unwrap()
            .fallback(),
            None
        );
    }
}

#[derive(Module, Debug)]
struct Network {
    layer: Linear,
}

impl Operator for Network {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let x = (state.freq() / 1e8).transpose().tensor();
        state.with_data(self.layer.forward(x).tanh().transpose())
    }
}

/// A layer is not initialised until it is first used, and this one is on an autodiff device too.
#[test]
fn a_fresh_burn_layer_compiles_and_binds_with_its_gradient() {
    let (network, state) = (
        Network { layer: LinearConfig::new(1, 1).init(&device::cpu().autodiff()) },
        State::new(&grid(2, 5)),
    );
    let mut simulator = Simulator::new(&network, &state).unwrap();
    assert_eq!(simulator.fallback(), None);
    let direct = network.forward(&state).unwrap().into_data().unwrap();
    close("forward", simulator.run(Key::new(0)).unwrap().values(), direct.values(), 1e-14);
    let slope: f64 = direct.values().iter().map(|y| -y * (1.0 - y * y)).sum();
    for execution in executions() {
        let model = Model::builder(network.clone(), &state)
            .observe(Array::full([2, 5], 0.0), NoiseModel::homoscedastic(1.0));
        let model =
            model.free("layer.bias", Latent::unconstrained()).execution(execution).build().unwrap();
        close(
            "gradient",
            model.density(&Values::new()).unwrap().gradient[0].values(),
            &[slope],
            1e-13,
        );
    }
}
