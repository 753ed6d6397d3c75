//! Priors on a whole latent, written outside the library.

use rheplicant::{Array, Expr, Field, Key, Result, Shape, State, var};
use rheplicant_infer::{
    Auto, Exact, FieldPrior, Latent, Model, ModelBuilder, NoiseModel, Prior, Target, Values,
};

use crate::support::*;

/// Two steps of a random walk, either whitened or as a penalty.
#[derive(Debug)]
struct Walk {
    step: Expr,
    is_penalty: bool,
}

fn matrix(values: [f64; 4]) -> Field {
    Array::new([2, 2], values.into()).unwrap().into()
}

impl FieldPrior for Walk {
    fn shape(&self) -> Shape {
        [1, 2]
    }

    fn args(&self) -> Vec<Expr> {
        vec![self.step.clone()]
    }

    fn colour(&self, standard: &Field, args: &[Field]) -> Result<Field> {
        Ok(standard.matmul(&matrix([1.0, 1.0, 0.0, 1.0])) * &args[0])
    }

    fn whiten(&self, field: &Field, args: &[Field]) -> Result<Field> {
        Ok(field.matmul(&matrix([1.0, -1.0, 0.0, 1.0])) / &args[0])
    }

    fn log_det(&self, _: &Field, args: &[Field]) -> Result<Field> {
        Ok(args[0].ln() * 2.0)
    }

    fn is_penalty(&self) -> bool {
        self.is_penalty
    }

    fn penalty(&self, field: &Field, args: &[Field]) -> Result<Field> {
        Ok(self.whiten(field, args)?.square() * 0.5 + args[0].ln())
    }
}

fn builder() -> ModelBuilder {
    Model::builder(Level::new(Field::per_channel([0.0; 2])), &State::new(&grid(1, 2)))
        .observe(Array::row([1.0, 3.0]), NoiseModel::homoscedastic(1.0))
}

fn walk(step: impl Into<Expr>, is_penalty: bool) -> Latent {
    Latent::field(Walk { step: step.into(), is_penalty })
}

#[test]
fn a_whitened_prior_is_solved_exactly_and_a_penalty_is_sampled() {
    // The precision is [[3, -1], [-1, 2]].
    let (mean, sd) = ([1.0, 2.0], [0.4f64.sqrt(), 0.6f64.sqrt()]);
    let model = builder().free("level", walk(1.0, false)).build().unwrap();
    let posterior = model.sample(Auto::default(), Key::new(1)).unwrap();
    let found = elements(&posterior.summary());
    assert_eq!(posterior.engine, "exact");
    close("mean", &[found[0].mean, found[1].mean], &mean, 1e-10);
    close("sd", &[found[0].sd, found[1].sd], &sd, 1e-10);
    let log_evidence = -0.5 * (3.0 + 5f64.ln()) - std::f64::consts::TAU.ln();
    close("evidence", &[posterior.log_evidence.unwrap()], &[log_evidence], 1e-10);

    let model = builder().free("level", walk(1.0, true)).build().unwrap();
    let summary = model.sample(Auto::default(), Key::new(2)).unwrap().summary();
    matches_moments("penalty", &summary, &mean, &sd);
    refused(model.sample(Exact::default(), Key::new(1)), &["`level`", "normal prior"]);
    refused(model.check_prior(), &["`level`", "penalty"]);
}

#[test]
fn both_forms_agree_under_a_latent_hyperparameter() {
    let [whitened, penalised] = [false, true].map(|is_penalty| {
        let builder = builder().latent("step", Prior::log_normal(0.0, 0.5));
        builder.free("level", walk(var("step"), is_penalty)).build().unwrap()
    });
    let at = Values::from([("step".into(), 1.7.into()), ("level".into(), [0.3, -0.8].into())]);
    let densities = |model: &Model| {
        let (point, mut gradient) = (model.to_standard(&at).unwrap(), [0.0; 3]);
        let value = model.evaluator().unwrap().evaluate(&point, &mut gradient).unwrap();
        [value, model.density(&at).unwrap().log_posterior, gradient[0], gradient[1], gradient[2]]
    };
    let mut want = densities(&whitened);
    want[..2].iter_mut().for_each(|value| *value += std::f64::consts::TAU.ln());
    close("densities", &densities(&penalised), &want, 1e-12);

    let fixed = whitened.fix("step", 1.0).unwrap().sample(Exact::default(), Key::new(1)).unwrap();
    close("mean", fixed.best()["level"].values(), &[1.0, 2.0], 1e-10);
    refused(whitened.non_centre("level"), &["`level`", "whole field"]);
    refused(builder().free("level", walk(1.0, false).shape([1, 3])).build(), &["1 x 3", "1 x 2"]);
}
