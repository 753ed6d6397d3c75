//! Kernels with more values, sums and gathers than there are registers, against plain loops.

use burn::tensor::{IndexingUpdateOp, Tensor};
use rheplicant::{Array, Execution, Key, math};
use rheplicant_compile::{Error, Function, Port};

use crate::compiler::{evaluate, function};
use crate::support::close;

const TERMS: usize = 40;

/// Each term reads the table under a switch of its own.
fn switch(term: usize, row: usize) -> usize {
    (row * (term + 1) + row / (term + 1) + term) % 3
}

fn check(shape @ [rows, columns]: [usize; 2]) {
    let mut stream = Key::new(columns as u64).stream();
    let inputs =
        [shape, [3, columns], [rows, 1]].map(|shape| Array::from_fn(shape, |_, _| stream.normal()));
    let ports = inputs.iter().map(|input| Port::hot(input.shape())).collect();
    let compiled = Function::<Error>::new(ports, &Execution::Compiled, move |x, device| {
        let term = |k: usize| {
            let picked =
                math::indices(&(0..rows).map(|row| switch(k, row)).collect::<Vec<_>>(), device);
            let scale = (x[2].clone() + k as f64).abs();
            (x[0].clone() - x[1].clone().select(0, picked)).abs()
                / (x[0].clone().square() + scale).sqrt()
        };
        let terms: Vec<_> = (0..TERMS).map(term).collect();
        // Every term is needed again after the last is made.
        let total = terms.iter().cloned().reduce(Tensor::add).unwrap();
        let sums =
            terms.into_iter().enumerate().map(|(k, term)| match (k % 3, term - total.clone()) {
                (2, gap) => gap.sum().reshape([1, 1]),
                (axis, gap) => gap.sum_dim(axis),
            });
        Ok([total.clone()].into_iter().chain(sums).collect())
    });
    let found = evaluate(&compiled.unwrap(), &inputs);

    let [x, table, column] = &inputs;
    let term = |k: usize, i: usize, j: usize| {
        let scale = (column.at(i, 0) + k as f64).abs();
        (x.at(i, j) - table.at(switch(k, i), j)).abs() / (x.at(i, j) * x.at(i, j) + scale).sqrt()
    };
    let total = Array::from_fn(shape, |i, j| (0..TERMS).map(|k| term(k, i, j)).sum());
    let mut sums = Vec::new();
    for k in 0..TERMS {
        let gap = |i, j| term(k, i, j) - total.at(i, j);
        let by_row = (0..rows).map(|i| (0..columns).map(|j| gap(i, j)).sum::<f64>());
        match k % 3 {
            0 => sums.extend((0..columns).map(|j| (0..rows).map(|i| gap(i, j)).sum::<f64>())),
            1 => sums.extend(by_row),
            _ => sums.push(by_row.sum()),
        }
    }
    let (each, summed) = found.split_at(rows * columns);
    close(format!("{shape:?}"), each, total.values(), 1e-13);
    assert_eq!(summed.len(), sums.len());
    for (found, sum) in summed.iter().zip(sums) {
        close(format!("a sum of {shape:?}"), &[*found], &[sum], 1e-12);
    }
}

#[test]
fn a_long_kernel_is_right_at_every_width() {
    (1..=17).for_each(|columns| check([29, columns]));
    [[1, 1], [1, 21], [1000, 1], [400, 223], [40, 1001]].into_iter().for_each(check);
}

/// A short kernel with one kind of operand and one kind of sum, since the mix decides how a tile is
/// walked. A `floor` cuts the arithmetic in two. All values are small halves, so every sum is exact.
fn check_walk(inputs: &[Array], kind: usize, sum: usize, is_cut: bool) {
    let shape @ [rows, columns] = inputs[0].shape();
    let ports = inputs.iter().map(|input| Port::hot(input.shape())).collect();
    let compiled = Function::<Error>::new(ports, &Execution::Compiled, move |x, device| {
        let picked = |term| {
            math::indices(&(0..rows).map(|row| switch(term, row)).collect::<Vec<_>>(), device)
        };
        let other = if kind == 1 { x[1].clone().select(0, picked(1)) } else { x[kind].clone() };
        let half = (x[0].clone() - other.clone()).abs() * 0.5;
        let y = if is_cut { half.floor() } else { half } * x[0].clone() + other;
        let summed = match sum {
            2 => y.clone().sum().reshape([1, 1]),
            3 => x[1].zeros_like().select_assign(0, picked(4), y.clone(), IndexingUpdateOp::Add),
            axis => y.clone().sum_dim(axis),
        };
        Ok(vec![y, summed])
    });
    let found = evaluate(&compiled.unwrap(), inputs);

    let [height, width] = inputs[kind].shape();
    let mut sums = vec![0.0; [columns, rows, 1, 3 * columns][sum]];
    let mut want = Vec::new();
    for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
        let row = if kind == 1 { switch(1, i) } else { i % height };
        let (x, other) = (inputs[0].at(i, j), inputs[kind].at(row, j % width));
        let half = (x - other).abs() * 0.5;
        let y = if is_cut { half.floor() } else { half } * x + other;
        sums[[j, i, 0, switch(4, i) * columns + j][sum]] += y;
        want.push(y);
    }
    want.extend(sums);
    close(format!("{shape:?}, operand {kind}, sum {sum}, cut {is_cut}"), &found, &want, 0.0);
}

#[test]
fn every_operand_and_sum_is_exact_in_every_shape_of_tile() {
    let small = [[1, 1], [1, 13], [13, 1], [7, 3], [300, 8], [5, 224], [3, 769]];
    // These have several blocks, unless their sums are too long.
    let large = [[70_001, 1], [1, 70_001], [301, 223], [233, 301], [70, 1001]];
    for shape @ [rows, columns] in small.into_iter().chain(large) {
        let mut stream = Key::new(columns as u64).stream();
        let inputs = [shape, [3, columns], [1, 1], [1, columns], [rows, 1], shape]
            .map(|shape| Array::from_fn(shape, |_, _| (20.0 * stream.normal()).round()));
        for (kind, sum) in (1..inputs.len()).flat_map(|kind| (0..4).map(move |sum| (kind, sum))) {
            [false, true].into_iter().for_each(|is_cut| check_walk(&inputs, kind, sum, is_cut));
        }
    }
}

#[test]
fn a_kernel_of_many_runs_keeps_their_order() {
    const STEPS: u32 = 1000;
    let chain = function(vec![Port::hot([3, 7])], &Execution::Compiled, |x, _| {
        let step =
            |last: Tensor<2>, k: u32| (x[0].clone() - last + (f64::from(k * k % 7) + 0.5)).floor();
        (0..STEPS).fold(x[0].clone().square(), step)
    });
    let x = Array::from_fn([3, 7], |row, column| (7 * row + column) as f64);
    let end = |x: &f64| (0..STEPS).fold(x * x, |last, k| x - last + f64::from(k * k % 7));
    let want: Vec<_> = x.values().iter().map(end).collect();
    assert_eq!(evaluate(&chain, &[x]), want);
}

#[test]
fn the_lanes_past_the_end_of_a_row_never_reach_a_sum() {
    for columns in 1..=17 {
        let ports = vec![Port::hot([5, columns]), Port::hot([1, columns])];
        // Those lanes would hold 0 / 0.
        let ratios = function(ports, &Execution::Compiled, |x, _| {
            (x[1].clone() / x[0].clone()).sum().reshape([1, 1])
        });
        let inputs = [Array::full([5, columns], 2.0), Array::full([1, columns], 6.0)];
        assert_eq!(evaluate(&ratios, &inputs), [15.0 * columns as f64]);
    }
}

#[test]
fn a_large_sum_of_constants_survives_a_change_of_a_slow_input() {
    let ports = vec![Port::hot([1, 100]), Port::slow(Array::scalar(1.0))];
    let scaled = function(ports, &Execution::Compiled, |x, device| {
        let counts = Array::from_fn([300, 100], |row, column| (row + column) as f64);
        counts.to_tensor(device).sum_dim(0) * x[1].clone() + x[0].clone()
    });
    let want: Vec<_> =
        (0..100).map(|column| f64::from(2 * (299 * 150 + 300 * column) + 1)).collect();
    assert_eq!(evaluate(&scaled, &[Array::full([1, 100], 1.0), Array::scalar(2.0)]), want);
}
