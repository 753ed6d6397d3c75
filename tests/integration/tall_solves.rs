//! Linear blocks on grids large enough that a program of their own factorises them.

use rheplicant::{Array, Field, Key, Mask, State};
use rheplicant_infer::{Cg, Latent, Model, NoiseModel, Prior, Values};

use crate::support::{Level, close, executions, grid};

const SHAPE: [usize; 2] = [512, 260];

/// The model is `level[n] + tilt * slope[t]`, or its transpose, under flags that empty line 3. The
/// covariance of such an arrow has a closed form.
#[test]
fn a_tall_block_has_the_closed_form_widths_along_either_axis() {
    for (execution, axis) in executions().into_iter().flat_map(|e| [(e.clone(), 0), (e, 1)]) {
        let (lines, state) = (SHAPE[axis], State::new(&grid(SHAPE[0], SHAPE[1])));
        let slopes = Array::from_fn(SHAPE, |t, n| 1.0 + (0.37 * [n, t][axis] as f64).sin());
        let flagged = move |t: usize, n: usize| [t, n][axis] == 3 || (t + 2 * n).is_multiple_of(7);
        let zeros = vec![0.0; lines];
        let level = if axis == 0 { Field::per_sample(zeros) } else { Field::per_channel(zeros) };
        let (pattern, mut stream) = (Field::per_cell(slopes.clone()), Key::new(1).stream());
        let model = Model::builder(Level::new(Array::full(SHAPE, 0.0)), &state)
            .execution(execution)
            .observe(
                Array::from_fn(SHAPE, |_, _| stream.normal()),
                NoiseModel::homoscedastic(1.0).flagged(Mask::from_fn(SHAPE, flagged)),
            )
            .latent("lines", Latent::from(Prior::normal(0.0, 1.0)).init(level.to_array().unwrap()))
            .latent("tilt", Prior::normal(0.0, 1.0))
            .bind_with(["lines", "tilt"], ["level"], move |x| Ok(vec![&x[0] + &x[1] * &pattern]))
            .build()
            .unwrap();
        let gaussian = model
            .linear_block(&["lines", "tilt"])
            .unwrap()
            .solve(&Values::new(), &Cg::default())
            .unwrap();

        let (mut diagonal, mut border, mut corner) = (vec![1.0; lines], vec![0.0; lines], 1.0);
        for (t, n) in (0..SHAPE[0])
            .flat_map(|t| (0..SHAPE[1]).map(move |n| (t, n)))
            .filter(|&(t, n)| !flagged(t, n))
        {
            diagonal[[t, n][axis]] += 1.0;
            border[[t, n][axis]] += slopes.at(t, n);
            corner += slopes.at(t, n).powi(2);
        }
        let tilt =
            (corner - border.iter().zip(&diagonal).map(|(b, d)| b * b / d).sum::<f64>()).recip();
        let widths: Vec<_> = border
            .iter()
            .zip(&diagonal)
            .map(|(b, d)| (1.0 / d + tilt * (b / d).powi(2)).sqrt())
            .collect();
        let sd = gaussian.sd().unwrap().unwrap();
        close("lines", sd["lines"].values(), &widths, 1e-9);
        close("tilt", sd["tilt"].values(), &[tilt.sqrt()], 1e-9);
        assert!(gaussian.iterations <= 2);
    }
}

/// Each value also reaches the next channel, so merging the columns would give wrong widths.
#[test]
fn a_tall_block_that_is_not_local_is_noticed() {
    let (shape, state) = ([1 << 16, 2], State::new(&grid(1 << 16, 2)));
    let model = Model::builder(Level::new(Array::full(shape, 0.0)), &state)
        .observe(Array::full(shape, 1.0), NoiseModel::homoscedastic(256.0))
        .latent("pair", Latent::from(Prior::normal(0.0, 1.0)).init(Array::row([0.0; 2])))
        .bind_with(["pair"], ["level"], move |x| Ok(vec![(&x[0] + x[0].element(0)).expand(shape)]))
        .build()
        .unwrap();
    let gaussian =
        model.linear_block(&["pair"]).unwrap().solve(&Values::new(), &Cg::default()).unwrap();
    // The precision is [[6, 1], [1, 2]].
    close(
        "covariance",
        gaussian.covariance().unwrap().unwrap().values(),
        &[2.0, -1.0, -1.0, 6.0].map(|x| x / 11.0),
        1e-12,
    );
}
