//! The compiler against op-by-op Burn and against finite differences.

use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor, TensorData, activation, s};
use rheplicant::{Array, Batch, Execution, Key, Stream, device, math};
use rheplicant_compile::{Error, Function, Linearity, Port, stage};

use crate::support::{close, refused};

pub type Body = fn(&[Tensor<2>], &Device) -> Tensor<2>;

pub fn function(ports: Vec<Port>, execution: &Execution, body: Body) -> Function<Error> {
    Function::new(ports, execution, move |inputs, device| Ok(vec![body(inputs, device)])).unwrap()
}

fn pick(stream: &mut Stream, count: usize) -> usize {
    (stream.uniform() * count as f64) as usize
}

fn indices(values: Vec<usize>, device: &Device) -> Tensor<1, Int> {
    let len = values.len();
    Tensor::from_data(
        TensorData::new(values.into_iter().map(|i| i as i64).collect(), [len]),
        device,
    )
}

/// Random tensor code over inputs of shapes T x N, T x 1, 1 x N, 1 x 1 and 3 x N. The same seed gives
/// the same code. Every value stays of order 1, so that finite differences are accurate.
pub fn random_code(seed: u64, inputs: &[Tensor<2>], device: &Device) -> Vec<Tensor<2>> {
    let mut stream = Key::new(seed).stream();
    let r = &mut stream;
    let ([rows, columns], table) = (inputs[0].dims(), inputs[4].clone());
    let switch = indices((0..rows).map(|_| pick(r, 3)).collect(), device);
    let mut pool = inputs[..4].to_vec();
    pool.extend([
        table.clone().select(0, switch.clone()),
        table.clone().cos().select(0, switch.clone()),
    ]);
    for _ in 0..3 + pick(r, 22) {
        let [a, b, c] = [(); 3].map(|()| {
            pool[pool.len() - 1 - pick(r, pool.len()).min(pick(r, 2 * pool.len()))].clone()
        });
        let (number, full) = (r.normal(), a.clone().expand([rows, columns]));
        pool.push(match pick(r, 30) {
            0 | 1 => (a + b) * 0.6,
            2 => a - b * 0.5,
            3..=5 => (a * b).tanh(),
            6 => a * b * c * 0.3,
            7 => a / (b.square() + 1.0),
            8 => -a * number + 0.3,
            9 => (a.clone() + a * 0.25).sin() * b.cos(),
            10 => (a.square() + 0.5).log() + (b.square() * -1.0).exp(),
            11 => (a.square() + 1.0).sqrt() - (b.square() + 0.1).log1p(),
            12 => a.clamp(-0.7, 0.9) * 2.0,
            13 => math::fill(a * 1.5, b.lower_elem(0.2), if number > 0.0 { 0.0 } else { number }),
            14 => full.mask_where(
                b.expand([rows, columns])
                    .greater_elem(0.1)
                    .bool_or(c.expand([rows, columns]).lower_elem(-0.8)),
                a.cos().expand([rows, columns]),
            ),
            15 => (a * b).mean_dim(pick(r, 2)),
            16 => math::divide(full.sum_dim(0), rows as f64) + b.mean().reshape([1, 1]),
            17 => full.select(0, indices((0..rows).map(|_| pick(r, rows)).collect(), device)),
            18 => full
                .select(1, indices((0..columns).map(|_| pick(r, columns)).collect(), device))
                .flip([0]),
            19 => {
                let sums = table.zeros_like().select_assign(
                    0,
                    switch.clone(),
                    full * b,
                    IndexingUpdateOp::Add,
                );
                math::divide(sums, rows as f64).select(0, switch.clone())
            }
            20 => Tensor::cat(vec![b.expand([rows, columns]), full], 0).narrow(
                0,
                pick(r, rows + 1),
                rows,
            ),
            21 => Tensor::cat(vec![full.clone(), full.sin()], 1).slice(s![.., ..;-2]),
            22 => {
                math::divide(full.matmul(table.clone().transpose()), columns as f64)
                    .matmul(table.clone())
                    * 0.3
            }
            23 => full.transpose().reshape([rows, columns]),
            24 => full.slice_assign(s![..1, ..], b.mean_dim(0).expand([1, columns])),
            25 => {
                let cube = full.unsqueeze_dim::<3>(1) * table.clone().unsqueeze_dim::<3>(0);
                cube.permute([2, 1, 0]).tanh().mean_dim(1).reshape([columns, rows]).transpose()
            }
            26 => activation::sigmoid(a * 3.0) + activation::relu(b) * 0.5,
            27 => math::expm1(a.tanh()) * 0.5 + math::softplus(b) * 0.3,
            28 => (a.square() + 1.0)
                .expand([rows, columns])
                .powf(b.tanh().expand([rows, columns]) * 0.5),
            _ => a.atan() + b.erf() - c.abs() * 0.3,
        });
    }
    let last: Vec<_> = pool.into_iter().rev().take(3).collect();
    let loss =
        last.iter().map(|x| (x.clone().square() + x.clone()).mean()).reduce(|a, b| a + b).unwrap();
    [vec![loss.reshape([1, 1])], last].concat()
}

pub fn random_inputs([rows, columns]: [usize; 2], stream: &mut Stream) -> Vec<Array> {
    [[rows, columns], [rows, 1], [1, columns], [1, 1], [3, columns]]
        .map(|shape| Array::from_fn(shape, |_, _| stream.normal()))
        .into()
}

/// Evaluates with `values` for all inputs, whether they are slow or hot.
pub fn evaluate(function: &Function<Error>, values: &[Array]) -> Vec<f64> {
    let mut runner = function.runner();
    let hot: Vec<_> = values
        .iter()
        .enumerate()
        .filter(|(index, value)| runner.set(*index, (*value).clone()).is_err())
        .collect();
    let hot: Vec<_> = hot.iter().map(|(_, value)| value.values()).collect();
    // The second call reuses the cached work and the buffers of the first.
    let [first, second]: [Vec<f64>; 2] = [(); 2].map(|()| {
        runner.evaluate(&hot).unwrap().into_iter().flat_map(Array::into_values).collect()
    });
    close("the second call", &second, &first, 0.0);
    first
}

fn check_random_program(seed: u64, shape: [usize; 2]) {
    let mut stream = Key::new(seed).child(1).stream();
    let (point, direction) = (random_inputs(shape, &mut stream), random_inputs(shape, &mut stream));
    let port = |value: &Array| {
        if stream.uniform() < 0.4 {
            Port::slow(value.map(|_| 0.5))
        } else {
            Port::hot(value.shape())
        }
    };
    let (ports, all) = (point.iter().map(port).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
    let [compiled, plain] =
        [Execution::Compiled, Execution::OpByOp(device::cpu())].map(|execution| {
            Function::<Error>::new(ports.clone(), &execution, move |x, device| {
                Ok(random_code(seed, x, device))
            })
            .unwrap()
        });
    let name = format!("seed {seed} on {shape:?}");
    assert_eq!(compiled.fallback(), None, "{name}");
    close(&name, &evaluate(&compiled, &point), &evaluate(&plain, &point), 1e-11);
    let gradient = compiled.gradient(&all).unwrap();
    let found = evaluate(&gradient, &point);
    // Burn's own `mean` and `erf` round their gradients through float32.
    close(
        format!("{name}, gradient"),
        &found,
        &evaluate(&plain.gradient(&all).unwrap(), &point),
        1e-6,
    );

    let slope: f64 =
        found[1..].iter().zip(direction.iter().flat_map(Array::values)).map(|(g, v)| g * v).sum();
    let pushed =
        evaluate(&compiled.pushforward(&all).unwrap(), &[&point[..], &direction].concat())[0];
    assert!(
        (pushed - slope).abs() < 1e-10 * (1.0 + slope.abs()),
        "{name}: J v is {pushed}, and the gradient gives {slope}"
    );
    let along = |step: f64| {
        let moved = point
            .iter()
            .zip(&direction)
            .map(|(x, v)| Array::from_fn(x.shape(), |i, j| x.at(i, j) + step * v.at(i, j)));
        evaluate(&plain, &moved.collect::<Vec<_>>())[0]
    };
    // A step may cross a jump, so one of several has to agree.
    let agrees = |step: f64| {
        ((along(step) - along(-step)) / (2.0 * step) - slope).abs()
            < 2e-6 * (1.0 + slope.abs() + found[0].abs())
    };
    assert!(
        [1e-6, 1e-7, 1e-8, 1e-9].into_iter().any(agrees),
        "{name}: finite differences disagree with {slope}"
    );
}

#[test]
fn random_programs_agree_with_burn_and_with_finite_differences() {
    let shapes = [[5, 4], [1, 9], [7, 1], [1, 1], [3, 3], [70, 13], [6, 70], [2, 600], [600, 2]];
    for seed in 0..450 {
        check_random_program(seed, shapes[seed as usize % shapes.len()]);
    }
}

#[test]
fn large_random_programs_agree_too() {
    for seed in 0..12 {
        check_random_program(1000 + seed, [[300, 257], [9000, 7], [3, 30_000]][seed as usize % 3]);
    }
}

#[test]
fn the_thread_count_never_changes_a_bit() {
    for seed in 0..4 {
        let point = random_inputs([700, 333], &mut Key::new(seed).stream());
        let ports = point.iter().map(|value| Port::hot(value.shape())).collect();
        let function = Function::<Error>::new(ports, &Execution::Compiled, move |x, device| {
            Ok(random_code(seed, x, device))
        })
        .unwrap();
        let gradient = function.gradient(&[0, 1, 2, 3, 4]).unwrap();
        let [one, many] = [1, 5].map(|count| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(count)
                .build()
                .unwrap()
                .install(|| evaluate(&gradient, &point))
        });
        assert!(one == many);
    }
}

/// The answers are those of the system's maths library and of `libm`.
pub fn check_elementary_functions(execution: &Execution) {
    use std::f64::consts::{FRAC_PI_2, PI};
    let mut stream = Key::new(0).stream();
    // The last is the float64 nearest to a multiple of pi / 2. glibc misses its cosine by 8 ulp.
    let edges = [
        0.0,
        0.5,
        1.0,
        1.5,
        2.0,
        2.5,
        3.0,
        5e-324,
        1e-310,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
        709.7,
        710.0,
        710.4,
        745.0,
        746.0,
        1e9,
        1e22,
        PI,
        6381956970095103.0 * 2f64.powi(797),
    ];
    let edges: Vec<f64> = edges.into_iter().flat_map(|x| [x, -x]).collect();
    let mut pair = |i: usize| {
        let (normal, uniform) = (stream.normal(), stream.uniform());
        let x = match i % 6 {
            0 => 3.0 * normal,
            1 => normal * 10f64.powf(40.0 * uniform - 28.0),
            2 => f64::from_bits((uniform * 2f64.powi(63)) as u64 ^ i as u64).copysign(normal),
            3 => 1.0 + normal * 10f64.powf(-12.0 * uniform),
            4 => (normal * 10f64.powf(9.0 * uniform)).round() * FRAC_PI_2,
            _ => 1500.0 * uniform - 750.0,
        };
        // Exponents that take a power across its whole range, and whole ones.
        let y = (1500.0 * stream.uniform() - 750.0) / x.abs().ln();
        [x, [y, y.round(), 3.0 * stream.normal()][i / 6 % 3]]
    };
    let corners = edges.iter().flat_map(|&x| edges.iter().map(move |&y| [x, y]));
    let pairs: Vec<_> = corners.chain((0..90_000).map(&mut pair)).collect();
    let inputs = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>());
    macro_rules! cases {
        ($($name:ident $exact:expr),*; $($binary:ident)*) => {
            [$((stringify!($name), (|x, _| x[0].clone().$name()) as Body, (|x, _| $exact(x)) as fn(f64, f64) -> f64),)*
            $((stringify!($binary), |x, _| x[0].clone().$binary(x[1].clone()), f64::$binary),)*]
        };
    }
    let cases = cases![exp f64::exp, log f64::ln, log1p f64::ln_1p, sqrt f64::sqrt, erf libm::erf, sin libm::sin, cos libm::cos, tan libm::tan, sinh f64::sinh, cosh f64::cosh, tanh f64::tanh, asin f64::asin, acos f64::acos, atan f64::atan, asinh libm::asinh, acosh |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, atanh libm::atanh, floor f64::floor, ceil f64::ceil, trunc f64::trunc, round f64::round_ties_even; powf atan2];
    let mut faults = Vec::new();
    for (name, body, exact) in cases {
        let function = function(vec![Port::hot([1, pairs.len()]); 2], execution, body);
        assert_eq!(function.fallback(), None);
        let got = function.runner().evaluate(&[&inputs[0], &inputs[1]]).unwrap();
        let error = |(&[x, y], &got): (&[f64; 2], &f64)| {
            let want = exact(x, y);
            let ulps = (got - want).abs() / (want.abs().next_up() - want.abs());
            let same = got == want || (got.is_nan() && want.is_nan());
            (if same { 0.0 } else { ulps.min(f64::MAX) }, [x, y, got, want])
        };
        let (ulps, [x, y, got, want]) = pairs
            .iter()
            .zip(got[0].values())
            .map(error)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap();
        println!("{name}: {ulps} ulp");
        faults
            .extend((ulps > 4.0).then(|| format!("{name}({x:e}, {y:e}) is {got:e}, not {want:e}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn elementary_functions_are_good_to_four_ulp_everywhere() {
    check_elementary_functions(&Execution::Compiled);
}

#[test]
fn a_batch_equals_its_rows_and_iterates() {
    let body: Body = |x, _| x[0].clone().flip([1]) * x[1].clone() + 1.0;
    let ports = vec![Port::hot([1, 2]), Port::slow(Array::scalar(0.0))];
    let mut runner = function(ports, &Execution::Compiled, body).runner();
    let rows = [Batch::from(Array::from_fn([7, 2], |i, j| (2 * i + j) as f64))];
    assert_eq!(runner.map(&rows).unwrap()[0].read().unwrap(), Array::full([7, 2], 1.0));
    runner.set(1, Array::scalar(2.0)).unwrap();
    let want = Array::from_fn([7, 2], |i, j| (8 * (2 * i + 1 - j) + 7) as f64);
    assert_eq!(runner.iterate(&rows, 3).unwrap()[0].read().unwrap(), want);
    refused(runner.map(&[Array::full([7, 3], 0.0).into()]), &["widths [2]"]);
    let total =
        function(vec![Port::hot([1, 2])], &Execution::Compiled, |x, _| x[0].clone().sum_dim(1));
    refused(total.runner().iterate(&rows, 2), &["return what it takes"]);
}

#[test]
fn normal_draws_invert_the_error_function_into_the_tails() {
    let (key, shape, cpu) = (Key::new(9), [500, 800], device::cpu());
    let mass = ((key.normal(shape, &cpu) * std::f64::consts::FRAC_1_SQRT_2).erf() + 1.0) * 0.5;
    let [mass, uniform] =
        [mass, key.uniform(shape, &cpu)].map(|tensor| Array::from_tensor(tensor).unwrap());
    close("quantiles", mass.values(), uniform.values(), 1e-15);
    assert!(uniform.values().iter().any(|&u| u < 1e-5));
}

/// Such sums are reduced to sufficient statistics, which must keep a small residual under a large
/// signal, and keep out a NaN that only masked cells read.
#[test]
fn squared_residuals_of_a_table_keep_their_accuracy() {
    let body: Body = |x, device| {
        let (mut stream, rows) = (Key::new(1).stream(), 900);
        let gain = Array::from_fn([rows, 1], |_, _| 1.0 + 0.1 * stream.normal());
        let data =
            Array::from_fn([rows, 2], |t, _| gain.at(t, 0) * 5000.0 + 1e-3 * stream.normal())
                .to_tensor(device);
        let masked =
            Array::from_fn([rows, 2], |t, n| f64::from((t % 3, n) == (2, 1) || t % 7 == 0))
                .to_tensor(device)
                .greater_elem(0.5);
        let model = x[0].clone().select(0, indices((0..rows).map(|t| t % 3).collect(), device))
            * gain.to_tensor(device);
        ((data - model).mask_fill(masked, 0.0) * Array::row([1e3, 2e3]).to_tensor(device))
            .square()
            .sum()
            .reshape([1, 1])
    };
    let table =
        Array::from_fn(
            [3, 2],
            |k, n| if (k, n) == (2, 1) { f64::NAN } else { 5000.0 + 1e-4 * k as f64 },
        );
    let [fast, plain] = [Execution::Compiled, Execution::OpByOp(device::cpu())].map(|execution| {
        evaluate(
            &function(vec![Port::hot([3, 2])], &execution, body).gradient(&[0]).unwrap(),
            std::slice::from_ref(&table),
        )
    });
    close("value", &fast[..1], &plain[..1], 1e-9);
    close("gradient", &fast[1..], &plain[1..], 1e-7);
}

#[test]
fn clamps_pass_nan_on_and_unchosen_branches_do_not() {
    let body: Body = |x, _| {
        x[0].clone().clamp(-1.0, 1.0)
            + x[0].clone().log().mask_fill(x[0].clone().lower_elem(0.0), 7.0)
    };
    let x: Vec<_> = [f64::NAN, -3.0, 1.0].repeat(7);
    let got = function(vec![Port::hot([1, x.len()])], &Execution::Compiled, body)
        .runner()
        .evaluate(&[&x])
        .unwrap();
    close("clamp", got[0].values(), &[f64::NAN, 6.0, 1.0].repeat(7), 0.0);
}

#[test]
fn what_cannot_be_compiled_still_runs_and_is_named() {
    let cases: [(Body, &str, [f64; 4]); 2] = [
        (
            |x, _| stage("drift", || x[0].clone().cumsum(1)).unwrap().sum_dim(1),
            "`drift` uses the tensor operation CumSum",
            [10.0, 3.0, 2.0, 1.0],
        ),
        (
            |x, _| x[0].clone().sum_dim(1) * x[0].clone().max().into_scalar::<f64>(),
            "",
            [18.0, 3.0, 3.0, 3.0],
        ),
    ];
    for (body, reason, want) in cases {
        let function = function(vec![Port::hot([1, 3])], &Execution::Compiled, body);
        assert!(function.fallback().unwrap().contains(reason));
        close(
            reason,
            &evaluate(&function.gradient(&[0]).unwrap(), &[Array::row([1.0, 2.0, 3.0])]),
            &want,
            1e-15,
        );
    }
}

#[test]
fn linearity_is_read_from_the_program() {
    let ports = || vec![Port::hot([1, 2]); 2];
    let product = function(ports(), &Execution::Compiled, |x, _| {
        (x[0].clone() * x[1].clone().exp() + 1.0).clamp(-9.0, 9.0)
    });
    assert_eq!(
        [&[0][..], &[1], &[0, 1], &[]].map(|inputs| product.linearity(0, inputs).unwrap()),
        [Linearity::Clamped, Linearity::Nonlinear, Linearity::Nonlinear, Linearity::Constant]
    );
    assert_eq!(product.unclamped(&[0]).linearity(0, &[0]), Some(Linearity::Affine));
    assert_eq!(
        evaluate(&product.unclamped(&[0]), &[[100.0, 1.0].into(), [0.0, 0.0].into()]),
        [101.0, 2.0]
    );
    let leaky =
        function(ports(), &Execution::Compiled, |x, _| activation::leaky_relu(x[0].clone(), 0.1));
    assert_eq!(leaky.linearity(0, &[0]), Some(Linearity::Nonlinear));
}

#[test]
fn calls_that_do_not_fit_are_refused() {
    let function = function(vec![Port::hot([1, 2]); 2], &Execution::Compiled, |x, _| {
        x[0].clone() + x[1].clone()
    });
    refused(function.runner().evaluate(&[&[1.0; 3]]), &["[4, 2]"]);
    refused(function.runner().evaluate(&[&[1.0; 3], &[1.0]]), &["whole arrays"]);
    refused(function.runner().set(0, Array::scalar(1.0)), &["slow input 0"]);
    refused(function.gradient(&[0]), &["one number"]);
    let mismatch = Function::<Error>::new(
        vec![Port::hot([1, 2]), Port::hot([1, 3])],
        &Execution::Compiled,
        |x, _| Ok(vec![x[0].clone() + x[1].clone()]),
    );
    refused(mismatch, &["a tensor operation failed"]);
}
