//! A model's posterior with its likelihood tempered, and any score prior blurred.

use rheplicant::slices::{add_scaled, dot, largest};
use rheplicant::{Field, Key};
use rheplicant_compile::Port;

use crate::linear::Jacobian;
use crate::nuts::{Frame, Origin};
use crate::target::{Point, no_start, value_and_gradient};
use crate::{
    Descent, Driver, Evaluator, Factor, Function, Map, Model, Optimum, Result, Runner, Target,
};

/// The final blur, over the posterior's narrowest standard deviation.
const SHARPEST: f64 = 0.1;
const PROBES: usize = 8;
const POWER_STEPS: usize = 30;
/// The most times that Adam's rate is halved.
const ROUNDS: i32 = 60;

#[derive(Clone, Copy)]
pub(super) struct Level {
    /// It multiplies the log-likelihood.
    pub weight: f64,
    /// The sd of the noise that blurs a score prior, in standard coordinates.
    pub blur: f64,
    /// It divides the whole log density.
    pub temperature: f64,
}

impl Level {
    pub fn cold(blur: f64) -> Self {
        Self { weight: 1.0, blur, temperature: 1.0 }
    }
}

pub(crate) struct Tempering<'a> {
    pub model: &'a Model,
    /// From standard coordinates and a weight, to all of the log density that has a value, and its
    /// gradient.
    valued: Function,
    /// From standard coordinates and a blur, to the rest of the gradient.
    score: Option<Function>,
}

impl<'a> Tempering<'a> {
    pub fn new(model: &'a Model) -> Result<Self> {
        let number = || vec![Port::hot([1, 1])];
        let valued = model.joint.function(number(), |joint, inputs, device| {
            let (space, weight) = (&joint.space, Field::from(inputs[inputs.len() - 1].clone()));
            let values = space.physical(inputs)?;
            let prior =
                space.standard_log_prior(inputs)? + space.penalties(inputs, &values, true)?;
            Ok(vec![joint.data_terms(&values, device)? * weight + prior])
        })?;
        let score = || {
            model.joint.function(number(), |joint, inputs, _| {
                joint.space.scores(inputs, &inputs[inputs.len() - 1].clone().into())
            })
        };
        let score = model.scored().map(|_| score()).transpose()?;
        Ok(Self { model, valued: valued.gradient(&model.all())?, score })
    }

    pub(super) fn at(&self, level: Level) -> Tempered {
        let score = self.score.as_ref().map(Function::runner);
        Tempered { level, valued: self.valued.runner(), score, pull: vec![0.0; self.model.dim()] }
    }

    /// Refuses a start at which the density or a score is not finite.
    pub fn check_start(&self) -> Result<Point> {
        let start = Point::new(&mut self.at(Level::cold(1.0)), self.model.start())?;
        if start.value.is_finite() { Ok(start) } else { Err(no_start(self.model, &start.x)) }
    }

    /// A square root of the Fisher information at `point`, if one is affordable.
    pub(super) fn curvature(&self, point: &[f64]) -> Result<Option<Factor>> {
        self.model.evaluator()?.curvature(point)
    }

    /// Coordinates about `point` in which the posterior is roughly white, given that curvature.
    pub(super) fn origin(&self, point: &[f64], curvature: Option<&Factor>, weight: f64) -> Origin {
        let ridge: Vec<_> = self.model.prior_precision().iter().map(|own| own / weight).collect();
        Origin::at(point.to_vec(), curvature.map(|factor| factor.with_ridge(&ridge)))
    }

    /// The mean over the data of the squared norm of the misfit's gradient.
    pub(super) fn row_norm(&self, point: &[f64]) -> Result<f64> {
        let (model, all) = (self.model, self.model.all());
        let mut jacobian = Jacobian::new(model, &model.misfit()?.pushforward(&all)?, &all);
        jacobian.move_to(point, model.precision(&model.physical_flat(point)?)?)?;
        let (mut stream, mut probe, mut sum) = (Key::new(0).stream(), point.to_vec(), 0.0);
        for _ in 0..PROBES {
            probe.fill_with(|| stream.normal().signum());
            let image = jacobian.apply(&probe)?;
            sum += dot(&image, &image);
        }
        Ok(sum / (PROBES * model.n_data().max(1)) as f64)
    }

    /// A blur that leaves the posterior about `point` as it is, or zero if no prior is blurred.
    pub(super) fn final_blur(&self, point: &[f64]) -> Result<f64> {
        // The blur itself limits the curvature that can be seen, so it takes two looks.
        let look = |blur: f64, _| {
            let curvature = top_curvature(&mut self.at(Level::cold(blur)), point)?;
            Ok(blur.min(SHARPEST / curvature.sqrt()))
        };
        if self.score.is_some() { (0..2).try_fold(SHARPEST, look) } else { Ok(0.0) }
    }

    /// The peak of the density of the standard coordinates.
    pub(super) fn peak(&self, map: &Map, driver: &Driver) -> Result<Vec<f64>> {
        Ok(map.search(self.model, Some(self.model), driver)?.swap_remove(0).point)
    }

    /// A score has no value for a line search, so Adam climbs, at a rate and a blur that fall.
    pub fn climb(&self, map: &Map, driver: &Driver) -> Result<Optimum> {
        let (mut point, mut first_rate, mut distance) = (self.check_start()?.x, None, f64::NAN);
        driver.begin("optimising", ROUNDS as usize);
        for fall in (0..ROUNDS).map(|round| 0.7f64.powi(round)) {
            let origin = self.origin(&point, self.curvature(&point)?.as_ref(), 1.0);
            let least = self.final_blur(&point)?;
            let mut tempered = self.at(Level::cold(least.max(fall * fall)));
            let frame = &mut Frame::new(&mut tempered, &origin);
            let start = Point::new(frame, vec![0.0; point.len()])?;
            let rate = fall * *first_rate.get_or_insert((largest(&start.gradient) / 50.0).max(0.1));
            let descent = Descent { rate, steps: 200, clip: None, patience: None, ..map.descent };
            let end = descent.climb(frame, start)?.0;
            driver.advance();
            if end.value.is_finite() {
                origin.locate(&end.x, &mut point);
                distance = dot(&end.gradient, &end.gradient).sqrt();
            }
            if distance <= map.tolerance && fall * fall <= least {
                break;
            }
        }
        let converged = distance <= map.tolerance;
        Ok(Optimum { point, log_density: 0.0, distance, converged, factor: None })
    }
}

/// The greatest curvature of minus the log density at `point`, by power iteration.
pub(super) fn top_curvature(evaluator: &mut dyn Evaluator, point: &[f64]) -> Result<f64> {
    let (centre, mut direction) = (Point::new(evaluator, point.to_vec())?, point.to_vec());
    Key::new(0).stream().fill_normal(&mut direction);
    let mut curvature: f64 = 1e4;
    for _ in 0..POWER_STEPS {
        let (step, norm) = (0.01 / curvature.max(1.0).sqrt(), dot(&direction, &direction).sqrt());
        direction = centre.moved(evaluator, &direction, step / norm)?.gradient;
        add_scaled(&mut direction, -1.0, &centre.gradient);
        match dot(&direction, &direction).sqrt() / step {
            found if found > 0.0 && found.is_finite() => curvature = found,
            _ => break,
        }
    }
    Ok(curvature)
}

/// One thread's view of a level. Its value leaves out the score priors, and its gradient does not.
pub(super) struct Tempered {
    level: Level,
    valued: Runner,
    score: Option<Runner>,
    pull: Vec<f64>,
}

impl Tempered {
    /// How much the score priors add to the log density between two points in the coordinates of
    /// `origin`, by Simpson's rule along the chord.
    pub fn rise(&mut self, origin: &Origin, [from, to]: [&[f64]; 2]) -> Result<f64> {
        let Some(score) = &mut self.score else { return Ok(0.0) };
        let (mut point, mut chord, mut sum) = (from.to_vec(), to.to_vec(), 0.0);
        origin.locate(from, &mut point);
        origin.locate(to, &mut chord);
        add_scaled(&mut chord, -1.0, &point);
        for weight in [1.0, 4.0, 1.0] {
            score.run(&[&point, &[self.level.blur]], &mut [&mut self.pull])?;
            sum += weight * dot(&self.pull, &chord);
            add_scaled(&mut point, 0.5, &chord);
        }
        Ok(sum / (6.0 * self.level.temperature))
    }
}

impl Evaluator for Tempered {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let Level { weight, blur, temperature } = self.level;
        let value = value_and_gradient(&mut self.valued, &[point, &[weight]], gradient)?;
        if let Some(score) = &mut self.score {
            score.run(&[point, &[blur]], &mut [&mut self.pull])?;
            add_scaled(gradient, 1.0, &self.pull);
        }
        if temperature != 1.0 {
            gradient.iter_mut().for_each(|slope| *slope /= temperature);
        }
        Ok(value / temperature)
    }
}
