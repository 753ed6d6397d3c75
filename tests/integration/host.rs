//! Host operations: their values, derivatives and linearity, on every way of running.

use std::sync::atomic::{AtomicUsize, Ordering};

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Execution, Key, Shape, device};
use rheplicant_compile::{Error, Function, HostOp, Linearity, Operand, Port};

use crate::support::{close, executions, refused};

/// `x exp(y)`, which is linear in `x` alone. It may offer tensor code.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Grow(bool);

static LONG_CALLS: AtomicUsize = AtomicUsize::new(0);
/// Only one test has rows of this length.
const LONG: usize = 17;

impl HostOp for Grow {
    fn name(&self) -> &'static str {
        "growth"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        match *inputs {
            [x, y] if x == y => Ok(x),
            _ => Err("takes two matrices of one shape".into()),
        }
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        LONG_CALLS.fetch_add(usize::from(inputs[0].shape[1] == LONG), Ordering::Relaxed);
        for (out, (x, y)) in out.iter_mut().zip(inputs[0].values.iter().zip(inputs[1].values)) {
            *out += x * y.exp();
        }
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        output: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error> {
        if index == 0 {
            self.apply(&[cotangent, inputs[1].clone()])
        } else {
            Ok(cotangent * output)
        }
    }

    fn is_linear(&self, varying: &[bool]) -> bool {
        !varying[1]
    }

    fn tensor_code(&self, inputs: &[Tensor<2>]) -> Option<Result<Tensor<2>, Error>> {
        self.0.then(|| Ok(inputs[0].clone() * inputs[1].clone().exp()))
    }
}

/// A sum that uses the operation three times: on views, on one input twice, and on a constant.
fn total(op: Option<Grow>, execution: &Execution) -> Function<Error> {
    let body = move |x: &[Tensor<2>], _: &Device| {
        let grow = |a: Tensor<2>, b: Tensor<2>| match op {
            Some(op) => op.apply(&[a, b]),
            None => Ok(a.to_device(&b.device()) * b.exp()),
        };
        let fixed = Array::from_fn([2, 3], |i, j| (i + 2 * j) as f64).to_tensor(&device::cpu());
        let first = grow(x[0].clone().transpose(), x[1].clone().transpose())?.transpose();
        let second = grow(x[0].clone(), x[0].clone())? + grow(fixed, x[1].clone())?;
        Ok(vec![(first.sin() * second).sum().reshape([1, 1])])
    };
    let function = Function::new(vec![Port::hot([2, 3]); 2], execution, body).unwrap();
    assert_eq!(function.fallback(), None);
    function
}

fn at_a_point(function: &Function<Error>) -> Vec<f64> {
    let mut point = [0.0; 12];
    Key::new(4).stream().fill_normal(&mut point);
    function
        .runner()
        .evaluate(&[&point])
        .unwrap()
        .into_iter()
        .flat_map(Array::into_values)
        .collect()
}

/// The squared norm of the gradient, so that each application raises the order by one.
fn steepness(function: &Function<Error>) -> Function<Error> {
    let gradient = function.gradient(&[0, 1]).unwrap();
    let body = move |x: &[Tensor<2>], device: &Device| {
        let parts = gradient.call(x, device)?;
        Ok(vec![(parts[1].clone().square() + parts[2].clone().square()).sum().reshape([1, 1])])
    };
    Function::new(function.ports().to_vec(), &function.execution(), body).unwrap()
}

#[test]
fn host_gradients_are_those_of_the_same_tensor_code() {
    let want = at_a_point(&total(None, &Execution::Compiled).gradient(&[0, 1]).unwrap());
    for execution in executions() {
        let got = at_a_point(&total(Some(Grow(true)), &execution).gradient(&[0, 1]).unwrap());
        close(execution, &got, &want, 1e-13);
    }
}

#[test]
fn host_operations_have_third_derivatives() {
    let [got, want] = [Some(Grow(true)), None].map(|op| {
        steepness(&steepness(&total(op, &Execution::Compiled))).gradient(&[0, 1]).unwrap()
    });
    close("on the host", &at_a_point(&got), &at_a_point(&want), 1e-11);
    close("written out", &at_a_point(&got.in_tensor_code().unwrap()), &at_a_point(&want), 1e-11);
}

#[test]
fn host_operations_declare_where_they_are_linear() {
    let body = |x: &[Tensor<2>], _: &Device| Ok(vec![Grow(false).apply(x)?]);
    let f = Function::<Error>::new(vec![Port::hot([1, 2]); 2], &Execution::Compiled, body).unwrap();
    let kinds = [&[0][..], &[1], &[0, 1]].map(|inputs| f.linearity(0, inputs).unwrap());
    assert_eq!(kinds, [Linearity::Affine, Linearity::Nonlinear, Linearity::Nonlinear]);
    let mut forward = f.pushforward(&[0]).unwrap().runner();
    forward.set(1, Array::row([0.0, 1.0])).unwrap();
    let got = forward.evaluate(&[&[2.0, 3.0]]).unwrap();
    close("the Jacobian", got[0].values(), &[2.0, 3.0 * 1f64.exp()], 1e-15);
}

#[test]
fn host_operations_on_constants_are_computed_once() {
    for execution in executions().into_iter().filter(|how| !matches!(how, Execution::OpByOp(_))) {
        let body = |x: &[Tensor<2>], device: &Device| {
            let fixed = Array::from_fn([1, LONG], |_, j| j as f64).to_tensor(device);
            let grown = || Grow(false).apply(&[fixed.clone(), fixed.clone() * 0.1]);
            Ok(vec![((grown()? + grown()?) * x[0].clone()).sum().reshape([1, 1])])
        };
        LONG_CALLS.store(0, Ordering::Relaxed);
        let f = Function::<Error>::new(vec![Port::hot([1, 1])], &execution, body).unwrap();
        let want: f64 = (0..LONG).map(|j| 2.0 * j as f64 * (0.1 * j as f64).exp()).sum();
        for function in [f.gradient(&[0]).unwrap(), f] {
            close(
                &execution,
                function.runner().evaluate(&[&[1.0]]).unwrap()[0].values(),
                &[want],
                1e-14,
            );
        }
        assert_eq!(LONG_CALLS.load(Ordering::Relaxed), 1);
    }
}

#[test]
fn host_operations_refuse_bad_shapes_and_a_gpu_that_they_have_no_code_for() {
    let inputs = [[1, 2], [2, 1]].map(|shape| Array::full(shape, 1.0).to_tensor(&device::cpu()));
    refused(Grow(false).apply(&inputs), &["growth takes two matrices", "[[1, 2], [2, 1]]"]);
    refused(Grow(false).apply(&[]), &["at least one"]);
    let parts = ["growth cannot run on a GPU", "use the CPU"];
    refused(total(Some(Grow(false)), &Execution::Compiled).in_tensor_code(), &parts);
    for gpu in executions().iter().filter(|how| matches!(how, Execution::Gpu(_))) {
        refused(total(Some(Grow(false)), gpu).runner().evaluate(&[&[0.0; 12]]), &parts);
    }
}
