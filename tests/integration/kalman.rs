//! The Kalman filter, smoother and gradient against the dense Gaussian that they stand for.

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};
use rheplicant::Key;
use rheplicant_infer::kalman::{Derivatives, Kalman, StateSpace};

use crate::support::*;

/// Every number of a model: the start, each move's `A` and `Q`, and each observation.
#[derive(Clone)]
struct Random {
    n: usize,
    mean: Vec<f64>,
    /// The first is the start's covariance, and has no `A`.
    moves: Vec<[Vec<f64>; 2]>,
    seen: Vec<Vec<(Vec<f64>, f64, f64)>>,
}

impl Random {
    fn new(seed: u64) -> Self {
        let (n, mut stream) = (1 + seed as usize % 4, Key::new(seed).stream());
        let mut normals = |len: usize| (0..len).map(|_| stream.normal()).collect::<Vec<_>>();
        let mut moves = Vec::new();
        for _ in 0..6 {
            // Of rank one, so that a smoother could not invert it.
            let root = normals(n);
            moves.push([normals(n * n), (0..n * n).map(|i| root[i / n] * root[i % n]).collect()]);
        }
        let mut one = |_| (normals(n), normals(1)[0], 0.1 + normals(1)[0].abs());
        let seen = [1, 0, 3, 1, 2, 0].map(|count| (0..count).map(&mut one).collect()).into();
        Self { n, mean: normals(n), moves, seen }
    }

    /// The log-likelihood, and the mean and covariance of all states together given the values.
    fn dense(&self) -> (f64, Mat<f64>, Mat<f64>) {
        let (n, size) = (self.n, self.n * self.moves.len());
        let entry = |which: usize, i: usize, j: usize| self.moves[i / n][which][i % n * n + j % n];
        let links = Mat::from_fn(size, size, |i, j| match i / n == j / n + 1 {
            true => -entry(0, i, j),
            false => f64::from(i == j),
        });
        let mut spread = Mat::<f64>::identity(size, size);
        links.solve_lower_triangular_in_place(spread.as_mut());
        let q = Mat::from_fn(size, size, |i, j| if i / n == j / n { entry(1, i, j) } else { 0.0 });
        let mean = &spread * Mat::from_fn(size, 1, |i, _| self.mean.get(i).copied().unwrap_or(0.0));
        let prior = &spread * q * spread.transpose();
        let seen = self.seen.iter().enumerate();
        let seen: Vec<_> = seen.flat_map(|(t, all)| all.iter().map(move |one| (t, one))).collect();
        let h = Mat::from_fn(seen.len(), size, |i, j| {
            f64::from(seen[i].0 == j / n) * seen[i].1.0[j % n]
        });
        let noise = Mat::from_fn(seen.len(), seen.len(), |i, j| f64::from(i == j) * seen[i].1.2);
        let r = Mat::from_fn(seen.len(), 1, |i, _| seen[i].1.1) - &h * &mean;
        let (cross, c) =
            (&h * &prior, (&h * &prior * h.transpose() + noise).llt(Side::Lower).unwrap());
        let log_det: f64 =
            (0..seen.len()).map(|i| (std::f64::consts::TAU * c.L()[(i, i)].powi(2)).ln()).sum();
        let log_likelihood = -0.5 * ((r.transpose() * c.solve(&r))[(0, 0)] + log_det);
        let gain = c.solve(&cross);
        (log_likelihood, mean + gain.transpose() * r, prior - gain.transpose() * cross)
    }
}

impl StateSpace for Random {
    fn dim(&self) -> usize {
        self.n
    }

    fn steps(&self) -> usize {
        self.moves.len()
    }

    fn start(&self, mean: &mut [f64], covariance: &mut [f64]) {
        mean.copy_from_slice(&self.mean);
        covariance.copy_from_slice(&self.moves[0][1]);
    }

    fn transition(&self, step: usize, a: &mut [f64], q: &mut [f64]) {
        a.copy_from_slice(&self.moves[step][0]);
        q.copy_from_slice(&self.moves[step][1]);
    }

    fn count(&self, step: usize) -> usize {
        self.seen[step].len()
    }

    fn observation(&self, step: usize, index: usize, row: &mut [f64]) -> (f64, f64) {
        let (own, value, variance) = &self.seen[step][index];
        row.copy_from_slice(own);
        (*value, *variance)
    }
}

/// Each derivative goes where the model keeps the number that it is by.
impl Derivatives for Random {
    fn observation(&mut self, step: usize, index: usize, by_value: f64, by_variance: f64) {
        (self.seen[step][index].1, self.seen[step][index].2) = (by_value, by_variance);
    }

    fn transition(&mut self, step: usize, _: &[f64], by_a: &[f64], by_q: &[f64]) {
        self.moves[step] = [by_a.into(), by_q.into()];
    }

    fn start(&mut self, by_mean: &[f64], by_covariance: &[f64]) {
        (self.mean, self.moves[0][1]) = (by_mean.into(), by_covariance.into());
    }
}

#[test]
fn the_filter_and_smoother_match_dense_algebra() {
    let mut kalman = Kalman::default();
    for model in (0..24).map(Random::new) {
        let ((log_likelihood, mean, covariance), n, mut steps) = (model.dense(), model.n, 0);
        let smoothed = kalman.smooth(&model, |step, own_mean, own_covariance| {
            let at = step * n;
            let want: Vec<_> = (0..n * n).map(|i| covariance[(at + i / n, at + i % n)]).collect();
            close("mean", own_mean, &mean.col_as_slice(0)[at..][..n], 1e-8);
            close("covariance", own_covariance, &want, 1e-8);
            steps += 1;
        });
        assert_eq!(steps, model.steps());
        close("evidence", &[kalman.filter(&model), smoothed], &[log_likelihood; 2], 1e-10);
    }
}

#[test]
fn the_gradient_matches_differences() {
    let places: [fn(&mut Random) -> &mut f64; 7] = [
        |model| &mut model.mean[0],
        |model| &mut model.moves[0][1][0],
        |model| &mut model.moves[2][0][model.n - 1],
        |model| &mut model.moves[3][1][model.n * model.n - 1],
        |model| &mut model.seen[2][1].1,
        |model| &mut model.seen[2][1].2,
        |model| &mut model.seen[0][0].2,
    ];
    for model in (0..12).map(Random::new) {
        let mut gradient = model.clone();
        Kalman::default().gradient(&model, &mut gradient);
        let difference = |place: fn(&mut Random) -> &mut f64| {
            let [ahead, behind] = [1e-6, -1e-6].map(|step| {
                let mut moved = model.clone();
                *place(&mut moved) += step;
                Kalman::default().filter(&moved)
            });
            (ahead - behind) / 2e-6
        };
        close(
            "gradient",
            &places.map(|place| *place(&mut gradient)),
            &places.map(difference),
            1e-6,
        );
    }
}

#[test]
fn precise_data_under_a_wide_prior_keep_their_digits() {
    let (wide, noise) = (1e12, 1e-8);
    let seen = [3000.0, 3000.0002].map(|value| vec![(vec![1.0], value, noise)]).into();
    let moves = vec![[vec![], vec![wide]], [vec![1.0], vec![0.0]]];
    Kalman::default().smooth(
        &Random { n: 1, mean: vec![0.0], moves, seen },
        |_, mean, variance| {
            close("mean", mean, &[3000.0001], 1e-14);
            close("variance", variance, &[noise / 2.0], 1e-9);
        },
    );
}
