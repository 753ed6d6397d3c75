//! The compiler's shortcuts, none of which may change a value or a gradient.

use rheplicant::{Array, Execution, Key, device, math};
use rheplicant_compile::{Function, Port};

use crate::support::{close, executions};

#[test]
fn taking_rows_early_changes_no_value_or_gradient() {
    let draw = |seed, shape| Key::new(seed).normal(shape, &device::cpu());
    let inputs = [[6, 4], [2, 3]].map(|shape| Array::from_tensor(draw(1, shape)).unwrap());
    for rows in [vec![4], vec![0, 2, 5], vec![5, 1, 1, 3], (0..6).collect()] {
        let results: Vec<Vec<f64>> = executions()
            .iter()
            .map(|execution| {
                let (rows, ports) =
                    (rows.clone(), inputs.iter().map(|x| Port::hot(x.shape())).collect());
                let function = Function::<rheplicant::Error>::new(ports, execution, move |x, _| {
                    let (a, w) = (x[0].clone(), x[1].clone());
                    let cells =
                        a.clone().reshape([12, 2]).matmul(w).tanh().sum_dim(1).reshape([6, 2]);
                    let mixed =
                        a.clone().reshape([8, 3]).sin().reshape([6, 4]) * a.clone().mean_dim(0);
                    let paired =
                        a.clone().reshape([3, 8]).sum_dim(1).expand([3, 8]).reshape([6, 4]);
                    let joined =
                        burn::tensor::Tensor::cat(vec![cells, (mixed + paired).narrow(1, 1, 2)], 1);
                    let kept = math::only_rows(joined * a.flip([0]), &rows);
                    Ok(vec![kept.sin().sum().reshape([1, 1])])
                });
                let function = function.unwrap();
                assert_eq!(function.fallback(), None);
                let mut runner = function.gradient(&[0, 1]).unwrap().runner();
                let outputs = runner.evaluate(&inputs.each_ref().map(Array::values)).unwrap();
                outputs.into_iter().flat_map(Array::into_values).collect()
            })
            .collect();
        results.iter().for_each(|result| close(format!("{rows:?}"), &results[0], result, 1e-12));
    }
}

#[test]
fn a_choice_inside_the_same_choice_changes_no_value() {
    let x = [-3.0, -1.0, 0.5, 2.0, 7.0, f64::NAN];
    let function = Function::<rheplicant::Error>::new(
        vec![Port::hot([1, 6])],
        &Execution::Compiled,
        |x, _| {
            let (below, above) = (x[0].clone().lower_elem(-1.0), x[0].clone().greater_elem(2.0));
            let inner = math::clamp(x[0].clone(), -1.0, 2.0) * 3.0 + 1.0;
            Ok(vec![inner.clone().mask_fill(above, 0.0).mask_where(below, inner.square())])
        },
    );
    let got = function.unwrap().runner().evaluate(&[&x]).unwrap();
    close("values", got[0].values(), &[4.0, -2.0, 2.5, 7.0, 0.0, f64::NAN], 0.0);
}

#[test]
fn a_choice_inside_the_same_choice_still_guards_a_gradient() {
    let ports = vec![Port::hot([1, 2])];
    let roots = Function::<rheplicant::Error>::new(ports, &Execution::Compiled, |x, _| {
        let zero = x[0].clone().equal_elem(0.0);
        Ok(vec![x[0].clone().mask_fill(zero.clone(), 1.0).sqrt().mask_fill(zero, 0.0).sum_dim(1)])
    });
    let got = roots.unwrap().gradient(&[0]).unwrap().runner().evaluate(&[&[0.0, 4.0]]).unwrap();
    assert_eq!(got[1].values(), [0.0, 0.25]);
}

#[test]
fn small_products_and_transposes_match_the_plain_loops() {
    for [height, inner, width] in [[1, 2, 8], [13, 5, 16], [8, 16, 24], [23, 9, 8], [17, 19, 7]] {
        let [a, b] = [[inner, height], [inner, width]]
            .map(|shape| Array::from_fn(shape, |i, j| ((i * 31 + j * 17) as f64).sin()));
        let ports = vec![Port::hot(a.shape()), Port::hot(b.shape())];
        let product = Function::<rheplicant::Error>::new(ports, &Execution::Compiled, |x, _| {
            Ok(vec![x[0].clone().transpose().matmul(x[1].clone())])
        });
        let got = product.unwrap().runner().evaluate(&[a.values(), b.values()]).unwrap();
        let want = |i, j| (0..inner).map(|k| a.at(k, i) * b.at(k, j)).sum();
        close("product", got[0].values(), Array::from_fn([height, width], want).values(), 1e-14);
    }
}
